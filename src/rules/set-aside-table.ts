import { hostname } from 'node:os';
import type { Database } from '../db/database.js';
import { pushSql } from '../queue/embedded.js';
import type { HistorySnapshot } from './history/row.js';
import { underSql } from './history/under.js';
import { queueOf } from './registry.js';

// Failed files that a rule has moved away. This file owns the table `set_aside`. Of the rows for one path, a higher id is
// a later delivery. A row is `superseded` once a later delivery has succeeded, and an operator can make it `dismissed`.
// It is `gone` once its file has been deleted or brought back, and then stays for a while, so that a file which fails
// again keeps its place in that order.

export interface SetAside {
  id: number;
  attempt: string;
  path: string;
  movedTo: string;
  companions: Companions;
  error: string;
  state: 'failed' | 'superseded' | 'dismissed' | 'gone';
  host: string;
  at: Date;
}

/** What goes with a file that has been set aside. Paths are share-relative. This is a format. */
export interface Companions {
  marker?: [movedTo: string, name: string] | undefined;
  note?: string | undefined;
  memories: HistorySnapshot[];
}

const COLUMNS = 'id::float8, attempt, path, moved_to as "movedTo", companions, error, state, host, at';
const IS_UNDER = `(${underSql('path')} or ${underSql('moved_to')})`;

export const hasSetAsideSql = (ruleId: string, path: string): string =>
  `exists (select from pathlock.set_aside as aside where aside.rule_id = ${ruleId} and aside.path = ${path})`;

export const isSetAsideSql = (id: string): string =>
  `exists (select from pathlock.set_aside as aside where aside.id = ${id} and state = 'failed')`;

export async function addSetAside(
  database: Database,
  ruleId: number,
  lineage: string | undefined,
  {
    attempt,
    path,
    movedTo,
    companions,
    error,
  }: Pick<SetAside, 'attempt' | 'path' | 'movedTo' | 'companions' | 'error'>,
): Promise<void> {
  await database.query(
    `with earlier as (
       select id from pathlock.set_aside where rule_id = $2 and path = $3 and lineage = $8 order by id limit 1
     ), replaced as (
       update pathlock.set_aside set state = 'gone'
       where rule_id = $2 and moved_to = $4 and attempt <> $1 and id not in (table earlier)
     ), repeated as (
       update pathlock.set_aside set attempt = $1, moved_to = $4, companions = $5, error = $6, host = $7, state = 'failed', at = now()
       where id = (table earlier) and attempt <> $1)
     insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host, lineage)
     select $1, $2, $3, $4, $5, $6, $7, $8 where not exists (table earlier) on conflict (attempt) do nothing`,
    [attempt, ruleId, path, movedTo, companions, error, hostname(), lineage],
  );
}

/** Ends the failures that came before a file which has succeeded. If that had failed too, later ones stand. */
export async function supersedeFailures(
  database: Database,
  ruleId: number,
  { path, lineage }: { path: string; lineage: string },
): Promise<void> {
  await database.query(
    `update pathlock.set_aside set state = 'superseded'
     where rule_id = $1 and path = $2 and state = 'failed'
       and id < all(select id from pathlock.set_aside where rule_id = $1 and path = $2 and lineage = $3)`,
    [ruleId, path, lineage],
  );
}

/** `lineage` is for a row of an earlier release, which has none. */
export async function markGone(database: Database, attempts: string[], lineage?: string): Promise<void> {
  const text = `update pathlock.set_aside set state = 'gone', at = now(), lineage = coalesce(lineage, $2) where attempt = any($1)`;
  if (attempts.length > 0) await database.query(text, [attempts, lineage]);
}

/** The latest file that was set aside from a path, or to one, and is still there. */
export async function findSetAside(
  database: Database,
  ruleId: number,
  by: 'path' | 'moved_to',
  relative: string,
): Promise<SetAside | undefined> {
  const text = `select ${COLUMNS} from pathlock.set_aside as aside where rule_id = $1 and ${by} = $2 and state <> 'gone' order by aside.id desc limit 1`;
  return (await database.query<SetAside>(text, [ruleId, relative]))[0];
}

export function readSetAside(database: Database, id: number, attempts: string[] | undefined): Promise<SetAside[]> {
  const which = attempts ? 'attempt = any($1)' : 'aside.id = $1';
  return database.query(`select ${COLUMNS} from pathlock.set_aside as aside where ${which} order by aside.id`, [
    attempts ?? id,
  ]);
}

/** Where a rule's set-aside files should be. It also drops the rows that have long been gone. */
export function listPlaces(database: Database, ruleId: number): Promise<Pick<SetAside, 'attempt' | 'movedTo'>[]> {
  const text = `
    with pruned as (delete from pathlock.set_aside where rule_id = $1 and state = 'gone' and at < now() - interval '7 days')
    select attempt, moved_to as "movedTo" from pathlock.set_aside where rule_id = $1 and state <> 'gone'`;
  return database.query({ name: 'list set aside', text }, [ruleId]);
}

/** A relation with the `path`, `moved_to`, `error`, `host` and `at` of each file that still counts as a failure. */
export const failedAsideSql = (ruleId: string): string =>
  `(select path, moved_to, error, host, at from pathlock.set_aside where rule_id = ${ruleId} and state = 'failed')`;

/** Those of some rules that have set a file aside from or to a place at or below a path. */
export async function rulesThatMovedUnder(database: Database, ruleIds: number[], path: string): Promise<number[]> {
  const text = `select distinct rule_id as id from pathlock.set_aside where rule_id = any($1::int[]) and state <> 'gone' and ${IS_UNDER}`;
  return (await database.query<{ id: number }>(text, [ruleIds, path])).map(({ id }) => id);
}

export async function dismissSetAside(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `update pathlock.set_aside set state = 'dismissed' where rule_id = $1 and state = 'failed' and ${IS_UNDER} returning 1`;
  return (await database.query(text, [ruleId, path])).length;
}

/** The files that only a forced retry brings back. */
export async function countEnded(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `select count(*)::int from pathlock.set_aside where rule_id = $1 and state in ('superseded', 'dismissed') and ${IS_UNDER}`;
  return (await database.query<{ count: number }>(text, [ruleId, path]))[0]!.count;
}

/** Queues a job for each path that has files which were set aside from or to a place below `path`. */
export async function queueBringBack(
  database: Database,
  ruleId: number,
  path: string,
  force: boolean,
): Promise<number> {
  const queueing = pushSql({
    queue: '$3',
    message: `json_build_object('bringBack', first, 'attempts', attempts, 'force', $4::boolean)`,
    dedupKey: 'first',
    from: 'paths order by first',
  });
  // A path whose job has been queued by an earlier retry counts too.
  const text = `
    with paths as (
      select min(id) as first, array_agg(attempt) as attempts from pathlock.set_aside
      where rule_id = $1 and (state = 'failed' or state <> 'gone' and $4) and ${IS_UNDER} group by path
    ), queued as (${queueing})
    select count(*)::int from paths`;
  return (await database.query<{ count: number }>(text, [ruleId, path, queueOf(ruleId), force]))[0]!.count;
}
