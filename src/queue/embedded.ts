import type { Database } from '../db/database.js';
import { CHANNEL } from './limits.js';
import { DELAYED, EVERY_STATE, FAILED, GIVEN_UP, READY, RECOVERED, RUNNING, WAITING_SINCE } from './statements.js';

// What rules need of the queue's table. A rule queues a job in the same statement that changes its own tables, so some
// of this is SQL for the caller to embed. Every field of a `JobSql` is an SQL expression.

export interface JobSql {
  queue: string;
  message: string;
  /** The relation that gives one row for each job, with any `where` or `order by`. */
  from: string;
  bytes?: string;
  runAt?: string;
  dedupKey?: string;
  /** A waiting job with that key runs as early as this one would have. */
  hastens?: boolean;
  /** Why it is put off. */
  reason?: string;
  /** From `NEXT_JOB_ID_SQL`, for a caller that needs the id first. */
  id?: string;
}

export const NEXT_JOB_ID_SQL = `nextval('pathlock.queue_id_seq')`;

/** A statement that queues jobs, wakes their consumers, and returns a row for each job. */
export function pushSql({
  queue,
  message,
  from,
  bytes = '0',
  runAt = 'null',
  dedupKey,
  hastens,
  reason = 'null',
  id,
}: JobSql): string {
  const onDuplicate = hastens
    ? `(queue, dedup_key) where dedup_key is not null and finished_at is null do update
       set run_at = excluded.run_at, error = excluded.error where job.run_at > coalesce(excluded.run_at, '-infinity')`
    : 'do nothing';
  return `
    insert into pathlock.queue as job (id, queue, message, bytes, run_at, dedup_key, error) overriding system value
    select ${id ?? NEXT_JOB_ID_SQL}, ${queue}, ${message}, ${bytes}, ${runAt}, ${dedupKey ?? 'null'}, ${reason} from ${from}
    ${dedupKey === undefined ? '' : `on conflict ${onDuplicate}`} returning pg_notify('${CHANNEL}', queue)`;
}

export interface JobState {
  status: string;
  attempts: number;
  error: string | null;
  dueInMs: number | null;
}

/** A subquery that gives a job's `JobState`. */
export function jobStateSql(id: string): string {
  return `(
    select json_build_object('status', status, 'attempts', attempts, 'error', job.error, 'dueInMs', 1000 * date_part('epoch', run_at - now()))
    from pathlock.queue as job where job.id = ${id})`;
}

/** A subquery that gives one field of each message that is not due yet. */
export function delayedFieldSql(queue: string, field: string): string {
  return `(select message->>'${field}' from pathlock.queue where queue = ${queue} and ${DELAYED})`;
}

/** A statement that drops the failed and the dismissed jobs that meet a condition. */
export function dropFailedSql(queue: string, condition: string): string {
  return `delete from pathlock.queue where queue = ${queue} and ${GIVEN_UP} and ${condition}`;
}

/** A statement that drops every job of a queue. */
export function dropAllSql(queue: string): string {
  const rows = EVERY_STATE.map((state) => `select ctid from pathlock.queue where queue = ${queue} and ${state}`);
  return `delete from pathlock.queue where ctid = any(array(${rows.join(' union all ')}))`;
}

/** A relation with the `message`, `error` and `finished_at` of each failed job. */
export function failedJobsSql(queue: string): string {
  return `(select message, error, finished_at from pathlock.queue where queue = ${queue} and ${FAILED})`;
}

/** A subquery that gives since when a job has been put off again and again, without having had an attempt. `condition` narrows the jobs. */
export function putOffSinceSql(queue: string, condition: string): string {
  const select = (state: string): string =>
    `(select min(${WAITING_SINCE}) from pathlock.queue where queue = ${queue} and ${state} and error is not null and ${condition})`;
  return `least(${select(`${DELAYED} and attempts = 0`)}, ${select(`${RUNNING} and attempts <= 1`)})`;
}

export async function countDismissed(
  database: Database,
  queue: string,
  only: { sql: string; value: string },
): Promise<number> {
  const text = `select count(*)::int from pathlock.queue where queue = $1 and ${GIVEN_UP} and status = 'dismissed' and ${only.sql}`;
  return (await database.query<{ count: number }>(text, [queue, only.value]))[0]!.count;
}

/** Keeps failed jobs from counting as failures, and resolves to their number. `only` is a condition that uses $2. */
export async function dismissFailed(
  database: Database,
  queue: string,
  only: { sql: string; value: string },
): Promise<number> {
  const text = `update pathlock.queue set status = 'dismissed' where queue = $1 and ${FAILED} and ${only.sql} returning 1`;
  return (await database.query(text, [queue, only.value])).length;
}

/** The jobs with a certain field in their message that are running, or wait for another attempt. */
export function listAttempted(
  database: Database,
  queue: string,
  field: string,
): Promise<{ id: string; isRunning: boolean }[]> {
  const select = (state: string): string =>
    `select id, ${RUNNING} as "isRunning" from pathlock.queue where queue = $1 and ${state} and message->>$2 is not null`;
  return database.query(`${select(RUNNING)} union all ${select(`${DELAYED} and attempts > 0`)}`, [queue, field]);
}

/** Makes jobs that wait between two attempts due now, with a fresh set of attempts. `only` is a condition that uses $2. */
export async function retryDelayed(
  database: Database,
  queue: string,
  only: { sql: string; value: string },
): Promise<number> {
  const rows = await database.query(
    `update pathlock.queue set run_at = null, ready_at = now(), attempts = 0
     where queue = $1 and ${DELAYED} and attempts > 0 and ${only.sql}
     returning pg_notify('${CHANNEL}', queue)`,
    [queue, only.value],
  );
  return rows.length;
}

export interface UnfinishedWork {
  /** A job is running or ready. */
  active: boolean;
  /** A delayed job is worth waiting for. */
  dueSoon: boolean;
  /** Counted only when nothing is active. */
  delayed: number;
}

/** A job is not worth waiting for if its retry is over `withinMs` away, or its reason starts with `stuckReason`. */
export async function unfinishedIn(
  database: Database,
  queues: string[],
  { withinMs, stuckReason }: { withinMs: number; stuckReason: string },
): Promise<UnfinishedWork> {
  const stuck = `starts_with(coalesce(error, ''), $3) or attempts > 0 and run_at > now() + $2 * interval '1 ms'`;
  const text = `
    select active, "dueSoon", delayed
    from (select exists (select from pathlock.queue where queue = any($1) and ${RUNNING})
              or exists (select from pathlock.queue where queue = any($1) and ${READY})
              or exists (select from pathlock.queue where queue = any($1) and ${RECOVERED}) as active offset 0) as state,
      lateral (select count(*) filter (where not (${stuck})) > 0 as "dueSoon", count(*)::int as delayed
               from pathlock.queue where queue = any($1) and ${DELAYED} and not active) as later`;
  const [work] = await database.query<UnfinishedWork>({ name: 'unfinished work', text }, [
    queues,
    withinMs,
    stuckReason,
  ]);
  return work!;
}
