export const schema5 = `
alter table pathlock.rules
  add column paused_at timestamptz,
  add column succeeded_at timestamptz,
  add column once_since timestamptz,    -- since when only single passes have run a daemon's rule
  add column run_by text;               -- a daemon, single passes (once), or nothing since it left its config
update pathlock.rules set succeeded_at = greatest(
  (select max(finished_at) from pathlock.history where rule_id = rules.id and outcome = 'succeeded'),
  (select max(at) from pathlock.departures where rule_id = rules.id));

-- The time of the failure that has been dismissed. A set-aside file or a job gets the state "dismissed" instead.
alter table pathlock.history add column dismissed timestamptz;
create index set_aside_failed on pathlock.set_aside (rule_id, at) where state = 'failed';

-- Jobs that an operator has cancelled, until an agent has ended them.
create table pathlock.cancellations (
  rule_id int,
  path text collate "C",
  version text,                         -- the file's signature, or the id of a batch rule's job
  owner uuid,                           -- the try that had the file, which may be at an earlier version
  reason text not null,
  primary key (rule_id, path)
);

-- How many jobs ended in each minute of the last day.
create table pathlock.activity (
  minute timestamptz,
  rule_id int,
  succeeded int not null,
  failed int not null,
  primary key (minute, rule_id)
);
create index activity_of_rule on pathlock.activity (rule_id, minute);

-- Since when a message has been waiting, if that is not since it was pushed.
alter table pathlock.queue add column ready_at timestamptz;

alter table pathlock.lock_names add column user_name text, add column command text;

alter table pathlock.periodic_runs
  add column name text,                 -- the path or the name of its lock
  add column period_ms float8,
  add column failed_at timestamptz;     -- when the last failed run began
`;
