import type { Database } from '../../db/database.js';
import type { FinalVerdict } from './evict.js';

// This file owns the tables `evictions` and `publications`.

const KEPT_FOR = `interval '30 days'`;

export async function recordVerdict(
  database: Database,
  id: string,
  verdict: Exclude<FinalVerdict, 'gone'>,
): Promise<void> {
  const [table, places] = verdict === 'published' ? ['publications', '$1'] : ['evictions', '$1, $2'];
  const values = verdict === 'published' ? [id] : [id, verdict === 'linked'];
  // A verdict is kept for as long as an intent still asks about it.
  const text = `
    with pruned as (
      delete from pathlock.${table} where at < now() - ${KEPT_FOR} and attempt not in (table pathlock.intended_attempts))
    insert into pathlock.${table} values (${places}) on conflict do nothing`;
  await database.query(text, values);
}

/** What an earlier evictor recorded. Ask only after `evict` has said `gone`: a record comes before the erasure. */
export async function recallVerdict(database: Database, id: string): Promise<FinalVerdict> {
  const [row] = await database.query<{ verdict: FinalVerdict }>(
    `select coalesce(
       (select case when linked then 'linked' else 'evicted' end from pathlock.evictions where attempt = $1),
       (select 'published' from pathlock.publications where attempt = $1), 'gone') as verdict`,
    [id],
  );
  return row!.verdict;
}
