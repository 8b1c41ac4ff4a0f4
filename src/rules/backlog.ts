import type { Database } from '../db/database.js';
import { queueStats } from '../queue/admin.js';
import { failedJobsSql, putOffSinceSql, unfinishedIn, type UnfinishedWork } from '../queue/embedded.js';
import { CHORE_QUEUE_PREFIX, choresOf } from './chores/chores.js';
import { failedInPlaceSql } from './history/queries.js';
import { WAITING } from './jobs.js';
import { waitingTurnsSql } from './order/turns.js';
import { isAtWorkSql } from './presence.js';
import { queueOf, RULE_QUEUE_PREFIX } from './registry.js';
import { failedAsideSql } from './set-aside-table.js';

export interface RuleBacklog {
  /** Ready to run. */
  pending: number;
  /** Settling, busy, or between two attempts. */
  delayed: number;
  running: number;
  /** Files, jobs and alerts. */
  failed: number;
  oldestWaitMs: number | null;
}

/** A retry that is further off than this is left to the next run of `--once`. */
const WORTH_WAITING_MS = 10_000;

export async function ruleBacklogs(database: Database, ruleIds: number[]): Promise<RuleBacklog[]> {
  const count = (relation: string): string => `(select count(*)::int from ${relation} as failed)`;
  const isWaitingFile = `message->>'path' is not null and not ${isAtWorkSql('rule', `message->>'path'`)}`;
  const [queues, tables] = await Promise.all([
    queueStats(database, ruleIds.map(queueOf), { countDone: false }),
    database.query<{ failed: number; turns: number; oldestMs: number | null; putOffMs: number | null }>(
      `select ${count(failedInPlaceSql('rule'))} + ${count(failedAsideSql('rule'))} + ${count(failedJobsSql('$2::text || rule'))} as failed,
         turns.count as turns, 1000 * date_part('epoch', now() - oldest) as "oldestMs",
         1000 * date_part('epoch', now() - least(put_off, ${putOffSinceSql('$3::text || rule', isWaitingFile)})) as "putOffMs"
       from unnest($1::int[]) with ordinality as rules (rule, number), lateral ${waitingTurnsSql('rule')} as turns order by number`,
      [ruleIds, CHORE_QUEUE_PREFIX, RULE_QUEUE_PREFIX],
    ),
  ]);
  return queues.map(({ pending, delayed, running, failed, oldestMs }, index) => {
    const table = tables[index]!;
    // An ordered rule's jobs stand for its groups.
    const inTurn = Math.max(table.turns - running - delayed, 0);
    const waits = [inTurn > 0 ? table.oldestMs : oldestMs, table.putOffMs].filter((ms) => ms !== null);
    return {
      pending: table.turns > 0 ? inTurn : pending,
      delayed,
      running,
      failed: failed + table.failed,
      oldestWaitMs: waits.length > 0 ? Math.max(...waits) : null,
    };
  });
}

export const waitingIn = ({ pending, delayed, running }: RuleBacklog): number => pending + delayed + running;

/** Chores are waited for too, but one that is left is no file that is left. */
export async function unfinishedWork(database: Database, ruleIds: number[]): Promise<UnfinishedWork> {
  const patience = { withinMs: WORTH_WAITING_MS, stuckReason: WAITING };
  // Jobs queue chores, so the chores are looked at second.
  const jobs = await unfinishedIn(database, ruleIds.map(queueOf), patience);
  if (jobs.active || jobs.dueSoon) return jobs;
  const chores = await unfinishedIn(database, ruleIds.map(choresOf), patience);
  const text = `select coalesce(sum(count), 0)::int as count from unnest($1::int[]) as rule, lateral ${waitingTurnsSql('rule')} as turns`;
  const [turns] = await database.query<{ count: number }>(text, [ruleIds]);
  return { ...chores, delayed: Math.max(jobs.delayed, turns!.count) };
}
