import type { Database } from '../db/database.js';
import { READY, RECOVERED } from '../queue/statements.js';
import { queueStats } from '../queue/admin.js';
import { UNREADABLE } from './jobs.js';
import { queueOf } from './registry.js';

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
  const files = await database.query<{ failed: number }>(
    `select (select count(*) from pathlock.history where rule_id = rule and error is not null)::int
          + (select count(*) from pathlock.set_aside where rule_id = rule)::int as failed
     from unnest($1::int[]) as rule`,
    [ruleIds],
  );
  return queues.map(({ pending, delayed, running, failed, oldestMs }, index) => ({
    pending,
    delayed,
    running,
    failed: failed + files[index]!.failed,
    oldestWaitMs: oldestMs,
  }));
}

export interface UnfinishedWork {
  /** A job is running or ready. */
  active: boolean;
  /** A delayed job is worth waiting for. */
  dueSoon: boolean;
  /** Counted only when nothing is active. */
  delayed: number;
}

export async function unfinishedWork(database: Database, ruleIds: number[]): Promise<UnfinishedWork> {
  const pending = `pathlock.queue where queue = any($1) and status = 'pending'`;
  const stuck = `starts_with(coalesce(error, ''), '${UNREADABLE}') or attempts > 0 and run_at > now() + ${WORTH_WAITING_MS} * interval '1 ms'`;
  const text = `
    select active, "dueSoon", delayed
    from (select exists (select from pathlock.queue where queue = any($1) and status = 'running')
              or exists (select from pathlock.queue where queue = any($1) and ${READY})
              or exists (select from pathlock.queue where queue = any($1) and ${RECOVERED}) as active offset 0) as state,
      lateral (select count(*) filter (where not (${stuck})) > 0 as "dueSoon", count(*)::int as delayed
               from ${pending} and run_at is not null and not active) as later`;
  const [work] = await database.query<UnfinishedWork>({ name: 'unfinished work', text }, [ruleIds.map(queueOf)]);
  return work!;
}
