import { hostname } from 'node:os';
import path from 'node:path';
import type { Database } from '../db/database.js';
import type { RestorePlan } from '../files/commit/bring-back.js';
import type { ArchivedPaths } from '../files/commit/detach.js';
import { pushSql } from '../queue/embedded.js';
import { childOf } from '../share/paths.js';
import type { RuleContext } from './context.js';
import { restoreSnapshots } from './history/across-rules.js';
import type { HistorySnapshot, Intent } from './history/entry.js';
import { underSql } from './history/queries.js';
import { queueOf } from './registry.js';

// Failed files that a rule has moved away. This file owns the table `set_aside`.

export interface SetAside {
  path: string;
  movedTo: string;
  error: string;
  host: string;
  at: Date;
}

/** What goes with a file that has been set aside. Paths are share-relative. This is a format. */
interface Companions {
  marker?: [movedTo: string, name: string] | undefined;
  note?: string | undefined;
  memories: HistorySnapshot[];
}

/** Notes where a failed file went, for `pathlock retry`. After a crash only its likely place may be known. */
export async function noteSetAside(
  { id, database }: RuleContext,
  origin: string,
  intent: Intent & { kind: 'take' },
  archived: ArchivedPaths,
): Promise<void> {
  const { folder, note, marker, memories = [] } = intent;
  if (note === undefined || folder === undefined) return;
  const inShare = (file: string | undefined, name: string): string => file ?? childOf(folder, name);
  const name = path.basename(origin);
  const companions: Companions = {
    marker: marker && [inShare(archived.readyMarker, marker.name), marker.name],
    note: inShare(archived.note, `${name}.error`),
    memories,
  };
  await database.query(
    `insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host)
     values ($1, $2, $3, $4, $5, $6, $7) on conflict (attempt) do nothing`,
    [intent.id, id, origin, inShare(archived.file, name), companions, note.trimEnd(), hostname()],
  );
}

/** The latest file that was set aside from a path, or to one. */
export async function findSetAside(
  database: Database,
  ruleId: number,
  by: 'path' | 'moved_to',
  relative: string,
): Promise<SetAside | undefined> {
  const text = `
    select path, moved_to as "movedTo", error, host, at from pathlock.set_aside
    where rule_id = $1 and ${by} = $2 order by id desc limit 1`;
  return (await database.query<SetAside>(text, [ruleId, relative]))[0];
}

export async function countSetAside(database: Database, ruleIds: number[]): Promise<number[]> {
  const text =
    'select (select count(*)::int from pathlock.set_aside where rule_id = rule) from unnest($1::int[]) as rule';
  return (await database.query<{ count: number }>(text, [ruleIds])).map(({ count }) => count);
}

/** Queues a job that brings back each file which was set aside from or to a place below `path`. */
export async function queueBringBack(database: Database, ruleId: number, path: string): Promise<number> {
  const text = pushSql({
    queue: '$3',
    message: `json_build_object('bringBack', id)`,
    dedupKey: 'id',
    from: `pathlock.set_aside where rule_id = $1 and (${underSql('path')} or ${underSql('moved_to')}) order by set_aside.id`,
  });
  return (await database.query(text, [ruleId, path, queueOf(ruleId)])).length;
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
    readyMarker: marker && [marker[0], path.join(path.dirname(row.path), marker[1])],
    note,
  };
  // Rules that failed on it start afresh, under the same job id.
  const restored = memories.map((row) =>
    row.outcome === 'failed' ? { rule_id: row.rule_id, delivery: row.delivery } : row,
  );
  // Under its lock the file cannot be handled, and leave again, while it still has both names.
  const held = await share.lock([row.path, row.movedTo], {});
  try {
    if (await share.io.call('checkRestore', plan)) await restoreSnapshots(database, row.path, restored);
    await share.io.call('bringBack', plan);
    await database.query('delete from pathlock.set_aside where id = $1', [setAsideId]);
  } finally {
    await held.release();
  }
}
