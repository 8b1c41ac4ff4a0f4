import type { Action } from '../config/actions/kinds.js';
import { Postpone } from '../queue/job.js';
import { PathlockError } from '../support/errors.js';
import type { HistoryEntry } from './history/entry.js';

// Each change to a file gives a new version, so a program that changes its own input would run for ever. An upload that
// pauses can change during a run too. It is told apart because it also changes between runs, which ends the count.

export const MAX_RUNS = 3;
const MAX_WAIT_MS = 600_000;

/** The runs in a row that have left the file with this content. The next one is put off, to give an upload time to show. */
export async function awaitRerun(entry: HistoryEntry, digest: string): Promise<number> {
  const { reruns } = entry.row;
  if (reruns?.digest !== digest) return 0;
  if (reruns.waitMs === 0) return reruns.count;
  await entry.save({ reruns: { ...reruns, waitMs: 0 } });
  throw new Postpone('it changed during its last run, and may still be arriving', reruns.waitMs);
}

/** The longer a run, the likelier it is that an upload falls within it, so the wait is a multiple of the run. */
export function noteRerun(entry: HistoryEntry, count: number, digest: string, runMs = 0): Promise<void> {
  return entry.save({ reruns: { count, digest, waitMs: Math.min(runMs * 2 ** count, MAX_WAIT_MS) } });
}

export function changesItsInput({ ownChangeHint }: Action, runs: number): PathlockError {
  const when = runs === 1 ? 'while the command ran' : `during each of ${runs} runs in a row`;
  const message = `the file changed ${when}, most likely because the command changes its own input`;
  return new PathlockError('CONFLICT', message, { hint: ownChangeHint });
}
