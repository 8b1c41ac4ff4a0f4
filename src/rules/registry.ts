import type { RuleConfig } from '../config/config.js';
import type { Database } from '../db/database.js';
import { RESERVED_PREFIX } from '../queue/limits.js';
import { adoptFailedTurnsSql, adoptHistorySql, adoptSetAsideSql } from './adopt.js';
import { cancellationsSql } from './cancellations.js';
import type { Orders } from './control.js';
import type { Restored } from './restores.js';
import type { PublicRule } from './rule.js';

// This file owns the table `rules`. A row is never deleted: a rule that has been forgotten is replaced by itself.

/** A rule is expected to have an agent at all times only if a daemon runs it. */
export type RunBy = 'daemon' | 'once';

export interface KnownRule {
  id: number;
  shareId: string;
  name: string;
  /** All that it has had. */
  names: string[];
  /** With `expect`: how long ago a file last came. */
  silentMs: number | null;
  selection: PublicRule;
  /** Whether a first scan has completed. */
  scanned: boolean;
  /** For how long it has been paused. */
  pausedMs: number | null;
  /** Set if it was paused because of a restore. */
  restored: Restored | null;
  /** How long ago a job last succeeded. */
  lastSuccessMs: number | null;
  /** Nothing once it has been taken out of its config. */
  runBy: RunBy | null;
}

const COLUMNS = `id, share_id as "shareId", coalesce(shown_name, name) as name, to_json(array_prepend(name, later_names)) as names, selection, scanned,
  1000 * date_part('epoch', now() - arrived_at) as "silentMs", 1000 * date_part('epoch', now() - paused_at) as "pausedMs",
  1000 * date_part('epoch', now() - succeeded_at) as "lastSuccessMs", run_by as "runBy",
  case when paused_at is not null then restored end as restored`;

export const RULE_QUEUE_PREFIX = `${RESERVED_PREFIX}rule:`;

export function queueOf(ruleId: number): string {
  return RULE_QUEUE_PREFIX + ruleId;
}

/** A rule keeps every name that it has had, so hosts that have yet to be told of a rename, or are rolled back, share its history. */
export async function registerRule(
  database: Database,
  shareId: string,
  { name, renamedFrom }: Pick<RuleConfig, 'name' | 'renamedFrom'>,
  selection: PublicRule,
): Promise<KnownRule> {
  const text = `
    with first as (
      select name from pathlock.rules where share_id = $1 and replaced_by is null and array_prepend(name, later_names) && array_prepend($2::text, $4::text[])
      order by $2 = any(array_prepend(name, later_names)) desc, id desc limit 1)
    insert into pathlock.rules as rule (share_id, name, selection, arrived_at)
    values ($1, coalesce((table first), $2), $3, case when $5 then now() end)
    on conflict (share_id, name) do update
    set selection = excluded.selection, shown_name = $2, arrived_at = case when $5 then coalesce(rule.arrived_at, now()) end,
        later_names = case when $2 = any(array_prepend(rule.name, rule.later_names)) then rule.later_names else rule.later_names || $2 end
    returning ${COLUMNS}`;
  const values = [shareId, name, selection, renamedFrom, selection.expectEveryMs !== undefined];
  const known = (await database.query<KnownRule>({ name: 'register rule', text }, values))[0]!;
  if (renamedFrom.some((old) => !known.names.includes(old))) await replaceRules(database, known, renamedFrom);
  return known;
}

/** For a `renamedFrom` that is added after the rule has run under its new name, and so has a history of its own. */
async function replaceRules(database: Database, { id, shareId }: KnownRule, names: string[]): Promise<void> {
  const text = `
    with replaced as (
      update pathlock.rules set replaced_by = $1
      where share_id = $2 and id <> $1 and replaced_by is null and array_prepend(name, later_names) && $3::text[] returning *
    ), adopted as (${adoptHistorySql('$1', 'select id from replaced')}),
      aside as (${adoptSetAsideSql('$1', 'select id from replaced')}), turns as (${adoptFailedTurnsSql('$1', 'select id from replaced')})
    update pathlock.rules
    set later_names = later_names || array(select unnest(array_prepend(name, later_names)) from replaced),
        paused_at = coalesce(paused_at, (select min(paused_at) from replaced))
    where id = $1`;
  await database.query(text, [id, shareId, names]);
}

export async function markScanned(database: Database, ruleId: number): Promise<void> {
  await database.query('update pathlock.rules set scanned = true where id = $1', [ruleId]);
}

/** Every rule that an agent has ever run, on one share or on all. */
export function knownRules(database: Database, shareId?: string): Promise<KnownRule[]> {
  return database.query<KnownRule>(
    `select ${COLUMNS} from pathlock.rules where replaced_by is null and ($1::uuid is null or share_id = $1) order by 3, id`,
    [shareId],
  );
}

/** What a rule selects or last selected, even if it has been replaced or forgotten. */
export async function selectionOf(database: Database, ruleId: number): Promise<PublicRule> {
  const text = 'select selection from pathlock.rules where id = $1';
  return (await database.query<Pick<KnownRule, 'selection'>>(text, [ruleId]))[0]!.selection;
}

/** A pass that someone runs by hand must not excuse a daemon that has died, so single passes take its rule over only after a day. */
export async function setRunBy(database: Database, ruleIds: number[], runBy: RunBy | null): Promise<void> {
  const text = `
    update pathlock.rules
    set once_since = case when $2 = 'once' then coalesce(once_since, now()) end,
        run_by = case when $2 = 'once' and run_by = 'daemon' and coalesce(once_since, now()) > now() - interval '1 day' then run_by else $2 end
    where id = any($1::int[])`;
  if (ruleIds.length > 0) await database.query(text, [ruleIds, runBy]);
}

export async function setPaused(database: Database, ruleIds: number[], isPaused: boolean): Promise<void> {
  const text = `
    update pathlock.rules
    set paused_at = case when $2 then coalesce(paused_at, now()) end, restored = case when paused_at is not null then restored end
    where id = any($1::int[])`;
  await database.query(text, [ruleIds, isPaused]);
}

/** Does nothing if `restored` is null. */
export const pauseForRestoreSql = (shareId: string, restored: string): string => `
  update pathlock.rules set paused_at = coalesce(paused_at, now()), restored = ${restored}
  where share_id = ${shareId} and replaced_by is null and ${restored} is not null`;

export const noteSuccessSql = (ruleIds: string): string =>
  `update pathlock.rules set succeeded_at = now() where id = any(array(${ruleIds}))`;

/** A subquery that gives the `Orders` for one job. */
export const ordersSql = (ruleId: string, path: string): string => `json_build_object(
  'isPaused', (select paused_at is not null from pathlock.rules where id = ${ruleId}), 'cancellations', ${cancellationsSql(ruleId, path)})`;

export function readOrders(
  database: Database,
  ruleIds: number[],
): Promise<(Orders & { id: number; isForgotten: boolean })[]> {
  const text = `
    select id, paused_at is not null as "isPaused", ${cancellationsSql('rules.id')} as cancellations, (replaced_by = id) is true as "isForgotten"
    from pathlock.rules where id = any($1::int[])`;
  return database.query({ name: 'read orders', text }, [ruleIds]);
}
