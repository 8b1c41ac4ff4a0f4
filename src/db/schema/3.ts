export const schema3 = String.raw`
-- A message gives up its deduplication key when it is claimed. Until it has finished, the next with that key waits.
alter table pathlock.queue add column started_key text collate "C";
create index queue_started on pathlock.queue (queue, started_key) where started_key is not null and finished_at is null;

-- A push that is dropped as a duplicate locks the waiting message, so that it cannot run before the caller has committed.
create or replace function pathlock.push(queue text, message text, delay interval default null, dedup_key text default null)
returns bigint language plpgsql as $$
#variable_conflict use_column
declare
  pushed bigint;
begin
  if octet_length(push.message) > 8388608 then
    raise exception 'the message is larger than 8 MiB' using hint = 'Store it elsewhere, and push a reference to it.';
  elsif push.queue !~ '^[^[:cntrl:]]{1,200}$' or push.queue like 'pathlock:%' then
    raise exception 'invalid queue name' using hint = 'Use 1 to 200 characters, not starting with "pathlock:".';
  end if;
  insert into pathlock.queue (queue, message, bytes, run_at, dedup_key)
  values (push.queue, push.message::json, octet_length(push.message), now() + nullif(delay, '0'), push.dedup_key)
  on conflict (queue, dedup_key) where dedup_key is not null and finished_at is null
  do update set attempts = excluded.attempts where false returning id into pushed;
  perform pg_notify('pathlock_queue', push.queue);
  return pushed;
end $$;

alter table pathlock.history
  add column handled jsonb,  -- the last version that succeeded
  add column reruns jsonb;   -- runs in a row during which the file changed
-- The size comes from the last signature. If that was of a later version, the digest does not match, and nothing is assumed.
update pathlock.history
set handled = jsonb_build_object('digest', digest, 'bytes', split_part(seen, ':', 2)::bigint, 'delivery', delivery, 'lineage', delivery)
where outcome = 'succeeded' and digest is not null and seen ~ '^[^:]+:\d+:';

-- When a batch rule's latest run began and ended, in milliseconds on the clock of its host.
alter table pathlock.rules add column run_from float8, add column run_until float8;

alter table pathlock.set_aside
  add column lineage uuid,
  add column state text not null default 'failed';  -- or superseded by a later delivery, or gone from where it was put
update pathlock.set_aside as aside set state = 'superseded'
where exists (select from pathlock.departures where (rule_id, path) = (aside.rule_id, aside.path) and at > aside.at)
   or exists (select from pathlock.history where (rule_id, path) = (aside.rule_id, aside.path) and outcome = 'succeeded' and finished_at > aside.at);
create index set_aside_moved_to on pathlock.set_aside (rule_id, moved_to);

-- Folders in which a writer has lately appended in place or changed several files, for agents to look after.
create table pathlock.record_folders (
  share_id uuid,
  path text collate "C",
  look_at timestamptz not null,
  until timestamptz not null,
  primary key (share_id, path)
);

-- Which source each output was made from.
create table pathlock.outputs (
  share_id uuid,
  path_key bigint,                      -- two paths would be too long for an index
  source_key bigint,
  path text not null,
  wanted text not null,                 -- the path that the rule named, which another output may have had
  lineage uuid not null,
  source_digest text not null,
  source_fate text not null,            -- keep, move or delete
  digests text[] not null,              -- of the output, and of the one before, in case the last commit did not land
  at timestamptz not null default now(),
  primary key (share_id, path_key, source_key)
);
create index outputs_source on pathlock.outputs (share_id, source_key, at);
create index outputs_age on pathlock.outputs (at);

-- Files that a rule has deleted, moved or replaced, and that a writer may still have open.
create table pathlock.retired_files (
  id text primary key,                  -- the attempt that removed it, which is also its hidden name
  share_id uuid not null,
  rule_id int not null,
  path text collate "C" not null,
  inode text not null,
  file jsonb not null,                  -- where it is, what it looked like, and what the rules knew of it
  rewrites text[] not null,             -- the digests of what rules have made of it at its path
  is_passive boolean not null default false,  -- an earlier rule has taken its late writes in hand
  retired_at timestamptz not null default clock_timestamp(),
  until timestamptz not null,
  look_at timestamptz not null
);
create index retired_files_due on pathlock.retired_files (share_id, look_at);
create index retired_files_inode on pathlock.retired_files (share_id, inode);
create index retired_files_passive on pathlock.retired_files (rule_id, path) where is_passive;
create index retired_files_rewritten on pathlock.retired_files (share_id, path) where rewrites <> '{}';

-- Called by the statement that takes a lock. It is volatile, so it sees what was noted up to the grant. A session that holds
-- locks must not wait on a table, so the answer is yes while the table is locked.
create function pathlock.may_have_guarded_writes() returns boolean language plpgsql volatile set lock_timeout = 1 as $$
begin
  return (select min(lock_key) from pathlock.guarded_writes) is not null;
exception when lock_not_available then
  return true;
end $$;
`;
