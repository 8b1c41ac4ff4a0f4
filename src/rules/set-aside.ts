import { hostname } from 'node:os';
import path from 'node:path';
import type { RestorePlan } from '../files/io/bring-back.js';
import type { ArchivedPaths } from '../files/io/detach.js';
import { childOf, relativeTo } from '../share/paths.js';
import type { RuleContext } from './context.js';
import type { Intent, HistorySnapshot } from './history.js';

/** What goes with a file that has been set aside. Paths are share-relative. This is a format. */
interface Companions {
  marker?: [movedTo: string, name: string] | undefined;
  note?: string | undefined;
  memories: HistorySnapshot[];
}

/** Notes where a failed file went, for `pathlock retry`. After a crash only its likely place may be known. */
export async function noteSetAside(
  { id, database, share }: RuleContext,
  origin: string,
  intent: Intent & { kind: 'take' },
  archived: ArchivedPaths,
): Promise<void> {
  const { folder, note, marker, memories = [] } = intent;
  if (note === undefined || folder === undefined) return;
  const inShare = (file: string | undefined, name: string): string =>
    (file && relativeTo(share.info.root, file)) ?? childOf(folder, name);
  const name = path.basename(origin);
  const companions: Companions = {
    marker: marker && [inShare(archived.marker, marker.name), marker.name],
    note: inShare(archived.note, `${name}.error`),
    memories,
  };
  await database.query(
    `insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host)
     values ($1, $2, $3, $4, $5, $6, $7) on conflict (attempt) do nothing`,
    [intent.id, id, origin, inShare(archived.file, name), companions, note.trimEnd(), hostname()],
  );
}

/** Returns a set-aside file to where it came from. The watcher takes it from there. */
export async function bringBack({ database, share }: RuleContext, setAsideId: number): Promise<void> {
  const [row] = await database.query<{ path: string; movedTo: string; companions: Companions }>(
    'select path, moved_to as "movedTo", companions from pathlock.set_aside where id = $1',
    [setAsideId],
  );
  if (!row) return;
  const { marker, note, memories } = row.companions;
  const plan: RestorePlan = {
    file: [row.movedTo, row.path],
    marker: marker && [marker[0], path.join(path.dirname(row.path), marker[1])],
    note,
  };
  // Rules that failed on it start afresh, under the same job id.
  const restored = memories.map((row) =>
    row.outcome === 'failed' ? { rule_id: row.rule_id, delivery: row.delivery } : row,
  );
  // Under its lock the file cannot be handled, and leave again, while it still has both names.
  const held = await share.lock([row.path, row.movedTo], {});
  try {
    await share.io.call('checkRestore', plan);
    if (await share.io.call('statLatest', childOf(share.info.root, row.movedTo))) {
      await database.query(
        `insert into pathlock.history (rule_id, path, digest, rewritten, outcome, delivery)
         select rule_id, $1, digest, rewritten, outcome, delivery from json_populate_recordset(null::pathlock.history, $2)
         on conflict (rule_id, path) do update
         set digest = excluded.digest, rewritten = excluded.rewritten, outcome = excluded.outcome, delivery = excluded.delivery, owner = null`,
        [row.path, JSON.stringify(restored)],
      );
    }
    await share.io.call('bringBack', plan);
    await database.query('delete from pathlock.set_aside where id = $1', [setAsideId]);
  } finally {
    await held.release();
  }
}
