import { hostname } from 'node:os';
import { userName } from '../config/environment.js';
import type { Database } from '../db/database.js';
import { chooseRules } from '../inspect/names.js';
import { listAttempted, retryDelayed } from '../queue/embedded.js';
import { addCancellation, type JobIdentity, removeCancellation } from '../rules/cancellations.js';
import { listFailures } from '../rules/failures.js';
import { readTrace } from '../rules/history/queries.js';
import { findTurn, retryTurns } from '../rules/order/turns.js';
import { isLive, listAgents } from '../rules/presence.js';
import { type KnownRule, queueOf } from '../rules/registry.js';
import { relativeTo } from '../share/paths.js';
import { invalidArgument, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import type { Target } from './failures.js';
import { warnOfOlderAgents } from './rules.js';

/** An agent looks for cancellations twice a second, and gives a command two seconds between TERM and KILL. */
const WAIT_MS = 10_000;
const POLL_MS = 50;
const RECENT_FAILURES = 1000;

interface FoundJob extends JobIdentity {
  isRunning: boolean;
}

/** Makes the job for one file, or a batch rule's run, fail with no further attempt. A running command is stopped. */
export async function cancel(database: Database, { path, ...choice }: Target & { path: string }): Promise<string[]> {
  const rules = (await chooseRules(database, choice)).filter(
    ({ selection }) => relativeTo(selection.watch, path) !== undefined,
  );
  const found = await Promise.all(rules.map(async (rule) => ({ rule, job: await findJob(database, rule, path) })));
  const jobs = found.flatMap(({ rule, job }) => (job ? { rule, job } : []));
  if (jobs.length === 0)
    throw new PathlockError('CONFLICT', `no job is running or waiting for ${path || 'that folder'}`, {
      hint: 'pathlock why tells what has become of it. For a batch rule, or a folder that is one delivery, give the folder.',
    });
  const { rule, job } = jobs.length === 1 ? jobs[0]! : await theOneAtWork(database, jobs);
  return [`rule ${rule.name}: ${await cancelJob(database, rule, job)}`, ...(await warnOfOlderAgents(database, [rule]))];
}

/** Of several rules that take one file, one has its lock. The others only wait for that, and have done nothing wrong. */
async function theOneAtWork<T extends { rule: KnownRule; job: FoundJob }>(database: Database, jobs: T[]): Promise<T> {
  const reported = (await listAgents(database)).filter(isLive).flatMap((agent) => agent.jobs ?? []);
  const atWork = jobs.filter(({ rule, job }) =>
    reported.some(({ ruleId, path }) => ruleId === rule.id && path === job.path),
  );
  if (atWork.length === 1) return atWork[0]!;
  const names = jobs.map(({ rule }) => rule.name).join(', ');
  throw invalidArgument(`${jobs.length} rules have a job for it`, `Add --rule with one of ${names}.`);
}

async function cancelJob(database: Database, rule: KnownRule, job: FoundJob): Promise<string> {
  const { id } = rule;
  const { path } = job;
  const cancellation = { ...job, ruleId: id, reason: `cancelled by ${userName()} on ${hostname()}` };
  await addCancellation(database, cancellation);
  // A job that is between two attempts need not sit out its pause first.
  await retryDelayed(database, queueOf(id), { sql: `coalesce(message->>'path', $2) = $2`, value: path });
  await retryTurns(database, id, path);
  if (!job.isRunning) return 'the job will not run; it counts as failed once its turn comes';

  for (const deadline = now() + WAIT_MS; now() < deadline; await pause(POLL_MS)) {
    if (await findJob(database, rule, path)) continue;
    await removeCancellation(database, cancellation);
    const failures = await listFailures(database, [id], RECENT_FAILURES);
    return failures.some((each) => (each.path ?? path) === path && each.error.startsWith(cancellation.reason))
      ? 'the job has been stopped, and counts as failed; a command is killed, and a module is only told to stop'
      : 'the job ended by itself before it could be stopped; pathlock why tells how';
  }
  return 'the job has been cancelled, but has not ended yet; pathlock why tells how it stands';
}

async function findJob(database: Database, { id, selection }: KnownRule, path: string): Promise<FoundJob | undefined> {
  if (selection.batch) {
    const [run] = path === selection.watch ? await listAttempted(database, queueOf(id), 'burst') : [];
    return run && { path, version: run.id, owner: null, isRunning: run.isRunning };
  }
  const [trace, turn] = await Promise.all([
    readTrace(database, id, path),
    selection.order && findTurn(database, id, path),
  ]);
  const owner = trace?.owner ?? null;
  if (turn && !turn.own.isFailed) {
    const { own, head } = turn;
    return { path, version: own.signature, owner, isRunning: own === head && own.readyInMs <= 0 };
  }
  const status = trace?.job?.status;
  if (!trace || (status !== 'running' && status !== 'pending')) return undefined;
  return { path, version: trace.seen, owner, isRunning: status === 'running' };
}
