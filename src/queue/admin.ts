import type { Database } from '../db/database.js';
import type { QueueCounts } from './job.js';
import { CHANNEL, RESERVED_PREFIX } from './limits.js';
import {
  DONE,
  DUE,
  EVERY_STATE,
  FAILED,
  GIVEN_UP,
  NOT_DUE,
  READY,
  RECOVERED,
  RUNNING,
  WAITING_SINCE,
} from './statements.js';

export type QueueStats = QueueCounts & { queue: string };

const count = (condition: string): string =>
  `(select count(*)::float8 from pathlock.queue where queue = name and ${condition})`;

/** Each count reads one partial index, so an agent's backlog costs nothing for the size of the rest. */
export function queueStats(database: Database, names: string[], { countDone = true } = {}): Promise<QueueStats[]> {
  return database.query<QueueStats>(
    `select name as queue, ${count(READY)} + ${count(RECOVERED)} + ${count(DUE)} as pending,
       ${count(NOT_DUE)} as delayed, ${count(RUNNING)} as running,
       ${countDone ? count(DONE) : 0} as done,
       ${count(FAILED)} as failed,
       1000 * date_part('epoch', now() - least(
         (select min(${WAITING_SINCE}) from pathlock.queue where queue = name and ${RECOVERED}),
         (select min(run_at) from pathlock.queue where queue = name and ${DUE}),
         (select ${WAITING_SINCE} from pathlock.queue where (queue, id) > (name, 0) and queue <= name and ${READY} order by queue, id limit 1)
       )) as "oldestMs"
     from unnest($1::text[]) as name`,
    [names],
  );
}

/** The users' queues that have any message. */
export async function queueNames(database: Database): Promise<string[]> {
  // Each step skips from one name to the next in the indexes, however many messages and rules' queues lie between.
  const firstAfter = (name: string): string =>
    `least(${EVERY_STATE.map((state) => `(select min(queue) from pathlock.queue where ${state} and queue > ${name})`).join()})`;
  const rows = await database.query<{ name: string }>(
    `with recursive names (name) as (
       select ${firstAfter(`''`)} union all
       select ${firstAfter(`case when starts_with(name, $1) then $1 || '~' else name end`)} from names where name is not null)
     select name from names where not starts_with(name, $1)`,
    [RESERVED_PREFIX],
  );
  return rows.map(({ name }) => name);
}

/** Gives failed messages a fresh set of attempts, and resolves to their number. The condition in `only` uses $2. */
export async function retryFailed(
  database: Database,
  queue: string,
  { only, withDismissed = false }: { only?: { sql: string; value: unknown }; withDismissed?: boolean } = {},
): Promise<number> {
  // A message loses its deduplication key to a newer one that has taken it meanwhile.
  const [reply] = await database.query<{ count: number }>(
    `with failed as materialized (
       select id, coalesce(dedup_key, started_key) as key, id = max(id) over (partition by coalesce(dedup_key, started_key)) as newest
       from pathlock.queue where queue = $1 and ${withDismissed ? GIVEN_UP : FAILED} and ${only?.sql ?? 'true'}
     ), retried as (
       update pathlock.queue as job
       set status = 'pending', attempts = 0, finished_at = null, run_at = null, ready_at = now(), started_key = null,
           dedup_key = case when newest and not exists (
             select from pathlock.queue where queue = $1 and dedup_key = key and finished_at is null) then key end
       from failed where job.id = failed.id and (${GIVEN_UP}) is true returning 1
     )
     select count(*)::int, pg_notify('${CHANNEL}', $1) from retried`,
    only ? [queue, only.value] : [queue],
  );
  return reply!.count;
}
