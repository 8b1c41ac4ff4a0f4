export const schema6 = `
-- When the server's statistics were last reset. A crash resets them, also where unlogged tables outlive it.
alter table pathlock.epoch add column stats_reset timestamptz;
update pathlock.epoch set stats_reset = (select stats_reset from pg_stat_bgwriter);

create index retired_files_undeletable on pathlock.retired_files (rule_id) where file ? 'failure';

-- Counts along with a file in each share, so that a restore of either is noticed.
create table pathlock.stamps (
  share_id uuid primary key,
  begun bigint not null default 0,
  written bigint not null default 0
);
-- Which of the two had been restored, if that is why the rule was paused.
alter table pathlock.rules add column restored text;

-- What has been written under the lock on another path. Each holder of that lock refreshes its view of these files.
create table pathlock.guarded_paths (
  lock_key bigint not null,
  share_id uuid not null,
  serial bigint not null,               -- counts the writes to this share under this lock
  path text not null,
  at timestamptz not null default now()
);
create index guarded_paths_of_lock on pathlock.guarded_paths (lock_key, share_id, serial);
create index guarded_paths_age on pathlock.guarded_paths (at);

-- The last of those writes that each mount has been refreshed for.
create table pathlock.guarded_refreshes (
  lock_key bigint,
  share_id uuid,
  mount text,
  serial bigint not null,
  at timestamptz not null default now(),
  primary key (lock_key, share_id, mount)
);
create index guarded_refreshes_age on pathlock.guarded_refreshes (at);

-- A trigger keeps the list, so that it also has the writes of hosts that have not been upgraded. A count starts from the
-- clock, so that it does not repeat a number after its rows have expired.
create function pathlock.remember_guarded_path() returns trigger language plpgsql as $$
declare
  next_serial bigint;
begin
  select coalesce(max(serial) + 1, 1000000 * extract(epoch from now())) into next_serial
  from pathlock.guarded_paths where lock_key = new.lock_key and share_id = new.share_id;
  insert into pathlock.guarded_paths values (new.lock_key, new.share_id, next_serial, new.path);
  delete from pathlock.guarded_paths where ctid = any(
    array(select ctid from pathlock.guarded_paths
          where lock_key = new.lock_key and share_id = new.share_id and serial = next_serial - 1000 for update skip locked)
    || array(select ctid from pathlock.guarded_paths
             where at < now() - interval '40 days' order by at limit 10 for update skip locked));
  return null;
end $$;
create trigger remember_path after insert on pathlock.guarded_writes
for each row execute function pathlock.remember_guarded_path();

-- Called by the statement that takes locks. It is volatile, so it sees what was noted up to the grant. A session that holds
-- locks must not wait on a table, so the answer is yes while a table is locked.
create function pathlock.may_guard_paths(keys bigint[]) returns boolean language plpgsql volatile
set lock_timeout = 1 set plan_cache_mode = force_generic_plan as $$
begin
  return exists (select from pathlock.guarded_paths where lock_key = any(keys))
      or exists (select from pathlock.guarded_writes where lock_key = any(keys));
exception when lock_not_available then
  return true;
end $$;
`;
