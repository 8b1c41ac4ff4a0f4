import fs from 'node:fs';
import { splitPath } from '../../share/paths.js';
import { isInSnapshot } from '../../share/snapshots.js';
import { GONE, ignoring, MISSING } from '../../support/errno.js';
import { now } from '../../support/time.js';
import { driverOf } from '../fs/drivers.js';
import { at, type Folder, list, reopenFolder, withSubfolder } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { STAGING_FOLDER } from './layout.js';

/** Well below the deadline at which a share counts as hung. */
export const SEARCH_MS = 5000;

export interface FolderSearch {
  id: string;
  /** The target's share-relative path when the attempt was made. */
  relative: string;
  /** The inode that its folder had. An earlier release did not record it. */
  folderIno: string | undefined;
  /** Look for the folder's inode, and not for the attempt's files. */
  byInode?: boolean;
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
  { id, folderIno, byInode, limitMs = SEARCH_MS }: FolderSearch,
): Folder | undefined {
  const searched = new Set<string>();
  const end = now() + limitMs;
  const holdsAttempt = (folder: Folder): boolean => {
    if (byInode) return folder.stat.exactIno === folderIno;
    return withSubfolder(folder, STAGING_FOLDER, list)?.some((name) => name.startsWith(id)) ?? false;
  };
  const searchBelow = (folder: Folder): Folder | undefined => {
    if (searched.has(folder.id) || now() > end) return undefined;
    searched.add(folder.id);
    if (holdsAttempt(folder)) return reopenFolder(folder);
    for (const entry of fs.readdirSync(at(folder), { withFileTypes: true })) {
      const isWalked =
        entry.isDirectory() && !entry.name.startsWith('.pathlock') && !isInSnapshot(entry.name) && now() < end;
      const found = isWalked && withSubfolder(folder, entry.name, searchIfReadable);
      if (found) return found;
    }
    return undefined;
  };
  const searchIfReadable = (folder: Folder): Folder | undefined =>
    ignoring([...MISSING, 'EACCES'], () => searchBelow(folder));
  for (let path = from; ; [path] = splitPath(path)) {
    const folder = phase.folder(path);
    if (folder) ignoring(GONE, () => driverOf(folder).refreshFolder(folder));
    const found = folder && searchIfReadable(folder);
    if (found || path === '') return found;
  }
}
