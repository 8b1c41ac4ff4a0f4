import type { Database } from '../db/database.js';
import { queueStats } from '../queue/admin.js';
import { unfinishedIn, type UnfinishedWork } from '../queue/embedded.js';
import { countFailedInPlace } from './history/queries.js';
import { WAITING } from './jobs.js';
import { queueOf } from './registry.js';
import { countSetAside } from './set-aside-table.js';

export interface RuleBacklog {
  /** Ready to run. */
  pending: number;
  /** Settling, busy, or between two attempts. */
  delayed: number;
  running: number;
  failed: number;
  oldestWaitMs: number | null;
}

/** A retry that is further off than this is left to the next run of `--once`. */
const WORTH_WAITING_MS = 10_000;

export async function ruleBacklogs(database: Database, ruleIds: number[]): Promise<RuleBacklog[]> {
  const queues = await queueStats(database, ruleIds.map(queueOf), { countDone: false });
  const [inPlace, setAside] = await Promise.all([
    countFailedInPlace(database, ruleIds),
    countSetAside(database, ruleIds),
  ]);
  return queues.map(({ pending, delayed, running, failed, oldestMs }, index) => ({
    pending,
    delayed,
    running,
    failed: failed + inPlace[index]! + setAside[index]!,
    oldestWaitMs: oldestMs,
  }));
}

export function unfinishedWork(database: Database, ruleIds: number[]): Promise<UnfinishedWork> {
  return unfinishedIn(database, ruleIds.map(queueOf), { withinMs: WORTH_WAITING_MS, stuckReason: WAITING });
}
