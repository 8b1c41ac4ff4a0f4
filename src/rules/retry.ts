import type { Database } from '../db/database.js';
import { retryFailed } from '../queue/admin.js';
import { retryDelayed } from '../queue/embedded.js';
import { resetFailures, underSql } from './history/queries.js';
import { queueOf } from './registry.js';
import { queueBringBack } from './set-aside.js';

/** Gives a rule's failures at or below a path a fresh set of attempts, and resolves to their number. */
export async function retryRule(database: Database, ruleId: number, path = ''): Promise<number> {
  const queue = queueOf(ruleId);
  const inPlace = await resetFailures(database, ruleId, path);
  const setAside = await queueBringBack(database, ruleId, path);
  const delayed = await retryDelayed(database, queue, { sql: underSql(`(message->>'path')`), value: path });
  const abandoned = await retryFailed(database, queue, {
    sql: underSql(`coalesce(message->>'path', $2)`),
    value: path,
  });
  return inPlace + setAside + delayed + abandoned;
}
