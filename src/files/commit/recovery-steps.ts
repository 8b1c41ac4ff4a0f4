import fs from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, MISSING } from '../../support/errno.js';
import { now } from '../../support/time.js';
import { driverOf } from '../fs/drivers.js';
import { at, type Entry, type Folder, list, openSubfolder, reopenFolder } from '../fs/folder.js';
import type { Phase, Place } from '../io/phases.js';
import { backupsIn, tidyBackups } from './backups.js';
import { erase, evict, type Verdict } from './evict.js';
import { type FileId, namesOf, STAGING_FOLDER, TOMBSTONE } from './layout.js';
import { latestStaging, openStaging, removeEntry } from './staging.js';

// The calls that `Recovery` makes on an I/O thread.

/** One try at replacing or removing a file. */
export interface Attempt {
  id: string;
  place: Place;
  /** The target's name, where it is known. */
  name?: string | undefined;
}

/** Well below the deadline at which a share counts as hung. */
const SEARCH_MS = 5000;

export function evictAttempt(phase: Phase, { id, place, name }: Attempt): Verdict {
  const folder = phase.resolve(place);
  const staging = folder && latestStaging(phase, folder)?.staging;
  return (staging && ignoring(GONE, () => evict(phase, folder, staging, id, name))) ?? 'gone';
}

export function eraseAttempt(phase: Phase, { id, place }: Attempt): void {
  const folder = phase.resolve(place);
  const staging = folder && openStaging(phase, folder);
  if (staging) ignoring(GONE, () => erase(staging, id));
}

/** What the server has at a name now. */
export function statLatest(phase: Phase, { place, name }: { place: Place; name: string }): LiveStat | undefined {
  const folder = phase.resolve(place);
  if (!folder) return undefined;
  const driver = driverOf(folder);
  return ignoring(GONE, () => {
    driver.refreshFile(folder, name, () => driver.refreshFolder(folder));
    return driver.statLatest(folder, name);
  });
}

/**
 * For a writer whose rename is over, and has failed. Gives false if that has hidden the target, which then has to be put
 * back first. Otherwise its tombstone has no more use.
 */
export function dropOwnTombstone(phase: Phase, own: Entry & FileId & { id: string }): boolean {
  const found = latestStaging(phase, own.folder);
  if (!found) return true;
  const names = namesOf(found.listing, own);
  const tombstone = own.id + TOMBSTONE;
  const { tombstones, usable } = backupsIn(names);
  const mayBeHidden = tombstones.includes(own.id) && (usable.length > 0 || names.some(({ suffix }) => suffix === ''));
  if (mayBeHidden && !statLatest(phase, { place: own.folder, name: own.name })) return false;
  removeEntry(found.staging, tombstone);
  tidyBackups(
    found.staging,
    names.filter(({ name }) => name !== tombstone),
  );
  return true;
}

export interface FolderSearch {
  id: string;
  /** The target's share-relative path when the attempt was made. */
  relative: string;
  /** The inode that its folder had. An earlier release did not record it. */
  folderIno: string | undefined;
  /** It is a retired file that is looked for, and not a staged one. */
  isRetired?: boolean;
  limitMs?: number;
}

/** Opens the folder in which an attempt was made, wherever in the share it has been moved since. The caller closes it. */
export function findFolder(phase: Phase, search: FolderSearch): Folder | undefined {
  const [path] = splitPath(search.relative);
  const atPath = phase.folder(path);
  const isStillAtPath = atPath !== undefined && atPath.stat.exactIno === search.folderIno;
  return (isStillAtPath ? undefined : searchOutwards(phase, path, search)) ?? (atPath && reopenFolder(atPath));
}

/** Looks below each ancestor in turn, the nearest first, since most folders are renamed in place. */
function searchOutwards(
  phase: Phase,
  from: string,
  { id, folderIno, isRetired, limitMs = SEARCH_MS }: FolderSearch,
): Folder | undefined {
  const searched = new Set<string>();
  const end = now() + limitMs;
  const holdsAttempt = (folder: Folder): boolean => {
    if (isRetired) return folder.stat.exactIno === folderIno;
    const staging = openSubfolder(folder, STAGING_FOLDER);
    try {
      return staging !== undefined && list(staging).some((name) => name.startsWith(id));
    } finally {
      if (staging) closeQuietly(staging.descriptor);
    }
  };
  const searchBelow = (folder: Folder): Folder | undefined => {
    if (searched.has(folder.id) || now() > end) return undefined;
    searched.add(folder.id);
    if (holdsAttempt(folder)) return reopenFolder(folder);
    for (const entry of fs.readdirSync(at(folder), { withFileTypes: true })) {
      const isWalked = entry.isDirectory() && !entry.name.startsWith('.pathlock') && now() < end;
      const child = isWalked ? openSubfolder(folder, entry.name) : undefined;
      if (!child) continue;
      try {
        const found = ignoring([...MISSING, 'EACCES'], () => searchBelow(child));
        if (found) return found;
      } finally {
        closeQuietly(child.descriptor);
      }
    }
    return undefined;
  };
  for (let path = from; ; [path] = splitPath(path)) {
    const folder = phase.folder(path);
    if (folder) ignoring(GONE, () => driverOf(folder).refreshFolder(folder));
    const found = folder && ignoring([...MISSING, 'EACCES'], () => searchBelow(folder));
    if (found || path === '') return found;
  }
}
