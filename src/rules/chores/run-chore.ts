import { hash } from 'node:crypto';
import { filePlaceholders, type Placeholders, rulePlaceholders } from '../../config/placeholders.js';
import type { Job } from '../../queue/job.js';
import { hashKey } from '../../share/key.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import { formatDuration } from '../../support/format-duration.js';
import { asPostponement } from '../classify-error.js';
import type { RuleContext } from '../context.js';
import { readTrace } from '../history/queries.js';
import { withJobLock } from '../job-lock.js';
import { AttemptFailed } from '../jobs.js';
import { Invocation } from '../program.js';
import { findSetAside } from '../set-aside-table.js';
import type { Chore } from './chores.js';
import { tidy } from './tidy.js';

/** A pager that is down for a quarter of an hour is still told. */
export const CHORE_RETRY = { attempts: 11, backoff: 1000 };
const ALERT_TIMEOUT_MS = 600_000;

/** The handler of a rule's queue of chores. */
export async function runChore(context: RuleContext, job: Job<Chore>): Promise<void> {
  const { message: chore } = job;
  const { dir, config } = context.rule;
  try {
    if (chore.kind === 'tidy') return await tidy(context, chore);
    if (chore.kind === 'failure')
      return await alert(context, job, config.onFailureRun, await valuesFor(context, chore), chore.error);
    const silence = `no file has come since ${new Date(chore.since).toISOString()}, and one is expected every ${formatDuration(config.expect?.everyMs ?? 0)}`;
    if (job.attempt === 1) context.report({ kind: 'overdue', path: dir, message: silence });
    await alert(context, job, config.expect?.argv, rulePlaceholders(dir, config), silence);
  } catch (error) {
    throw asPostponement(context, error) ?? error;
  }
}

/** `{path}` is where the failed file is now. */
async function valuesFor(context: RuleContext, { path, mtimeMs }: Chore & { kind: 'failure' }): Promise<Placeholders> {
  const { database, id, rule, share } = context;
  const relative = path && relativeTo(rule.published.watch, path);
  if (!relative) return rulePlaceholders(rule.dir, rule.config);
  // The job that has failed keeps its lock until it has moved the file.
  const movedTo = await withJobLock(context, path, async () =>
    (await readTrace(database, id, path))?.outcome === 'failed'
      ? undefined
      : (await findSetAside(database, id, 'path', path))?.movedTo,
  );
  const values = filePlaceholders(rule.dir, relative, { ...rule.config, mtimeMs: mtimeMs ?? Date.now() });
  const now = childOf(share.info.root, movedTo ?? path);
  return { ...values, path: now, parent: splitPath(now)[0] };
}

async function alert(
  context: RuleContext,
  job: Job,
  argv: string[] | undefined,
  values: Placeholders,
  error: string,
): Promise<void> {
  if (!argv) return;
  const { locks, rule, share, report } = context;
  const jobId = hash('sha256', `${share.info.id}:alert:${job.id}`).slice(0, 32);
  const path = values.path ?? rule.dir;
  // The lock gives the command a lease, so that it is stopped if this agent dies.
  const held = await locks.acquire([{ key: hashKey(jobId), path: `alert for ${path}` }], {
    heldFor: 'function',
    signal: job.signal,
  });
  const invocation = new Invocation(context, held, values, { jobId, attempt: job.attempt });
  try {
    await invocation.alert(argv, error, rule.config.timeoutMs ?? ALERT_TIMEOUT_MS);
  } catch (cause) {
    if (asPostponement(context, cause)) throw cause;
    const failure = invocation.describeFailure(cause);
    report({ kind: 'alert failed', path, jobId, attempt: job.attempt, error: failure });
    throw new AttemptFailed(failure);
  } finally {
    await held.release();
  }
}
