import { isAbsent } from '../../files/lookups.js';
import { backoffMs, type Job, Postpone } from '../../queue/job.js';
import { childOf } from '../../share/paths.js';
import { explain } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { reportingTrouble } from '../classify-error.js';
import type { RuleContext } from '../context.js';
import { type FileResult, runFileJob } from '../file-job.js';
import { readTrace } from '../history/queries.js';
import type { LineMessage } from '../jobs.js';
import { findSetAside } from '../set-aside-table.js';
import { INCOMPLETE, releaseOutdatedTurns, type Turn, type Turns } from './turns.js';

/** A job hands its line on after this long, so that other lines get their turn and a stopping agent need not wait. */
const SLICE_MS = 500;
const RESCAN_MS = 1000;

/**
 * Handles the first files of one line. It never asks the queue to run it again: a job that was put back would keep later
 * ones for its line from starting, and so a mended file would have to sit out the pause before its next attempt.
 */
export async function runLineJob(context: RuleContext, job: Job<LineMessage>): Promise<void> {
  const { turns, database, id, rule } = context;
  const { line } = job.message;
  if (!turns) return releaseOutdatedTurns(database, id, rule.published);
  const until = now() + SLICE_MS;
  for (let head = await turns.advance(line); head;) {
    // Another job may have the line by now.
    job.signal.throwIfAborted();
    if (head.readyInMs > 0 || now() > until) return turns.wake(line, head.readyInMs, head.reason);
    // Only a scan that began after a file came shows that no earlier one was there unseen.
    if (head.enteredAt >= context.scans.completeFrom) {
      if (!(await context.scans.again())) return turns.wake(line, RESCAN_MS);
      head = await turns.advance(line);
      continue;
    }
    const next = await takeTurn(context, turns, job, head);
    if (next === 'stop') return;
    head = await turns.advance(line, next === 'go on' ? head : undefined);
  }
}

/** After `stop`, it takes a change to the file, a retry or a scan to queue the next job. */
async function takeTurn(
  context: RuleContext,
  turns: Turns,
  job: Job,
  turn: Turn,
): Promise<'go on' | 'look again' | 'stop'> {
  const { database, id, rule, share } = context;
  const { path, signature } = turn;
  const file = childOf(share.info.root, path);
  try {
    if (rule.placeHeldBy(path)) {
      if (!(await isAbsent(share.tree, path))) return await awaitUploader(context, turns, turn);
      // The scan gives the upload a turn under its final name, before this one ends.
      if (await context.scans.again()) return 'go on';
      throw new Postpone('its folder cannot be scanned', RESCAN_MS);
    }
    const handle = (): Promise<FileResult> =>
      runFileJob(context, { ...job, attempt: 1, message: { path, signature } }, { hasTurn: true });
    const result = await reportingTrouble(context, file, { attempt: 1 }, handle);
    if (result === 'changed') return 'look again';
    if (result === 'not ready') return await awaitUploader(context, turns, turn);
    const hasFailed =
      (result === 'failed' && !(await readTrace(database, id, path))?.isDismissed) ||
      (result === 'absent' && (await findSetAside(database, id, 'path', path))?.state === 'failed');
    if (!hasFailed || rule.config.order?.onFailure === 'skip') return 'go on';
    if (!turn.isFailed) {
      await turns.hold(turn, { isFailed: true, reason: null });
      context.report({ kind: 'blocking', path: file });
    }
    return 'stop';
  } catch (error) {
    const attempts = (await readTrace(database, id, path))?.failures?.count ?? 1;
    const forMs = error instanceof Postpone ? error.delayMs : backoffMs(rule.config.retry, attempts);
    await turns.hold(turn, {
      isFailed: turn.isFailed && error instanceof Postpone,
      reason: explain(error),
      forMs: Math.max(forMs, 1),
    });
    return 'look again';
  }
}

async function awaitUploader({ share, report }: RuleContext, turns: Turns, turn: Turn): Promise<'stop'> {
  if (turn.reason === INCOMPLETE) return 'stop';
  await turns.hold(turn, { reason: INCOMPLETE });
  report({ kind: 'postponed', path: childOf(share.info.root, turn.path), reason: INCOMPLETE });
  return 'stop';
}
