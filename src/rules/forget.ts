import type { Database } from '../db/database.js';
import { dropAllSql } from '../queue/embedded.js';
import { choresOf } from './chores/chores.js';
import { queueOf } from './registry.js';

/** Its retired files stay on record, so that agents still look after their late writes and then release them. */
const TABLES = ['history', 'departures', 'set_aside', 'turns', 'cancellations', 'activity'];

/**
 * Drops what the database knows of a rule and of those that it has replaced, and frees their names. It is one statement
 * over all their tables, so that no agent can find a rule with half of its history.
 */
export async function dropRule(database: Database, ruleId: number): Promise<void> {
  const drops = TABLES.map(
    (table) => `${table} as (delete from pathlock.${table} where rule_id = any(array(table forgotten)))`,
  );
  await database.query(
    `with recursive family as (
       select $1::int as id union select rules.id from pathlock.rules join family on replaced_by = family.id
     ), forgotten as (
       update pathlock.rules set replaced_by = id, name = 'forgotten ' || id, later_names = '{}' where id in (table family) returning id
     ), ${drops.join()}, jobs as (${dropAllSql('$2')}), chores as (${dropAllSql('$3')})
     select`,
    [ruleId, queueOf(ruleId), choresOf(ruleId)],
  );
}
