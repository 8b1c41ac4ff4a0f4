export const schema1 = String.raw`
create table pathlock.meta (
  only_row boolean primary key default true check (only_row),
  id uuid not null default gen_random_uuid(),
  version int not null default 0,
  oldest_client int not null default 1
);
insert into pathlock.meta default values;

-- Since when the lock table has been continuous. Being unlogged, this is empty after a crash or a promotion.
create unlogged table pathlock.epoch (
  only_row boolean primary key default true check (only_row),
  server_started timestamptz not null default pg_postmaster_start_time(),
  since timestamptz not null default now()
);
insert into pathlock.epoch (since) values ('epoch');

-- The paths behind keys that have been held or awaited for more than a moment.
create unlogged table pathlock.lock_names (
  client text,
  key bigint,
  path text not null,
  since timestamptz not null,
  primary key (client, key)
);

-- Staged files that were evicted, and so were never renamed into place.
create table pathlock.evictions (
  attempt text primary key,
  linked boolean not null,              -- it had a second name by then
  at timestamptz not null default now()
);

-- When the last successful run under --once-per began.
create table pathlock.periodic_runs (
  key bigint primary key,
  started_at timestamptz not null
);

create table pathlock.queue (
  id bigint generated always as identity primary key,
  run_at timestamptz,                   -- while set, a pending message is not due yet
  created_at timestamptz not null default now(),
  finished_at timestamptz,
  attempts int not null default 0,
  claimant int,                         -- the advisory lock of the session that has claimed it
  bytes int not null,
  caution smallint not null default 0,  -- after crashes: 1 is never prefetched, 2 also never runs beside another 2
  started boolean not null default false,
  status text collate "C" not null default 'pending',  -- pending, running, done or failed
  queue text collate "C" not null,
  dedup_key text collate "C",
  error text,
  message json not null                 -- jsonb cannot hold every string
) with (autovacuum_vacuum_scale_factor = 0.02);
create index queue_ready on pathlock.queue (queue, id) where status = 'pending' and run_at is null and caution = 0;
create index queue_recovered on pathlock.queue (queue, caution, id) where status = 'pending' and run_at is null and caution > 0;
create index queue_delayed on pathlock.queue (queue, run_at) where status = 'pending' and run_at is not null;
create index queue_running on pathlock.queue (queue, claimant) where status = 'running';
create index queue_finished on pathlock.queue (queue, status, finished_at) where finished_at is not null;
create unique index queue_dedup on pathlock.queue (queue, dedup_key) where dedup_key is not null and finished_at is null;

create function pathlock.push(queue text, message text, delay interval default null, dedup_key text default null)
returns bigint language plpgsql as $$
declare
  pushed bigint;
begin
  if octet_length(message) > 8388608 then
    raise exception 'the message is larger than 8 MiB' using hint = 'Store it elsewhere, and push a reference to it.';
  elsif queue !~ '^[^[:cntrl:]]{1,200}$' or queue like 'pathlock:%' then
    raise exception 'invalid queue name' using hint = 'Use 1 to 200 characters, not starting with "pathlock:".';
  end if;
  insert into pathlock.queue (queue, message, bytes, run_at, dedup_key)
  values (queue, message::json, octet_length(message), now() + nullif(delay, '0'), dedup_key)
  on conflict do nothing returning id into pushed;
  perform pg_notify('pathlock_queue', queue);
  return pushed;
end $$;
create function pathlock.push(queue text, message json, delay interval default null, dedup_key text default null)
returns bigint language sql as 'select pathlock.push($1, $2::text, $3, $4)';
create function pathlock.push(queue text, message jsonb, delay interval default null, dedup_key text default null)
returns bigint language sql as 'select pathlock.push($1, $2::text, $3, $4)';

create function pathlock.key(share_id uuid, path text) returns bigint language plpgsql immutable as $$
begin
  if share_id is null or path is null then
    raise exception 'pathlock.key needs a share id and a path';
  elsif path collate "C" ~ '[^\x01-\x7f]' then
    raise exception 'pathlock.key folds ASCII paths only' using hint = 'Get this key from: pathlock key PATH';
  elsif path <> '' and '/' || path || '/' ~ '/\.{0,2}/' then
    raise exception 'the path is not in its plain form' using hint = 'Give it relative to the share, like dir/file.';
  end if;
  return ('x' || encode(substr(sha256(convert_to(
    'pathlock:v1:' || share_id || ':' || upper(path collate "C"), 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint;
end $$;

create table pathlock.rules (
  id int generated always as identity primary key,
  share_id uuid not null,
  name text not null,
  selection jsonb not null,                -- which files it takes, for other hosts and for pathlock why
  scanned boolean not null default false,  -- whether a first scan has completed
  -- For a batch rule: changes seen, changes covered by a run, and when the first and last uncovered ones came.
  changes bigint not null default 0,
  changes_run bigint not null default 0,
  changed_since timestamptz,
  changed_at timestamptz,
  owed_by bigint,                          -- the job whose run has failed, and so is the one to try again
  unique (share_id, name)
);

-- What each rule knows of each file that is there now.
create table pathlock.history (
  rule_id int,
  path text collate "C",
  seen text,                            -- the signature for which a job was last queued
  job_id bigint,
  digest text,                          -- the version that the rule has finished with
  rewritten text,                       -- what a rule made of that version, which is not a new one
  outcome text,                         -- succeeded, failed or skipped
  error text,
  failures jsonb,                       -- failed attempts at a version that is not finished with
  held boolean not null default false,  -- its move or deletion waits for another rule
  host text,
  finished_at timestamptz,
  delivery uuid not null default gen_random_uuid(),
  owner uuid,                           -- the one try that may write this row
  intent jsonb,                         -- a file operation that may or may not have happened
  primary key (rule_id, path)
) with (fillfactor = 60);
create index history_failed on pathlock.history (rule_id) where error is not null;

-- Failed files that a rule has moved away, until pathlock retry brings them back.
create table pathlock.set_aside (
  id bigint generated always as identity primary key,
  attempt text not null unique,
  rule_id int not null,
  path text collate "C" not null,
  moved_to text collate "C" not null,
  companions jsonb not null,            -- its marker, its note, and what the rules knew of it
  error text not null,
  host text not null,
  at timestamptz not null default now()
);
create index set_aside_path on pathlock.set_aside (rule_id, path);

-- Files that a rule has lately archived or deleted. Only pathlock why reads this.
create table pathlock.departures (
  rule_id int,
  path text collate "C",
  moved_to text,
  host text not null,
  at timestamptz not null default now(),
  primary key (rule_id, path)
);

create table pathlock.agents (
  id uuid primary key,
  host text not null,
  pid int not null,
  version text not null,
  started_at timestamptz not null default now(),
  seen_at timestamptz not null default now(),
  report jsonb not null                 -- its shares and rules
);
`;
