import type { Database } from '../../db/database.js';
import type { HistoryRow, HistorySnapshot } from './row.js';
import { requeueSql } from './file-changes.js';

// What one rule reads and writes in the history of the others that take the same file. Setting `owner` to null stops
// any try that has the row claimed.

const ROWS = 'rule_id = any($1::int[]) and path = $2';

export function readSnapshots(database: Database, ruleIds: number[], path: string): Promise<HistorySnapshot[]> {
  const text = `select rule_id, digest, rewritten, outcome, delivery, handled from pathlock.history where ${ROWS}`;
  return database.query(text, [ruleIds, path]);
}

/** A rule that had failed on the file starts afresh, under the same job id. */
export function afterReturn(snapshot: HistorySnapshot): HistorySnapshot {
  return snapshot.outcome === 'failed' ? { ...snapshot, digest: null, rewritten: null, outcome: null } : snapshot;
}

/** For a file that is about to return to a path. `only` is a condition that uses $3. */
export async function restoreSnapshots(
  database: Database,
  path: string,
  snapshots: HistorySnapshot[],
  only?: { sql: string; value: string },
): Promise<void> {
  await database.query(
    `insert into pathlock.history (rule_id, path, digest, rewritten, outcome, delivery, handled)
     select rule_id, $1, digest, rewritten, outcome, delivery, handled from json_populate_recordset(null::pathlock.history, $2)
     where ${only?.sql ?? 'true'}
     on conflict (rule_id, path) do update
     set digest = excluded.digest, rewritten = excluded.rewritten, outcome = excluded.outcome, delivery = excluded.delivery,
         handled = excluded.handled, error = null, owner = null`,
    [path, JSON.stringify(snapshots.map(afterReturn)), ...(only ? [only.value] : [])],
  );
}

export function readRows(
  database: Database,
  ruleIds: number[],
  path: string,
): Promise<(HistoryRow & { id: number })[]> {
  const text = `select rule_id as id, digest, rewritten, outcome, intent from pathlock.history where ${ROWS}`;
  return database.query({ name: 'read history rows', text }, [ruleIds, path]);
}

/** Notes that a rule's move or deletion of a file waits for other rules. */
export async function markHeld(database: Database, ruleId: number, path: string): Promise<void> {
  await database.query(`update pathlock.history set held = true where ${ROWS}`, [[ruleId], path]);
}

export async function requeueHeld(database: Database, ruleId: number): Promise<void> {
  await database.query(requeueSql('pathlock.history where rule_id = $1 and held'), [ruleId]);
}

export async function requeue(database: Database, ruleId: number, path: string): Promise<void> {
  await database.query(requeueSql(`pathlock.history where ${ROWS}`), [[ruleId], path]);
}

/** For every rule on the share but `rule` and batch rules. The database says which there are, since one may be new. */
export async function noteRewrite(
  database: Database,
  rule: { id: number; shareId: string },
  path: string,
  from: string,
  to: { digest: string; bytes: number },
): Promise<void> {
  const text = `
    update pathlock.history set digest = $4, rewritten = $5, owner = null,
      handled = case when outcome = 'succeeded' then handled || jsonb_build_object('rewritten', $6::jsonb) else handled end
    where rule_id = any(array(select id from pathlock.rules where share_id = $1 and id <> $2 and selection->>'batch' = 'false'))
      and path = $3 and $4 in (digest, rewritten)`;
  await database.query({ name: 'note rewrite', text }, [rule.shareId, rule.id, path, from, to.digest, to]);
}

export async function forgetFile(database: Database, ruleIds: number[], path: string): Promise<void> {
  await database.query(
    `update pathlock.history
     set digest = null, rewritten = null, outcome = null, error = null, failures = null, held = false,
         delivery = gen_random_uuid(), owner = null
     where ${ROWS}`,
    [ruleIds, path],
  );
}

export async function noteOwnOutput(database: Database, ruleId: number, path: string, digest: string): Promise<void> {
  await database.query(
    `insert into pathlock.history (rule_id, path, rewritten, outcome) values ($1, $2, $3, 'skipped')
     on conflict (rule_id, path) do update set rewritten = excluded.rewritten, outcome = excluded.outcome, error = null, owner = null`,
    [ruleId, path, digest],
  );
}

/** Some of the finished files whose move or deletion waits for other rules. */
export function listHeld(database: Database, ruleIds: number[]): Promise<{ ruleId: number; path: string }[]> {
  const text =
    'select rule_id as "ruleId", path from pathlock.history where rule_id = any($1::int[]) and held limit 1000';
  return database.query(text, [ruleIds]);
}
