import type { Database } from '../db/database.js';
import { queueStats } from '../queue/admin.js';
import { unfinishedIn, type UnfinishedWork } from '../queue/embedded.js';
import { choresOf } from './chores/chores.js';
import { countFailedInPlace } from './history/queries.js';
import { WAITING } from './jobs.js';
import { countTurns } from './order/turns.js';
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
  const [inPlace, setAside, turns] = await Promise.all([
    countFailedInPlace(database, ruleIds),
    countSetAside(database, ruleIds),
    countTurns(database, ruleIds),
  ]);
  return queues.map(({ pending, delayed, running, failed, oldestMs }, index) => ({
    // An ordered rule's jobs stand for its groups.
    pending: turns[index]! > 0 ? Math.max(turns[index]! - running - delayed, 0) : pending,
    delayed,
    running,
    failed: failed + inPlace[index]! + setAside[index]!,
    oldestWaitMs: oldestMs,
  }));
}

/** Chores are waited for too, but one that is left is no file that is left. */
export async function unfinishedWork(database: Database, ruleIds: number[]): Promise<UnfinishedWork> {
  const patience = { withinMs: WORTH_WAITING_MS, stuckReason: WAITING };
  // Jobs queue chores, so the chores are looked at second.
  const jobs = await unfinishedIn(database, ruleIds.map(queueOf), patience);
  if (jobs.active || jobs.dueSoon) return jobs;
  const chores = await unfinishedIn(database, ruleIds.map(choresOf), patience);
  const turns = (await countTurns(database, ruleIds)).reduce((sum, count) => sum + count, 0);
  return { ...chores, delayed: Math.max(jobs.delayed, turns) };
}
