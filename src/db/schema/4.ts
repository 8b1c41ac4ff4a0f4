export const schema4 = `
alter table pathlock.rules
  add column later_names text[] not null default '{}',  -- the names that renamedFrom has given it since
  add column shown_name text,                           -- the one that it was last run under
  add column replaced_by int,                           -- the rule that has taken over its names and history
  add column arrived_at timestamptz,                    -- with expect: when a file last came
  add column overdue_at timestamptz;                    -- with expect: when the silence was last reported

create index history_held on pathlock.history (rule_id) where held;

-- The files of ordered rules that have yet to be handled, or whose failure blocks those behind them.
create table pathlock.turns (
  rule_id int,
  path text collate "C",
  scheme text not null,                 -- the rule's order when the file got its place
  line text collate "C" not null,       -- a hash of its group
  place bytea not null,                 -- sorts the files of a line
  signature text not null,
  entered_at timestamptz not null default clock_timestamp(),
  ready_at timestamptz not null,
  is_failed boolean not null default false,
  reason text,                          -- why it has been put off
  primary key (rule_id, path)
) with (autovacuum_vacuum_scale_factor = 0.02);
create index turns_order on pathlock.turns (rule_id, line, place);
create index turns_held on pathlock.turns (rule_id) where is_failed or reason is not null;
`;
