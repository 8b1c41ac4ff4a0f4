import type { Database } from '../db/database.js';
import { retryFailed } from '../queue/admin.js';
import { CHANNEL } from '../queue/limits.js';
import { queueOf } from './registry.js';
import { requeueSql } from './file-changes.js';

/** True of the share-relative `column` when it is at or below $2. The empty path is the whole share. */
const under = (column: string): string => `($2 = '' or ${column} = $2 or starts_with(${column}, $2 || '/'))`;

/** Gives a rule's failures at or below a path a fresh set of attempts, and resolves to their number. */
export async function retryRule(database: Database, ruleId: number, path = ''): Promise<number> {
  const queue = queueOf(ruleId);
  const kept = await database.query(
    `with reset as (
       update pathlock.history set digest = null, rewritten = null, outcome = null, error = null, owner = null
       where rule_id = $1 and error is not null and intent is null and ${under('path')} returning rule_id, path, seen)
     ${requeueSql('reset')}`,
    [ruleId, path],
  );
  const setAside = await database.query(
    `insert into pathlock.queue (queue, message, bytes, dedup_key)
     select $3, json_build_object('bringBack', id), 0, id from pathlock.set_aside
     where rule_id = $1 and (${under('path')} or ${under('moved_to')}) order by id
     on conflict do nothing returning pg_notify('${CHANNEL}', queue)`,
    [ruleId, path, queue],
  );
  await database.query(
    `update pathlock.history set failures = null where rule_id = $1 and failures is not null and path in (
    select message->>'path' from pathlock.queue where queue = $3 and status = 'pending' and run_at is not null) and ${under('path')}`,
    [ruleId, path, queue],
  );
  const between = await database.query(
    `update pathlock.queue set run_at = null, attempts = 0
     where queue = $1 and status = 'pending' and run_at is not null and attempts > 0 and ${under(`(message->>'path')`)}
     returning pg_notify('${CHANNEL}', queue)`,
    [queue, path],
  );
  const abandoned = await retryFailed(database, queue, { sql: under(`coalesce(message->>'path', $2)`), value: path });
  return kept.length + setAside.length + between.length + abandoned;
}
