import { hostname } from 'node:os';
import { userName } from '../config/environment.js';
import type { Database } from '../db/database.js';
import { chooseRules } from '../inspect/names.js';
import { listAttempted, retryDelayed } from '../queue/embedded.js';
import { addCancellation, hasCancellation, type JobIdentity, removeCancellation } from '../rules/cancellations.js';
import { readTrace } from '../rules/history/queries.js';
import { findTurn, retryTurns } from '../rules/order/turns.js';
import { type KnownRule, queueOf } from '../rules/registry.js';
import { relativeTo } from '../share/paths.js';
import { PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import type { Target } from './failures.js';
import { warnOfOlderAgents } from './rules.js';

/** An agent looks for cancellations twice a second, and gives a command two seconds between TERM and KILL. */
const WAIT_MS = 10_000;
const POLL_MS = 50;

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
      hint: "pathlock why tells what has become of it. For a batch rule's run, give the rule's folder.",
    });
  const told = await Promise.all(
    jobs.map(async ({ rule, job }) => `rule ${rule.name}: ${await cancelJob(database, rule, job)}`),
  );
  return [
    ...told,
    ...(await warnOfOlderAgents(
      database,
      jobs.map(({ rule }) => rule),
    )),
  ];
}

async function cancelJob(database: Database, rule: KnownRule, job: FoundJob): Promise<string> {
  const { id } = rule;
  await addCancellation(database, { ...job, ruleId: id, reason: `cancelled by ${userName()} on ${hostname()}` });
  // A job that is between two attempts need not sit out its pause first.
  await retryDelayed(database, queueOf(id), { sql: `coalesce(message->>'path', $2) = $2`, value: job.path });
  await retryTurns(database, id, job.path);
  if (!job.isRunning) return 'the job will not run; it counts as failed once its turn comes';

  for (const deadline = now() + WAIT_MS; now() < deadline; await pause(POLL_MS)) {
    // An agent removes the cancellation before it ends the job, so the job is looked for first.
    const isOver = !(await findJob(database, rule, job.path));
    if (!(await hasCancellation(database, id, job.path)))
      return 'the job has been stopped, and counts as failed unless it had already finished its work';
    if (isOver)
      return removeCancellation(database, id, job.path).then(() => 'the job ended before it could be stopped');
  }
  return 'the job has not stopped yet; its agent, or the next one to take it, will end it';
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
