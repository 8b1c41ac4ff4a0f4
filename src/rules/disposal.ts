import { hostname } from 'node:os';
import path from 'node:path';
import type { Disposal } from '../config/config.js';
import type { Placeholders } from '../config/placeholders.js';
import { newAttemptId } from '../files/commit.js';
import type { Delivered, Taking } from '../files/io/take.js';
import { keyOf } from '../share/key.js';
import { childOf, relativeTo } from '../share/paths.js';
import type { RuleContext } from './context.js';
import type { Entry, Intent } from './history.js';
import type { Version } from './version.js';

type TakeIntent = Intent & { kind: 'take' };

/** Where a set-aside file's marker and note went, share-relative. */
interface Companions {
  marker?: [movedTo: string, name: string] | undefined;
  note?: string | undefined;
}

// A disposal goes: intend, take the file into a folder of our own, forget its version, deliver it, drop the row.
// Whoever finds the intent after a crash looks in that folder and carries on from there.

/** Makes the attempt's folder. The caller records the intent, and then calls `dispose`. */
export async function intendDisposal(
  context: RuleContext,
  entry: Entry,
  version: Version,
  disposal: Disposal,
  values: Placeholders,
  error: string | null,
): Promise<TakeIntent> {
  const { mount, rule } = context;
  const id = newAttemptId(keyOf(mount.share.id, entry.path));
  const markerName = rule.selector.markerFor(path.basename(entry.path));
  mount.sweeper.usedFor(version.path);
  await mount.disk.call('makeTakingFolder', { id, target: version.path });
  return {
    kind: 'take',
    id,
    facts: version.content.facts,
    signature: version.signature,
    marker: version.marker && { name: markerName!, facts: version.marker },
    folder: disposal.kind === 'move' ? path.join(rule.place(disposal.folder, values), values.reldir ?? '') : undefined,
    note: error === null ? undefined : `${error}\n`,
  };
}

/** Carries out an intent of our own, or with `resume` ends someone else's. Resolves to whether the file was taken. */
export async function dispose(
  context: RuleContext,
  entry: Entry,
  intent: TakeIntent,
  { resume = false } = {},
): Promise<boolean> {
  const { mount, siblings, report } = context;
  const taking: Taking = { ...intent, target: childOf(mount.share.root, entry.path) };
  try {
    if (!(await mount.disk.call(resume ? 'settleTaking' : 'take', taking))) {
      // With its version forgotten already, it was taken, and its delivery was all but complete.
      if (entry.memory.digest === null)
        await finishDelivery(context, entry, intent, await mount.disk.call('deliver', { taking, to: intent }));
      await entry.save({ intent: null });
      return false;
    }
    await Promise.all([entry.forget(intent), siblings.announceRemoval(entry.path)]);
    const delivered = await mount.disk.call('deliver', { taking, to: intent });
    await finishDelivery(context, entry, intent, delivered);
    const movedTo = (delivered.file && relativeTo(mount.share.root, delivered.file)) ?? intent.folder ?? null;
    await (resume
      ? entry.save({ intent: null })
      : entry.remove(intent.signature, intent.note === undefined ? { movedTo } : undefined));
    if (delivered.file !== undefined) report({ kind: 'moved', path: taking.target, to: delivered.file });
    return true;
  } finally {
    mount.sweeper.usedFor(taking.target);
  }
}

/** Notes where a failed file went, for `pathlock retry`. */
async function finishDelivery(
  { id, database, mount }: RuleContext,
  entry: Entry,
  intent: TakeIntent,
  delivered: Delivered,
): Promise<void> {
  if (intent.note === undefined || intent.folder === undefined) return;
  const inShare = (file: string | undefined, name: string): string =>
    (file && relativeTo(mount.share.root, file)) ?? childOf(intent.folder!, name);
  const name = path.basename(entry.path);
  const companions: Companions = {
    marker: intent.marker && [inShare(delivered.marker, intent.marker.name), intent.marker.name],
    note: inShare(delivered.note, `${name}.error`),
  };
  await database.query(
    `insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host)
     values ($1, $2, $3, $4, $5, $6, $7) on conflict (attempt) do nothing`,
    [intent.id, id, entry.path, inShare(delivered.file, name), companions, intent.note.trimEnd(), hostname()],
  );
}

/** Returns a set-aside file to where it came from. The watcher takes it from there. */
export async function bringBack({ database, mount }: RuleContext, setAsideId: number): Promise<void> {
  const [row] = await database.query<{ path: string; movedTo: string; companions: Companions }>(
    'select path, moved_to as "movedTo", companions from pathlock.set_aside where id = $1',
    [setAsideId],
  );
  if (!row) return;
  const { marker, note } = row.companions;
  const moves: [string, string][] = [[row.movedTo, row.path]];
  if (marker) moves.push([marker[0], path.join(path.dirname(row.path), marker[1])]);
  // Under its lock the file cannot be handled, and leave again, while it still has both names.
  const hold = await mount.lock([row.path, row.movedTo], {});
  try {
    await mount.disk.call('bringBack', { moves, note });
    await database.query('delete from pathlock.set_aside where id = $1', [setAsideId]);
  } finally {
    await hold.release();
  }
}
