import { LOCK_CLASS } from '../db/migrations.js';
import { CHANNEL, MAX_MESSAGE_BYTES } from './limits.js';

// These match the partial indexes word for word.
export const READY = `status = 'pending' and run_at is null and caution = 0`;
export const RECOVERED = `status = 'pending' and run_at is null and caution > 0`;
export const DELAYED = `status = 'pending' and run_at is not null`;
/** Only a consumer releases a delayed message, so without one it stays delayed although it is due. */
export const DUE = `${DELAYED} and run_at <= now()`;
export const NOT_DUE = `${DELAYED} and run_at > now()`;
export const WAITING_SINCE = 'coalesce(ready_at, created_at)';
export const RUNNING = `status = 'running'`;
export const DONE = `status = 'done' and finished_at is not null`;
export const FAILED = `status = 'failed' and finished_at is not null`;
/** A rule's job can also have been dismissed since it failed. */
export const GIVEN_UP = `status in ('failed', 'dismissed') and finished_at is not null`;
/** Every row meets one of these, and each has an index that starts with the queue. */
export const EVERY_STATE = [READY, RECOVERED, DELAYED, RUNNING, 'finished_at is not null'];
// A claim that a crash of the server undoes has lost nothing, so it does not wait for the disk.
const NO_FLUSH = `set_config('synchronous_commit', 'off', true)`;
/** JSON text can hold neither of these characters. Plain text costs the server less than json_agg, and keeps every digit. */
export const [BETWEEN_FIELDS, BETWEEN_JOBS] = ['\x1f', '\x1e'];
const CLAIMED = `string_agg(concat_ws('${BETWEEN_FIELDS}', id, attempts, started, caution, started_key is not null, message), '${BETWEEN_JOBS}')`;

// A deduplication key stands only against waiting messages, so a claim frees it. The next message with that key is then
// held back until this one has finished.
const FREE_KEY = 'started_key = coalesce(dedup_key, started_key), dedup_key = null';
const IS_NOT_HELD_BACK = `(dedup_key is null or not exists (
  select from pathlock.queue as earlier
  where earlier.queue = job.queue and earlier.started_key = job.dedup_key and earlier.finished_at is null and earlier.id <> job.id offset 0))`;

/**
 * $1 queue, $2 claimant, $3 how many will start at once, $4 how many in all, $5 and $6 the range of ids to look in.
 * Comparing rows rules out the primary key, which would be a walk through every finished message.
 */
export const CLAIM = {
  name: 'claim',
  text: `
    with locked as materialized (
      select ctid, id, bytes from pathlock.queue as job
      where ${READY} and (queue, id) > ($1, $5) and queue <= $1 and id <= $6 and ${IS_NOT_HELD_BACK}
      order by queue, id limit $4 for update skip locked
    ), fitting as materialized (
      select ctid, id from (select ctid, id, sum(bytes) over (rows unbounded preceding) as total from locked) as sized
      where total <= ${2 * MAX_MESSAGE_BYTES}
    ), starting as (
      select coalesce(max(id), 0) as last from (select id from fitting limit $3) as first
    ), claimed as (
      update pathlock.queue
      set status = 'running', claimant = $2, started = id <= (table starting), attempts = attempts + (id <= (table starting))::int,
          ${FREE_KEY}
      where ctid = any(array(select ctid from fitting))
      returning id, attempts, started, caution, started_key, message
    )
    select ${CLAIMED} as jobs, (select count(*)::int from locked) as found, (select max(id) from pathlock.queue) as newest, ${NO_FLUSH}
    from claimed`,
};

/** $1 queue, $2 claimant, $3 how many, $4 how many of those may be suspects of two crashes. */
export const CLAIM_RECOVERED = {
  name: 'claim recovered',
  text: `
    with suspects as materialized (
      select ctid from pathlock.queue where ${RECOVERED} and queue = $1 and caution = 2
      order by queue, caution, id limit $4 for update skip locked
    ), others as materialized (
      select ctid from pathlock.queue where ${RECOVERED} and queue = $1 and caution = 1
      order by queue, caution, id limit $3 - (select count(*) from suspects) for update skip locked
    ), claimed as (
      update pathlock.queue set status = 'running', claimant = $2, started = true, attempts = attempts + 1, ${FREE_KEY}
      where ctid = any(array(table suspects union all table others))
      returning id, attempts, started, caution, started_key, message
    )
    select ${CLAIMED} as jobs, ${NO_FLUSH} from claimed`,
};

