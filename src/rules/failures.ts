import type { Database } from '../db/database.js';
import { retryFailed } from '../queue/admin.js';
import { countDismissed, dismissFailed, dropFailedSql, failedJobsSql, retryDelayed } from '../queue/embedded.js';
import { areNested, relativeTo } from '../share/paths.js';
import { withdrawCancellations } from './cancellations.js';
import { CHORE_QUEUE_PREFIX, choresOf } from './chores/chores.js';
import type { RuleContext } from './context.js';
import {
  countDismissedInPlace,
  dismissInPlace,
  failedInPlaceSql,
  isLatestChangeSql,
  resetFailures,
} from './history/queries.js';
import { underSql } from './history/under.js';
import { retryTurns, wakeBlockedLines } from './order/turns.js';
import { queueOf, RULE_QUEUE_PREFIX } from './registry.js';
import { noteDeletions } from './set-aside.js';
import {
  countEnded,
  dismissSetAside,
  failedAsideSql,
  isSetAsideSql,
  queueBringBack,
  rulesThatMovedUnder,
} from './set-aside-table.js';

// A rule's failure is in one of four places: the history of a file that has stayed where it was, the files that have been
// set aside, a job that has failed with no file's outcome to record, and an alert that could not be sent.

/** Paths are share-relative. */
export interface RuleFailure {
  ruleId: number;
  kind: 'file' | 'job' | 'alert';
  /** Missing for a batch rule's run, and for an alert that is about no file. */
  path: string | null;
  movedTo: string | null;
  error: string;
  host: string | null;
  at: Date;
}

export interface RetryCounts {
  queued: number;
  /** Jobs that had been cancelled and had yet to fail. */
  withdrawn: number;
  /** Failures that were left, because they have been dismissed or a later delivery of their name has succeeded. */
  left: number;
}

/** Where a verb applies in one rule: at or below a share-relative path. The empty path is everywhere. */
export interface RulePlace {
  ruleId: number;
  watch: string;
  path: string;
}

/** The newest first. */
export function listFailures(database: Database, ruleIds: number[], limit?: number): Promise<RuleFailure[]> {
  const ofJobs = (kind: string, prefix: string): string =>
    `select '${kind}', message->>'path', null, coalesce(error, ''), null, finished_at from ${failedJobsSql(`'${prefix}' || rule`)} as jobs`;
  return database.query(
    `select rule as "ruleId", failures.* from unnest($1::int[]) as rule, lateral (
       select 'file' as kind, path, moved_to as "movedTo", error, host, at from ${failedAsideSql('rule')} as aside
       union all select 'file', path, null, error, host, finished_at from ${failedInPlaceSql('rule')} as files
       union all ${ofJobs('job', RULE_QUEUE_PREFIX)} union all ${ofJobs('alert', CHORE_QUEUE_PREFIX)}
     ) as failures order by at desc, path limit $2`,
    [ruleIds, limit],
  );
}

/** Leaves out the rules in which one path can have no failure, so that a verb does not go through hundreds of them. */
export async function narrowPlaces<T extends RulePlace>(database: Database, places: T[]): Promise<T[]> {
  const path = places[0]?.path ?? '';
  const moving = new Set(
    await rulesThatMovedUnder(
      database,
      places.map(({ ruleId }) => ruleId),
      path,
    ),
  );
  // A rule's folder may have changed since a failure, so a rule that is named alone is always looked at.
  return places.filter(({ ruleId, watch }) => places.length === 1 || moving.has(ruleId) || areNested(path, watch));
}

/** Gives failures a fresh set of attempts. */
export async function retryFailures(database: Database, place: RulePlace, force: boolean): Promise<RetryCounts> {
  const { ruleId, path } = place;
  const queue = queueOf(ruleId);
  const only = jobsAt(place);
  const withdrawn = await withdrawCancellations(database, ruleId, path);
  const queued =
    (await resetFailures(database, ruleId, path, force)) +
    (await queueBringBack(database, ruleId, path, force)) +
    (await retryDelayed(database, queue, only)) +
    (await retryTurns(database, ruleId, path)) +
    (await retryFailed(database, queue, { only, withDismissed: force })) +
    (await retryFailed(database, choresOf(ruleId), { only }));
  const left = force
    ? 0
    : (await countEnded(database, ruleId, path)) +
      (await countDismissedInPlace(database, ruleId, path)) +
      (await countDismissed(database, queue, only));
  return { queued, withdrawn, left };
}

/** Stops failures from counting and from blocking other files, and resolves to their number. It touches no file. */
export async function dismissFailures(database: Database, place: RulePlace): Promise<number> {
  const { ruleId, path } = place;
  const only = jobsAt(place);
  const count =
    (await dismissInPlace(database, ruleId, path)) +
    (await dismissSetAside(database, ruleId, path)) +
    (await dismissFailed(database, queueOf(ruleId), only)) +
    (await database.query(`${dropFailedSql('$1', only.sql)} returning 1`, [choresOf(ruleId), path])).length;
  await wakeBlockedLines(database, ruleId);
  return count;
}

/** Ends the failures whose files have been deleted, or have changed since. */
export async function endStaleFailures(context: RuleContext): Promise<void> {
  const { database, id } = context;
  await noteDeletions(context);
  const isStale = `case when message->>'path' is not null then not ${isLatestChangeSql('$1', 'message')}
    when message->>'bringBack' is not null then not ${isSetAsideSql(`(message->>'bringBack')::bigint`)} end`;
  await database.query({ name: 'end stale failures', text: dropFailedSql('$2', isStale) }, [id, queueOf(id)]);
}

/** A job with no path of its own is about the whole of its rule's folder. */
function jobsAt({ watch, path }: RulePlace): { sql: string; value: string } {
  const coversFolder = relativeTo(path, watch) !== undefined;
  return { sql: `coalesce(${underSql(`(message->>'path')`)}, ${coversFolder})`, value: path };
}
