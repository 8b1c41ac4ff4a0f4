import { randomUUID } from 'node:crypto';
import { isRegular, isSameFile, type LiveStat } from '../../share/file-stat.js';
import { foldName } from '../../share/key.js';
import { together } from '../../support/async.js';
import { allowing, GONE, NO_HARD_LINKS, succeeds, vanished } from '../../support/errno.js';
import { copyFile } from '../fs/copy-file.js';
import type { Entry, Folder } from '../fs/folder.js';
import {
  BASE,
  EVICTED,
  hasWriterExited,
  isAttemptAt,
  NEXT,
  PARTIAL,
  ROLLED,
  type StagingName,
  TOMBSTONE,
  unfinishedAttempts,
} from './layout.js';
import { removeEntry } from './staging.js';

// On NFS and libfuse, a rename over a file that is open first renames that file to a hidden name, and does not undo that
// if the real rename fails. An evicted writer that wakes would so hide its successor's version. Therefore:
//
//   - A writer links the version that it read as its `.base` before it renames. For a quick attempt, its evictor does.
//   - Evicting such a writer leaves a tombstone, which stays until that writer has finished or exited.
//   - While a file has a tombstone, each commit also links what it publishes as its `.next`.
//   - Whoever finds a file absent while it has a tombstone puts it back from those backups.

/** Another host cannot see a writer exit. One that has not woken for this long is taken to be gone. */
const TOMBSTONE_LIFE_MS = 7 * 86_400_000;

export interface Backups {
  tombstones: string[];
  /** The best first: a published version is newer than any that was read, and an unpublished one never counts. */
  usable: string[];
  unpublished: string[];
  /** The names that mark a base as rolled forward. */
  marks: string[];
}

/** `names` are those of one file. The backups of an attempt that is still staged are left out, since it may yet use them. */
export function backupsIn(names: StagingName[]): Backups {
  const idsWith = (wanted: string): string[] => names.flatMap(({ id, suffix }) => (suffix === wanted ? id : []));
  const [staged, evicted, tombstones] = [idsWith(''), idsWith(EVICTED), idsWith(TOMBSTONE)];
  const [bases = [], nexts = []] = [BASE, NEXT].map((suffix) => idsWith(suffix).filter((id) => !staged.includes(id)));
  // A base without a tombstone may be older: its writer has finished, and an evictor that came too late has linked it.
  // So is that of an attempt that was evicted just before another one hid the target, and was rolled forward.
  const rolled = idsWith(ROLLED);
  const rankOf = (id: string): number => (rolled.includes(id) ? 2 : Number(tombstones.includes(id)));
  bases.sort((one, other) => rankOf(other) - rankOf(one));
  return {
    tombstones,
    usable: [...nexts.filter((id) => !evicted.includes(id)).map((id) => id + NEXT), ...bases.map((id) => id + BASE)],
    unpublished: nexts.filter((id) => evicted.includes(id)).map((id) => id + NEXT),
    marks: rolled.map((id) => id + ROLLED),
  };
}

async function expiryOf(staging: Folder, id: string): Promise<number> {
  return ((await staging.statOf(id + TOMBSTONE))?.mtimeMs ?? -Infinity) + TOMBSTONE_LIFE_MS;
}

/** Ask before looking for the file: a writer could hide it and exit in between. */
export async function haveWritersEnded(staging: Folder, { tombstones }: Backups): Promise<boolean> {
  for (const id of tombstones) if (!hasWriterExited(id) && Date.now() <= (await expiryOf(staging, id))) return false;
  return true;
}

/** The least trusted go first, so that a crash in between never leaves an older version as the best one. */
export async function removeBackups(staging: Folder, { usable, unpublished, marks }: Backups): Promise<void> {
  for (const name of [...unpublished, ...usable.toReversed(), ...marks]) await removeEntry(staging, name);
}

export async function removeTombstones(staging: Folder, { tombstones }: Backups): Promise<void> {
  for (const id of tombstones) await removeEntry(staging, id + TOMBSTONE);
}

