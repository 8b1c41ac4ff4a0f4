import type { Database } from '../../db/database.js';
import { delayedFieldSql, type JobState, jobStateSql } from '../../queue/embedded.js';
import { type Key, keyNumber } from '../../share/key.js';
import { queueOf } from '../registry.js';
import type { HistoryRow } from './row.js';
import { requeueSql } from './file-changes.js';
import { underSql } from './under.js';

// What operators' commands ask of the history. This folder owns the tables `history` and `departures`.

export interface Trace extends HistoryRow {
  seen: string | null;
  host: string | null;
  finishedAt: Date | null;
  owner: string | null;
  isDismissed: boolean;
  job: JobState | null;
}

export interface Departure {
  movedTo: string | null;
  host: string;
  at: Date;
}

/** A later failure of the file is not dismissed, since it has another time. */
const IS_DISMISSED = '((dismissed = history.finished_at) is true)';
const IS_FAILED = `error is not null and not ${IS_DISMISSED}`;

export async function readTrace(database: Database, ruleId: number, path: string): Promise<Trace | undefined> {
  const [trace] = await database.query<Trace>(
    `select seen, digest, rewritten, outcome, error, failures, intent, host, finished_at as "finishedAt", owner,
       ${IS_DISMISSED} as "isDismissed", ${jobStateSql('job_id')} as job
     from pathlock.history where rule_id = $1 and path = $2`,
    [ruleId, path],
  );
  return trace;
}

export async function hasJobFor(database: Database, ruleId: number, path: string): Promise<boolean> {
  return ['pending', 'running'].includes((await readTrace(database, ruleId, path))?.job?.status ?? '');
}

export async function readDeparture(database: Database, ruleId: number, path: string): Promise<Departure | undefined> {
  const text = 'select moved_to as "movedTo", host, at from pathlock.departures where rule_id = $1 and path = $2';
  return (await database.query<Departure>(text, [ruleId, path]))[0];
}

/** The path that a key stands for, if the history still has it. The database can compute the keys of ASCII paths only. */
export async function pathOfKey(database: Database, shareId: string, key: Key): Promise<string | undefined> {
  const [row] = await database.query<{ path: string }>(
    `select path from (select path from pathlock.departures union all select path from pathlock.history) as known
     where case when path !~ '[^\\x01-\\x7f]' then pathlock.key($1, path) = $2 end limit 1`,
    [shareId, keyNumber(key)],
  );
  return row?.path;
}

export async function isIntended(database: Database, attemptId: string): Promise<boolean> {
  return (await database.query('select from pathlock.intended_attempts where attempt = $1', [attemptId])).length > 0;
}

const RULES_OF_SHARE = 'any(array(select id from pathlock.rules where share_id = $1))';

/** Whether any rule has a file operation at a path that it has not seen through. */
export async function isIntendedAt(database: Database, shareId: string, path: string): Promise<boolean> {
  const text = `select from pathlock.history where rule_id = ${RULES_OF_SHARE} and path = $2 and intent is not null`;
  return (await database.query(text, [shareId, path])).length > 0;
}

/** Where the last file that any rule took from a path was archived, unless it was deleted. */
export async function findArchived(
  database: Database,
  { shareId, source }: { shareId: string; source: string },
  since: Date | undefined,
): Promise<string | undefined> {
  const text = `select moved_to as "movedTo", at from pathlock.departures where rule_id = ${RULES_OF_SHARE} and path = $2 order by at desc limit 1`;
  const [last] = await database.query<Departure>(text, [shareId, source]);
  return last && (!since || last.at >= since) ? (last.movedTo ?? undefined) : undefined;
}

export async function hasSucceededSince(
  database: Database,
  ruleId: number,
  path: string,
  since: Date,
): Promise<boolean> {
  const text = `
    select from pathlock.history where rule_id = $1 and path = $2 and outcome = 'succeeded' and finished_at > $3
    union all select from pathlock.departures where rule_id = $1 and path = $2 and at > $3`;
  return (await database.query(text, [ruleId, path, since])).length > 0;
}

/** A condition that holds while a job's message is for the last change that was seen of its file. */
export const isLatestChangeSql = (ruleId: string, message: string): string => `exists (
  select from pathlock.history where rule_id = ${ruleId} and path = (${message}->>'path') collate "C"
    and (seen = coalesce(${message}->>'signature', 'gone') or intent is not null))`;

/** A relation with the `path`, `error`, `host` and `finished_at` of each file that has failed and is still in place. */
export const failedInPlaceSql = (ruleId: string): string =>
  `(select path, error, host, finished_at from pathlock.history where rule_id = ${ruleId} and ${IS_FAILED})`;

/** The file keeps its outcome, so no other rule takes it away as if all had succeeded. Resolves to the number of files. */
export async function dismissInPlace(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `update pathlock.history set dismissed = finished_at where rule_id = $1 and ${IS_FAILED} and ${underSql('path')} returning 1`;
  return (await database.query(text, [ruleId, path])).length;
}

export async function countDismissedInPlace(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `select count(*)::int from pathlock.history where rule_id = $1 and error is not null and ${IS_DISMISSED} and ${underSql('path')}`;
  return (await database.query<{ count: number }>(text, [ruleId, path]))[0]!.count;
}

export async function hasIntents(database: Database, ruleId: number): Promise<boolean> {
  return (
    (await database.query('select from pathlock.history where rule_id = $1 and intent is not null limit 1', [ruleId]))
      .length > 0
  );
}

/** Forgets the failures at or below a path, and resolves to the number of finished files that were queued again. */
export async function resetFailures(
  database: Database,
  ruleId: number,
  path: string,
  withDismissed: boolean,
): Promise<number> {
  const queued = await database.query(
    `with reset as (
       update pathlock.history set digest = null, rewritten = null, outcome = null, error = null, owner = null
       where rule_id = $1 and ${withDismissed ? 'error is not null' : IS_FAILED} and intent is null and ${underSql('path')} returning rule_id, path, seen)
     ${requeueSql('reset')}`,
    [ruleId, path],
  );
  await database.query(
    `update pathlock.history set failures = null
     where rule_id = $1 and failures is not null and path in ${delayedFieldSql('$3', 'path')} and ${underSql('path')}`,
    [ruleId, path, queueOf(ruleId)],
  );
  return queued.length;
}
