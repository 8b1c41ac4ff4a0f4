import { splitPath } from '../../share/paths.js';
import { isInSnapshot } from '../../share/snapshots.js';
import { allowing, GONE, MISSING } from '../../support/errno.js';
import { now } from '../../support/time.js';
import type { Folder } from '../fs/folder.js';
import type { ShareTree } from '../fs/tree.js';
import { STAGING_FOLDER } from './layout.js';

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

/** Opens the folder in which an attempt was made, wherever in the share it has been moved since. The caller releases it. */
export async function findFolder(tree: ShareTree, search: FolderSearch): Promise<Folder | undefined> {
  const [path] = splitPath(search.relative);
  using atPath = await tree.folder(path);
  const isStillAtPath = atPath !== undefined && atPath.stat.exactIno === search.folderIno;
  return (isStillAtPath ? undefined : await searchOutwards(tree, path, search)) ?? atPath?.retain();
}

/** Looks below each ancestor in turn, the nearest first, since most folders are renamed in place. */
async function searchOutwards(
  tree: ShareTree,
  from: string,
  { id, folderIno, byInode, limitMs = SEARCH_MS }: FolderSearch,
): Promise<Folder | undefined> {
  const searched = new Set<string>();
  const end = now() + limitMs;
  const holdsAttempt = async (folder: Folder): Promise<boolean> => {
    if (byInode) return folder.stat.exactIno === folderIno;
    using staging = await folder.subfolder(STAGING_FOLDER);
    return (await staging?.list())?.some((name) => name.startsWith(id)) ?? false;
  };
  const searchBelow = async (folder: Folder): Promise<Folder | undefined> => {
    if (searched.has(folder.id) || now() > end) return undefined;
    searched.add(folder.id);
    if (await holdsAttempt(folder)) return folder.retain();
    for (const entry of await folder.mount.pooled.readEntries(folder.at())) {
      if (!entry.isDirectory() || entry.name.startsWith('.pathlock') || isInSnapshot(entry.name) || now() > end)
        continue;
      using inner = await folder.subfolder(entry.name);
      const found = inner && (await allowing([...MISSING, 'EACCES'], searchBelow(inner)));
      if (found) return found;
    }
    return undefined;
  };
  for (let path = from; ; [path] = splitPath(path)) {
    using folder = await tree.folder(path);
    if (folder?.refresh) await allowing(GONE, folder.refresh());
    const found = folder && (await allowing([...MISSING, 'EACCES'], searchBelow(folder)));
    if (found || path === '') return found;
  }
}