/** Only the claimant's own rows: a claim that was lost cannot be finished. `is true` keeps the plan on the primary key. */
const OWN = `id = any($2::bigint[]) and (claimant = $1 and status = 'running') is true`;

export const COMPLETE = {
  name: 'complete',
  text: `update pathlock.queue
         set status = 'done', finished_at = now(), attempts = attempts + (not started)::int, claimant = null, error = null
         where ${OWN}`,
};

export const MARK_STARTED = {
  name: 'mark started',
  text: `update pathlock.queue set started = true, attempts = attempts + (not started)::int where ${OWN}`,
};

/** $3 the attempts used, $4 the delay in ms or null to fail it, $5 the reason, $6 the queue. A job takes its key back if that is free. */
export const PUT_BACK = {
  name: 'put back',
  text: `
    with changed as (
      update pathlock.queue as own
      set status = case when delay is null then 'failed' else 'pending' end, finished_at = case when delay is null then now() end,
          run_at = now() + nullif(delay, 0) * interval '1 ms', attempts = used, claimant = null, started = false,
          error = coalesce(reason, error),
          dedup_key = case when started_key is null then dedup_key when not exists (
            select from pathlock.queue where queue = $6 and dedup_key = own.started_key and finished_at is null offset 0) then started_key end
      from unnest($2::bigint[], $3::int[], $4::float8[], $5::text[]) as outcome (job, used, delay, reason)
      where id = job and ${OWN})
    select pg_notify('${CHANNEL}', $6)`,
};

/**
 * Takes back the claims of dead consumers, and releases delayed messages that are due.
 * $1 queue, $2 our claimant, $3 the most attempts.
 *
 * A crash is blamed on a job only if it ran alone, or was the one suspect running. Otherwise each job that was running
 * becomes a suspect, so that the one which causes crashes fails without the others.
 */
export const RESCUE_JOBS = {
  name: 'tend',
  text: `
    with claimants as materialized (
      select claimant, count(*) as jobs from pathlock.queue
      where status = 'running' and queue = $1 and claimant <> $2 group by claimant
    ), dead as materialized (
      select * from claimants where pg_try_advisory_xact_lock(${LOCK_CLASS.claimant}, claimant)
    ), verdicts as materialized (
      select id, claimant as dead_claimant, started and attempts >= $3 and (jobs = 1 or caution = 2) as fails
      from dead cross join lateral (
        select id, started, attempts, caution from pathlock.queue
        where status = 'running' and queue = $1 and claimant = dead.claimant offset 0) as claimed
    ), recovered as (
      update pathlock.queue as job
      set status = case when fails then 'failed' else 'pending' end, finished_at = case when fails then now() end,
          caution = case when started and (caution > 0 and attempts > 1 or attempts + 1 >= $3) then 2 else greatest(caution, 1) end,
          error = case when started then 'its consumer died or lost the database' else error end,
          claimant = null, started = false
      from verdicts
      where job.id = verdicts.id and job.id = any(array(select id from verdicts)) and claimant = dead_claimant
      returning 1
    ), due as (
      -- A job that was only put off has been waiting all along.
      update pathlock.queue set run_at = null, ready_at = case when attempts = 0 and error is not null then ${WAITING_SINCE} else run_at end
      where ctid = any(array(
        select ctid from pathlock.queue where status = 'pending' and queue = $1 and run_at <= now()
        order by run_at limit 5000 for update skip locked))
      returning 1
    )
    select case when exists (table recovered) or exists (table due) then pg_notify('${CHANNEL}', $1) end,
      (select count(*) from due) = 5000 as more,
      (select 1000 * date_part('epoch', min(run_at) - now()) from pathlock.queue
       where status = 'pending' and queue = $1 and run_at > now()) as "nextDueMs"`,
};

/**
 * A backend that is blocked while it writes to a frozen client outlasts every timeout. It may hold the rows that it was
 * claiming, and keeps notifications from being cleared. $1 the lease.
 */
export const END_BLOCKED_SESSIONS = `
  select pg_terminate_backend(pid) from pg_stat_activity
  where wait_event = 'ClientWrite' and state_change < now() - $1 * interval '1 ms'
    and usename = session_user and datname = current_database() and starts_with(application_name, 'pathlock:')`;

export const PRUNE = `
  with pruned as (
    delete from pathlock.queue where ctid = any(array(
      select ctid from pathlock.queue
      where queue = $1 and status = 'done' and finished_at < now() - $2 * interval '1 ms' limit $3 for update skip locked))
    returning 1)
  select count(*)::int as count from pruned`;