/** Removes those of one file's backups and tombstones that are no longer needed. It needs no lock. */
export async function tidyBackups(folder: Folder, staging: Folder, names: StagingName[]): Promise<void> {
  // An attempt or an eviction that is under way may be about to add to them.
  if (unfinishedAttempts(names).length > 0) return;
  const backups = backupsIn(names);
  const [id] = backups.tombstones;
  if (!(await haveWritersEnded(staging, backups))) return;
  // The backups of a file that is missing stay for its next user, who holds its lock and can put it back.
  if (id !== undefined && backups.usable.length > 0 && !(await findTarget(folder, id, undefined))) return;
  await removeBackups(staging, backups);
  await removeTombstones(staging, backups);
}

/** The regular file that an attempt is at, if it is there. `likely` may differ from its name in case, as its key does not. */
export async function findTarget(folder: Folder, id: string, likely: string | undefined): Promise<Entry | undefined> {
  const find = async (name: string): Promise<Entry | undefined> => {
    const stat = await folder.lookUp(name);
    return stat && isRegular(stat) ? { folder, name } : undefined;
  };
  const found = likely === undefined ? undefined : await find(likely);
  const listed = found ? undefined : (await folder.listLatest()).find((name) => isAttemptAt(id, name));
  return listed === undefined ? found : find(listed);
}

/** Puts back a file that a late writer may have hidden. Gives whether it has tried to. */
export async function restoreHidden(target: Entry, staging: Folder, id: string, backups: Backups): Promise<boolean> {
  if (backups.tombstones.length === 0) return false;
  const stats = await together(backups.usable.map((name) => staging.lookUp(name)));
  const best = stats.findIndex((stat) => stat && isRegular(stat));
  if (best < 0) return false;
  // Losing its name has set the file's ctime. If every tombstone had ended by then, no writer of ours has taken the name.
  const expiries = await together(backups.tombstones.map((each) => expiryOf(staging, each)));
  const wasDeleted = expiries.every((expiry) => Number.isFinite(expiry) && stats[best]!.ctimeMs > expiry);
  if (wasDeleted || (await wasRenamed(target, stats[best]!))) {
    await removeBackups(staging, backups);
    return false;
  }
  const restore = async (): Promise<void> => {
    await addName({ folder: staging, name: backups.usable[best]! }, target, staging, id);
    await target.folder.sync(target.name);
    // A writer hides a file once. If there is only one, any later absence is a deletion on purpose.
    if (backups.tombstones.length === 1) await removeTombstones(staging, backups);
  };
  await allowing([...GONE, 'EEXIST'], restore());
  return true;
}

/** Whether a file lives on in its folder under another ordinary name, as after a log rotation, and not under a hidden one. */
async function wasRenamed({ folder, name: own }: Entry, file: LiveStat): Promise<boolean> {
  const names: string[] = [];
  // An evicted attempt may just have put it back under its own name.
  for (const name of file.nlink > 1 ? await folder.listLatest() : [])
    if (foldName(name) !== foldName(own) && isSameFile(file, await folder.statOf(name))) names.push(name);
  return names.length > 0 && !names.some((name) => /^\.(nfs|fuse_hidden)/.test(name));
}

export function addBackup(from: Entry, staging: Folder, id: string, suffix: string): Promise<void> {
  return addName(from, { folder: staging, name: id + suffix }, staging, id);
}

/** Gives a file a second name for attempt `id`. A user who may not link it, or a filesystem without links, gets a copy. */
async function addName(from: Entry, to: Entry, staging: Folder, id: string): Promise<void> {
  if (await succeeds(NO_HARD_LINKS, from.folder.link(from.name, to))) return;
  const partial = `${id}${PARTIAL}-${randomUUID()}`;
  if (!(await copyFile(from, { folder: staging, name: partial }))) throw vanished(from.name);
  try {
    // An evictor removes the partial copy, so a copy that was begun before the eviction cannot be renamed after it.
    await assertStaged(staging, id);
    await staging.rename(partial, to);
  } catch (error) {
    await removeEntry(staging, partial);
    throw error;
  }
}

/** Throws ENOENT if the attempt has been evicted. */
export async function assertStaged(staging: Folder, id: string): Promise<void> {
  await staging.recheck?.(id);
  await staging.assertPresent(id);
}
