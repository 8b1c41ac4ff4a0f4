import { readFileSync } from 'node:fs';
import { isFolder, isRegular, type LiveStat } from '../share/file-stat.js';
import { allowing, GONE } from '../support/errno.js';
import type { Folder } from './fs/folder.js';
import type { ShareTree } from './fs/tree.js';

// What other programs on this host see of a file. They read through its caches, with none of our precautions.

const COMPARED_BYTES = 1 << 20;
const UNREADABLE = ['ESTALE', 'EACCES', 'ELOOP', 'ENXIO', 'EINVAL', 'EBUSY'];

/** Names the cache that this host keeps of the share. A local disk has none that could be stale. */
export async function cacheId(tree: ShareTree): Promise<string | undefined> {
  using root = await tree.folder('');
  if (root!.isLocal) return undefined;
  return `${readFileSync('/proc/sys/kernel/random/boot_id').toString().trim()}:${root!.stat.dev}`;
}

/** Lets other programs see a file or a folder as the server has it. The empty name is the folder itself. */
export async function refreshEntry(folder: Folder, name: string): Promise<LiveStat | undefined> {
  if (name !== '') await folder.refreshFile?.(name);
  const stat = await folder.statOf(name);
  if (stat && isRegular(stat)) await folder.refreshForOthers?.(name);
  if (!stat || !isFolder(stat) || folder.isLocal) return stat;
  using inner = name === '' ? folder.retain() : await folder.latestSubfolder(name);
  await inner?.refresh?.();
  return stat;
}

export async function refreshPath(tree: ShareTree, relative: string): Promise<void> {
  using place = await tree.place(relative);
  if (place.folder) await allowing(GONE, refreshEntry(place.folder, place.name));
}

/** Refreshes a file, and gives whether that has changed what a plain read gets. */
export async function wasCachedStale(tree: ShareTree, relative: string): Promise<boolean> {
  using root = await tree.cached('');
  if (!root || root.isLocal) return false;
  const before = await allowing(UNREADABLE, plainRead(root, relative));
  await refreshPath(tree, relative);
  const after = before && (await allowing(UNREADABLE, plainRead(root, relative)));
  return after !== undefined && !before!.equals(after);
}

/**
 * The start of a file, which is empty if it is absent. Of a larger file, the size and the inode stand for the rest.
 * It fails, or gives nothing, where a plain read would fail, since the reader would then have known.
 */
async function plainRead(folder: Folder, relative: string): Promise<Buffer | undefined> {
  const [name = '', ...below] = relative.split('/');
  using inner = below.length > 0 ? await folder.subfolder(name) : undefined;
  if (inner) return await plainRead(inner, below.join('/'));
  await using file = below.length > 0 ? undefined : await folder.openCached(name);
  if (!file) return Buffer.alloc(0);
  const stat = await file.stat();
  if (!isRegular(stat)) return undefined;
  const rest = stat.size > COMPARED_BYTES ? `${stat.size}:${stat.exactIno}` : '';
  return Buffer.concat([await file.read(0, Math.min(stat.size + 1, COMPARED_BYTES)), Buffer.from(rest)]);
}
