import fs from 'node:fs';
import { isRegular, isSameFile, type LiveStat } from '../../share/file-stat.js';
import { GONE, ignoring, isErrno, NO_HARD_LINKS } from '../../support/errno.js';
import { copyFile } from '../fs/copy-file.js';
import { driverOf } from '../fs/drivers.js';
import { assertPresent, at, type Entry, type Folder, statAt } from '../fs/folder.js';
import {
  BASE,
  EVICTED,
  hasWriterExited,
  NEXT,
  PARTIAL,
  type StagingName,
  TOMBSTONE,
  unfinishedAttempts,
} from './layout.js';
import { listLatest, removeEntry } from './staging.js';

// On NFS and libfuse, a rename over a file that is open first renames that file to a hidden name, and does not undo that
// if the real rename fails. An evicted writer that wakes would so hide its successor's version. Therefore:
//
//   - A writer links the version that it read as its `.base` before it renames.
//   - Evicting a writer that has a `.base` leaves a tombstone, which stays until that writer has finished or exited.
//   - While a file has a tombstone, each commit also links what it publishes as its `.next`.
//   - Whoever finds a file absent while it has a tombstone puts it back from those backups.

/** Another host cannot see a writer exit. One that has not woken for this long is taken to be gone. */
const TOMBSTONE_LIFE_MS = 7 * 86_400_000;

export interface Backups {
  tombstones: string[];
  /** The best first: a published version is newer than any that was read, and an unpublished one never counts. */
  usable: string[];
  unpublished: string[];
}

/**
 * `names` are those of one file. The backups of an attempt that is still staged are left out, since it may yet use
 * them.
 */
export function backupsIn(names: StagingName[]): Backups {
  if (names.every(({ suffix }) => suffix === '')) return { tombstones: [], usable: [], unpublished: [] };
  const idsWith = (wanted: string): string[] => names.flatMap(({ id, suffix }) => (suffix === wanted ? id : []));
  const [staged, evicted] = [idsWith(''), idsWith(EVICTED)];
  const [bases, nexts] = [BASE, NEXT].map((suffix) => idsWith(suffix).filter((id) => !staged.includes(id)));
  const published = nexts!.filter((id) => !evicted.includes(id));
  return {
    tombstones: idsWith(TOMBSTONE),
    usable: [...published.map((id) => id + NEXT), ...bases!.map((id) => id + BASE)],
    unpublished: nexts!.filter((id) => evicted.includes(id)).map((id) => id + NEXT),
  };
}

/** Ask before looking for the file: a writer could hide it and exit in between. */
export function haveWritersEnded(staging: Folder, { tombstones }: Backups): boolean {
  const hasExpired = (id: string): boolean =>
    Date.now() - (statAt(staging, id + TOMBSTONE)?.mtimeMs ?? 0) > TOMBSTONE_LIFE_MS;
  return tombstones.every((id) => hasWriterExited(id) || hasExpired(id));
}

/** The least trusted go first, so that a crash in between never leaves an older version as the best one. */
export function removeBackups(staging: Folder, { usable, unpublished }: Backups): void {
  for (const name of [...unpublished, ...usable.toReversed()]) removeEntry(staging, name);
}

export function removeTombstones(staging: Folder, { tombstones }: Backups): void {
  for (const id of tombstones) removeEntry(staging, id + TOMBSTONE);
}

/** Removes those of one file's backups and tombstones that are no longer needed. It needs no lock. */
export function tidyBackups(staging: Folder, names: StagingName[]): void {
  // An attempt or an eviction that is under way may be about to add to them.
  if (unfinishedAttempts(names).length > 0) return;
  const backups = backupsIn(names);
  if (backups.tombstones.length === 0) removeBackups(staging, backups);
  else if (backups.usable.length === 0 && haveWritersEnded(staging, backups)) removeTombstones(staging, backups);
}

/** Puts back a file that a late writer may have hidden. Gives whether it has tried to. */
export function restoreHidden(target: Entry, staging: Folder, id: string, backups: Backups): boolean {
  if (backups.tombstones.length === 0) return false;
  const backup = backups.usable
    .map((name) => ({ name, stat: statAt(staging, name) }))
    .find(({ stat }) => stat && isRegular(stat));
  if (!backup) return false;
  if (wasRenamed(target.folder, backup.stat!)) {
    removeBackups(staging, backups);
    return false;
  }
  ignoring([...GONE, 'EEXIST'], () => {
    addName({ folder: staging, name: backup.name }, target, staging, id);
    driverOf(target.folder).syncFolder(target.folder, target.name);
    // A writer hides a file once. If there is only one, any later absence is a deletion on purpose.
    if (backups.tombstones.length === 1) removeTombstones(staging, backups);
  });
  return true;
}

/** Whether a file lives on in its folder under another ordinary name, as after a log rotation, and not under a hidden one. */
function wasRenamed(folder: Folder, file: LiveStat): boolean {
  const names = file.nlink > 1 ? listLatest(folder).filter((name) => isSameFile(file, statAt(folder, name))) : [];
  return names.length > 0 && !names.some((name) => /^\.(nfs|fuse_hidden)/.test(name));
}

/** Gives a file a second name for attempt `id`. A user who may not link it, or a filesystem without links, gets a copy. */
export function addName(from: Entry, to: Entry, staging: Folder, id: string): void {
  try {
    return fs.linkSync(at(from.folder, from.name), at(to.folder, to.name));
  } catch (error) {
    if (!isErrno(error, ...NO_HARD_LINKS)) throw error;
  }
  copyFile(from, { folder: staging, name: id + PARTIAL });
  // An evictor removes the partial copy, so a copy that was begun before the eviction cannot be renamed after it.
  assertStaged(staging, id);
  fs.renameSync(at(staging, id + PARTIAL), at(to.folder, to.name));
}

/** Throws ENOENT if the attempt has been evicted. */
export function assertStaged(staging: Folder, id: string): void {
  driverOf(staging).recheckName(staging, id);
  assertPresent(staging, id);
}
