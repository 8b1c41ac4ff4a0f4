import { hash } from 'node:crypto';
import type { BatchAction } from '../config/actions/batch.js';
import { rulePlaceholders } from '../config/placeholders.js';
import { refreshPath } from '../files/plain-view.js';
import { dropFailedSql, pushSql } from '../queue/embedded.js';
import { GiveUp, type Job, Postpone } from '../queue/job.js';
import { childOf } from '../share/paths.js';
import { explain } from '../support/errors.js';
import { alertOfFailedJob, failureAlert } from './chores/chores.js';
import { asPostponement } from './classify-error.js';
import type { RuleContext } from './context.js';
import type { Orders } from './control.js';
import type { HistoryEntry } from './history/entry.js';
import { withJobLock } from './job-lock.js';
import { AttemptFailed } from './jobs.js';
import { Invocation } from './program.js';
import { ordersSql, queueOf } from './registry.js';
import { changesItsInput, MAX_RUNS, noteRerun } from './reruns.js';
import type { Version } from './version.js';

// A batch rule counts changes. Each one queues a job that bears its number, and a job yields to a later one unless
// `maxWait` has run out. A run covers the changes counted before it began.

/** A file's times come from a coarse clock, which lags behind ours. */
const CLOCK_TICK_MS = 20;
const DUE_AT = `least(changed_at + $2 * interval '1 ms', changed_since + $3 * interval '1 ms')`;

function timing({ id, rule }: RuleContext): number[] {
  const { quietForMs, maxWaitMs } = rule.config.action as BatchAction;
  return [id, quietForMs, maxWaitMs];
}

export async function noteChange(context: RuleContext): Promise<void> {
  const text = `
    with counted as (
      update pathlock.rules set changes = changes + 1, changed_at = now(), changed_since = coalesce(changed_since, now())
      where id = $1 returning changes, ${DUE_AT} as due_at)
    ${pushSql({ queue: '$4', message: `json_build_object('burst', changes)`, runAt: 'due_at', from: 'counted' })}`;
  await context.database.query({ name: 'note change', text }, [...timing(context), queueOf(context.id)]);
}

/** A file's new version calls for a run, unless the runs themselves keep changing that file. */
export async function noteVersion(
  context: RuleContext,
  entry: HistoryEntry,
  version: Version,
  digest: string,
): Promise<void> {
  const text = `select from pathlock.rules where id = $1 and $2 between run_from - ${CLOCK_TICK_MS} and coalesce(run_until, $2)`;
  const during = await context.database.query({ name: 'during run', text }, [context.id, version.content.stat.ctimeMs]);
  const runs = during.length > 0 ? (entry.row.reruns?.count ?? 0) + 1 : 0;
  if (runs >= MAX_RUNS) {
    const error = explain(changesItsInput(context.rule.config.action, runs));
    context.report({ kind: 'failed', path: childOf(context.share.info.root, entry.path), attempt: runs, error });
    return entry.fail(digest, error, failureAlert(context.rule.config, error));
  }
  await noteChange(context);
  await entry.succeed(digest);
  if (runs > 0) await noteRerun(entry, runs, digest);
}

export async function runBatchJob(context: RuleContext, job: Job<{ burst: number }>): Promise<void> {
  const { rule, share, control } = context;
  const { watch, batch } = rule.published;
  if (!batch || !(await findDue(context, job))) return;
  const failure = await withJobLock(context, watch, async (held) => {
    const due = await findDue(context, job);
    if (!due) return undefined;
    const jobId = hash('sha256', `${share.info.id}:${rule.config.name}:${job.id}`).slice(0, 32);
    return control.run(
      context.database,
      { path: watch, version: String(job.id), owner: null },
      due.orders,
      (cancelled) => {
        const values = rulePlaceholders(rule.dir, rule.config);
        const invocation = new Invocation(context, held, values, { jobId, attempt: job.attempt, cancelled });
        return invocation.reporting(rule.dir, () => attempt(context, job, invocation, due.changes));
      },
    );
  });
  if (failure !== undefined) throw new GiveUp(failure);
}

/** Resolves to the failure, if this was the last attempt and it has failed. */
async function attempt(
  context: RuleContext,
  job: Job,
  invocation: Invocation,
  changes: number,
): Promise<string | undefined> {
  const { id, rule, share, database } = context;
  await refreshPath(share.tree, rule.published.watch);
  await database.query('update pathlock.rules set run_from = $2, run_until = null where id = $1', [id, Date.now()]);
  try {
    await invocation.perform();
  } catch (error) {
    if (asPostponement(context, error)) throw error;
    await invocation.excuse(error);
    const { failure, isLast } = invocation.reportFailure(rule.dir, error);
    if (isLast) await alertOfFailedJob(context, job.id, failure);
    await cover(context, changes, job.id);
    if (isLast) return failure;
    throw new AttemptFailed(failure);
  }
  await cover(context, changes, null);
  invocation.reportSuccess(rule.dir);
  return undefined;
}

/** Records which changes a run has covered. After a failed run only its own job tries again, unless a later run succeeds first. */
async function cover({ database, id }: RuleContext, changes: number, failedJob: number | null): Promise<void> {
  await database.query(
    `with outdated as (${dropFailedSql('$4', `message->>'burst' is not null`)})
     update pathlock.rules
     set changes_run = greatest(changes_run, $2), changed_since = case when changes > $2 then changed_at end, owed_by = $3, run_until = $5
     where id = $1`,
    [id, changes, failedJob, queueOf(id), Date.now()],
  );
}

interface Due {
  /** The count of changes that a run would cover. */
  changes: number;
  orders: Orders;
}

/** Resolves to nothing unless a run is this job's to make now. */
async function findDue(
  context: RuleContext,
  { id, message: { burst } }: Job<{ burst: number }>,
): Promise<Due | undefined> {
  const [state] = await context.database.query<Due & { run: number; owedBy: number | null; waitMs: number }>(
    {
      name: 'changes due',
      text: `select changes::float8, changes_run::float8 as run, owed_by::float8 as "owedBy",
               1000 * date_part('epoch', ${DUE_AT} - now()) as "waitMs", ${ordersSql('$1', '$4')} as orders
             from pathlock.rules where id = $1`,
    },
    [...timing(context), context.rule.published.watch],
  );
  if (state?.owedBy === id) return state;
  if (!state || burst <= state.run) return undefined;
  if (state.waitMs <= 0) return state;
  if (burst < state.changes) return undefined;
  throw new Postpone('waiting for the folder to be quiet', state.waitMs);
}
