import { hostname } from 'node:os';
import path from 'node:path';
import type { Homecoming } from '../files/io/bring-back.js';
import type { Delivered } from '../files/io/take.js';
import { childOf, relativeTo } from '../share/paths.js';
import type { RuleContext } from './context.js';
import type { Intent, Recollection } from './history.js';

/** What goes with a file that has been set aside. Paths are share-relative. This is a format. */
interface Companions {
  marker?: [movedTo: string, name: string] | undefined;
  note?: string | undefined;
  memories: Recollection[];
}

/** Notes where a failed file went, for `pathlock retry`. After a crash only its likely place may be known. */
export async function noteSetAside(
  { id, database, mount }: RuleContext,
  origin: string,
  intent: Intent & { kind: 'take' },
  delivered: Delivered,
): Promise<void> {
  const { folder, note, marker, memories = [] } = intent;
  if (note === undefined || folder === undefined) return;
  const inShare = (file: string | undefined, name: string): string =>
    (file && relativeTo(mount.share.root, file)) ?? childOf(folder, name);
  const name = path.basename(origin);
  const companions: Companions = {
    marker: marker && [inShare(delivered.marker, marker.name), marker.name],
    note: inShare(delivered.note, `${name}.error`),
    memories,
  };
  await database.query(
    `insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host)
     values ($1, $2, $3, $4, $5, $6, $7) on conflict (attempt) do nothing`,
    [intent.id, id, origin, inShare(delivered.file, name), companions, note.trimEnd(), hostname()],
  );
}

/** Returns a set-aside file to where it came from. The watcher takes it from there. */
export async function bringBack({ database, mount }: RuleContext, setAsideId: number): Promise<void> {
  const [row] = await database.query<{ path: string; movedTo: string; companions: Companions }>(
    'select path, moved_to as "movedTo", companions from pathlock.set_aside where id = $1',
    [setAsideId],
  );
  if (!row) return;
  const { marker, note, memories } = row.companions;
  const homecoming: Homecoming = {
    file: [row.movedTo, row.path],
    marker: marker && [marker[0], path.join(path.dirname(row.path), marker[1])],
    note,
  };
  // Rules that failed on it start afresh, under the same job id.
  const restored = memories.map((memory) =>
    memory.outcome === 'failed' ? { rule_id: memory.rule_id, delivery: memory.delivery } : memory,
  );
  // Under its lock the file cannot be handled, and leave again, while it still has both names.
  const hold = await mount.lock([row.path, row.movedTo], {});
  try {
    await mount.disk.call('checkHomecoming', homecoming);
    if (await mount.disk.call('freshFacts', childOf(mount.share.root, row.movedTo))) {
      await database.query(
        `insert into pathlock.history (rule_id, path, digest, rewritten, outcome, delivery)
         select rule_id, $1, digest, rewritten, outcome, delivery from json_populate_recordset(null::pathlock.history, $2)
         on conflict (rule_id, path) do update
         set digest = excluded.digest, rewritten = excluded.rewritten, outcome = excluded.outcome, delivery = excluded.delivery, owner = null`,
        [row.path, JSON.stringify(restored)],
      );
    }
    await mount.disk.call('bringBack', homecoming);
    await database.query('delete from pathlock.set_aside where id = $1', [setAsideId]);
  } finally {
    await hold.release();
  }
}
