// What a rule takes over from those that it replaces. These run as one statement, so that a crash leaves no half of it.

/** Gives a rule what other rules have succeeded with, except where it has an outcome or an intent of its own. */
export const adoptHistorySql = (ruleId: string, otherIds: string): string => `
  insert into pathlock.history as own (rule_id, path, digest, rewritten, outcome, host, finished_at, delivery, handled)
  select distinct on (path) ${ruleId}, path, digest, rewritten, outcome, host, finished_at, delivery, handled
  from pathlock.history where rule_id in (${otherIds}) and outcome in ('succeeded', 'skipped') order by path, finished_at desc
  on conflict (rule_id, path) do update
  set (digest, rewritten, outcome, host, finished_at, delivery, handled, owner) =
    (excluded.digest, excluded.rewritten, excluded.outcome, excluded.host, excluded.finished_at, excluded.delivery, excluded.handled, null)
  where own.outcome is null and own.intent is null`;

export const adoptSetAsideSql = (ruleId: string, otherIds: string): string =>
  `update pathlock.set_aside set rule_id = ${ruleId} where rule_id in (${otherIds})`;

/** A failure goes on blocking its group. The rule has given the waiting files turns of its own. */
export const adoptFailedTurnsSql = (ruleId: string, otherIds: string): string => `
  insert into pathlock.turns (rule_id, path, scheme, line, place, signature, ready_at, is_failed)
  select ${ruleId}, path, scheme, line, place, signature, ready_at, true from pathlock.turns where rule_id in (${otherIds}) and is_failed
  on conflict do nothing`;
