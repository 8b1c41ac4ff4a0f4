import type { Database } from '../db/database.js';
import { retryFailed } from '../queue/admin.js';
import { dropFailedSql, retryDelayed } from '../queue/embedded.js';
import { choresOf } from './chores/chores.js';
import type { RuleContext } from './context.js';
import { isLatestChangeSql, resetFailures, underSql } from './history/queries.js';
import { retryTurns } from './order/turns.js';
import { queueOf } from './registry.js';
import { noteDeletions } from './set-aside.js';
import { countSuperseded, isSetAsideSql, queueBringBack } from './set-aside-table.js';

export interface RetryCounts {
  queued: number;
  /** Set-aside files that were left, because a later delivery of their name has succeeded. */
  superseded: number;
}

/** Gives a rule's failures at or below a path a fresh set of attempts. */
export async function retryRule(database: Database, ruleId: number, path = '', force = false): Promise<RetryCounts> {
  const queue = queueOf(ruleId);
  const inPlace = await resetFailures(database, ruleId, path);
  const setAside = await queueBringBack(database, ruleId, path, force);
  const delayed = await retryDelayed(database, queue, { sql: underSql(`(message->>'path')`), value: path });
  const inTurn = await retryTurns(database, ruleId, path);
  const abandoned = await retryFailed(database, queue, {
    sql: underSql(`coalesce(message->>'path', $2)`),
    value: path,
  });
  const alerts = await retryFailed(database, choresOf(ruleId), {
    sql: underSql(`coalesce(message->>'path', $2)`),
    value: path,
  });
  const superseded = force ? 0 : await countSuperseded(database, ruleId, path);
  return { queued: inPlace + setAside + delayed + inTurn + abandoned + alerts, superseded };
}

/** Ends the failures whose files have been deleted, or have changed since. */
export async function endStaleFailures(context: RuleContext): Promise<void> {
  const { database, id } = context;
  await noteDeletions(context);
  const isStale = `case when message->>'path' is not null then not ${isLatestChangeSql('$1', 'message')}
    when message->>'bringBack' is not null then not ${isSetAsideSql(`(message->>'bringBack')::bigint`)} end`;
  await database.query({ name: 'end stale failures', text: dropFailedSql('$2', isStale) }, [id, queueOf(id)]);
}
