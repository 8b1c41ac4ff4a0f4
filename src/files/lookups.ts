import { constants, type Dirent } from 'node:fs';
import { constants as os } from 'node:os';
import type { LiveStat } from '../share/file-stat.js';
import { splitPath } from '../share/paths.js';
import { together } from '../support/async.js';
import { allowing, GONE } from '../support/errno.js';
import type { Entry, Folder } from './fs/folder.js';
import type { ShareTree } from './fs/tree.js';

// Questions about share-relative paths, which change nothing.

/** What the server has at a path. */
export async function findLatest(
  tree: ShareTree,
  path: string,
): Promise<(Entry & Disposable & { stat: LiveStat }) | undefined> {
  const [place, name] = splitPath(path);
  using folder = await tree.folder(place);
  const stat = folder && (await allowing(GONE, folder.lookUp(name)));
  return stat && { folder: folder.retain(), name, stat, [Symbol.dispose]: () => folder.release() };
}

export async function statAtPath(tree: ShareTree, path: string): Promise<LiveStat | undefined> {
  using found = await findLatest(tree, path);
  return found?.stat;
}

/** Only an absence is checked with the server, so that asking about many files is cheap. */
export async function isAbsent(tree: ShareTree, path: string): Promise<boolean> {
  using place = await tree.place(path);
  return !((await place.folder?.statOf(place.name)) ?? (await statAtPath(tree, path)));
}

/** The share's root, each folder on the way to a path, and the file itself. */
export function statAlong(tree: ShareTree, path: string): Promise<(LiveStat | undefined)[]> {
  const names = path.split('/');
  const folders = names.map(async (_, depth) => {
    using folder = await tree.folder(names.slice(0, depth).join('/'));
    return folder && (await statItself(folder));
  });
  return together([...folders, statAtPath(tree, path)]);
}

export async function statItself(folder: Folder): Promise<LiveStat | undefined> {
  await using itself = await folder.openItself();
  return await (itself?.stat() ?? folder.statOf('.'));
}

/** Gives nothing unless a real folder is at that path. */
export async function listEntries(tree: ShareTree, path: string): Promise<Dirent[] | undefined> {
  using folder = await tree.folder(path);
  return await folder?.mount.pooled.readEntries(folder.at());
}

/** Throws EROFS or ENOSPC, as a write in the folder would, without writing. */
export async function assertRoom(tree: ShareTree, path: string): Promise<void> {
  using folder = await tree.folder(path);
  if (!folder) return;
  await allowing(['EACCES', 'EPERM'], folder.fs.access(folder.at(), constants.W_OK));
  const { blocks, bavail, files, ffree } = await folder.fs.statfs(folder.at());
  // A filesystem that keeps no count gives zeros for both.
  if ((blocks > 0 && bavail === 0n) || (files > 0 && ffree === 0n))
    throw Object.assign(new Error(`${folder.path} is full`), { errno: -os.errno.ENOSPC, code: 'ENOSPC' });
}
