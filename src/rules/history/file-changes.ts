import type { Database } from '../../db/database.js';
import { NEXT_JOB_ID_SQL, pushSql } from '../../queue/embedded.js';
import type { FileChange } from '../../watch/protocol.js';
import { queueOf, RULE_QUEUE_PREFIX } from '../registry.js';

const PAGE = 1000;

const QUEUE_FRESH = pushSql({
  id: 'job_id',
  queue: '$2',
  message: `json_build_object('path', path, 'signature', signature, 'skip', $6::boolean)`,
  bytes: 'length(path)',
  runAt: `now() + nullif(settling, 0) * interval '1 ms'`,
  from: 'fresh where job_id in (table recorded) and (signature is null or not $7) order by job_id',
});

// Of all the agents that report one signature, the first changes `seen`, and only that one queues a job.
const RECORD = {
  name: 'record changes',
  text: `
    with changes as materialized (
      select path collate "C" as path, signature, settling from unnest($3::text[], $4::text[], $5::float8[]) as given (path, signature, settling)
    ), fresh as materialized (
      select changes.*, ${NEXT_JOB_ID_SQL} as job_id from changes
        left join lateral (select seen, true as known from pathlock.history where rule_id = $1 and path = changes.path offset 0) as history on true
      where case when signature is null then known and seen is distinct from 'gone' else seen is distinct from signature end
    ), recorded as (
      insert into pathlock.history as history (rule_id, path, seen, job_id)
      select $1, path, coalesce(signature, 'gone'), job_id from fresh order by path
      on conflict (rule_id, path) do update set seen = excluded.seen, job_id = excluded.job_id where history.seen is distinct from excluded.seen
      returning job_id
    ), queued as (${QUEUE_FRESH})
    select`,
};

/** Queues a job for each file whose signature differs from the last one reported. If the rule `takesTurns`, only for those that are gone. */
export async function recordChanges(
  database: Database,
  ruleId: number,
  changes: FileChange[],
  { skip = false, takesTurns = false } = {},
): Promise<void> {
  const columns = [0, 1, 2].map((column) => changes.map((change) => change[column]));
  await database.query(RECORD, [ruleId, queueOf(ruleId), ...columns, skip, takesTurns]);
}

/** Forgets that a signature was reported, so that the next report of it queues a job. */
export async function withdrawChange(
  database: Database,
  ruleId: number,
  path: string,
  signature: string | null,
): Promise<void> {
  await database.query('update pathlock.history set seen = null where rule_id = $1 and path = $2 and seen = $3', [
    ruleId,
    path,
    signature,
  ]);
}

/** What has been reported for a rule, in the pages that a watcher takes. */
export async function* knownSignatures(database: Database, ruleId: number): AsyncGenerator<string> {
  for (let after = ''; ;) {
    const [page] = await database.query<{ entries: string | null; last: string }>(
      `select string_agg(path || '//' || coalesce(seen, '?'), '//') as entries, max(path) as last
       from (select path, seen from pathlock.history where rule_id = $1 and path > $2 order by path limit ${PAGE}) as page`,
      [ruleId, after],
    );
    if (!page?.entries) return;
    yield page.entries;
    after = page.last;
  }
}

/** SQL that queues a job for each row of `rows`, a relation with the history's rule_id, path and seen. */
export function requeueSql(rows: string): string {
  return pushSql({
    queue: `'${RULE_QUEUE_PREFIX}' || rule_id`,
    message: `json_build_object('path', path, 'signature', seen)`,
    bytes: 'length(path)',
    from: rows,
  });
}

/** A condition that holds if a signature is the last one that was reported for a path. */
export const isSeenSql = (ruleId: string, path: string, signature: string): string =>
  `exists (select from pathlock.history where rule_id = ${ruleId} and path = ${path} collate "C" and seen = ${signature})`;
