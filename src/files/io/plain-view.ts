import fs from 'node:fs';
import { isFolder, isRegular, type LiveStat } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring } from '../../support/errno.js';
import { readAt } from '../fs/content-io.js';
import type { SharedRefresh } from '../fs/driver.js';
import { driverOf } from '../fs/drivers.js';
import { type Folder, statAt, statOpen, withSubfolder } from '../fs/folder.js';
import type { Phase } from './phases.js';

// What other programs on this host see of a file. They read through its caches, with none of our precautions.

const COMPARED_BYTES = 1 << 20;
const UNREADABLE = ['ESTALE', 'EACCES', 'ELOOP', 'ENXIO', 'EINVAL', 'EBUSY'];

/** Names the cache that this host keeps of the share. A local disk has none that could be stale. */
export function cacheId(phase: Phase): string | undefined {
  const { filesystem, stat } = phase.folder('')!;
  if (filesystem === 'local') return undefined;
  return `${fs.readFileSync('/proc/sys/kernel/random/boot_id').toString().trim()}:${stat.dev}`;
}

/**
 * Lets other programs see a file or a folder as the server has it. A caller that has just evicted writers must not share a
 * `refresh`: one from earlier in its batch could have come before the last of them landed.
 */
export function refreshEntry(
  phase: Phase,
  folder: Folder,
  name: string,
  refresh?: SharedRefresh,
): LiveStat | undefined {
  const driver = driverOf(folder);
  if (name !== '') driver.refreshFile(folder, name, refresh ?? (() => driver.refreshFolder(folder)));
  if (name === '' || !driver.refreshRenewsStat) driver.recheckName(folder, name);
  const stat = statAt(folder, name);
  const inner = stat && isFolder(stat) && (name === '' ? folder : phase.openLatestSubfolder(folder, name));
  if (inner) driverOf(inner).refreshFolder(inner);
  else if (stat && isRegular(stat)) driver.refreshForOthers(folder, name);
  return stat;
}

export function refreshPath(phase: Phase, relative: string): void {
  const [folderPath, name] = splitPath(relative);
  const folder = phase.folder(folderPath);
  if (folder) ignoring(GONE, () => refreshEntry(phase, folder, name, () => phase.refresh(folder)));
}

/** Refreshes a file, and gives whether that has changed what a plain read gets. */
export function wasCachedStale(phase: Phase, relative: string): boolean {
  const root = phase.folder('')!;
  if (root.filesystem === 'local') return false;
  const before = plainRead(root, relative);
  refreshPath(phase, relative);
  const after = before && plainRead(root, relative);
  return after !== undefined && !before!.equals(after);
}

/**
 * The start of a file, which is empty if it is absent. Of a larger file, the size and the inode stand for the rest.
 * It gives nothing where a plain read would fail, since the reader would then have known.
 */
function plainRead(folder: Folder, relative: string): Buffer | undefined {
  const [name = '', ...below] = relative.split('/');
  return ignoring(UNREADABLE, () => {
    if (below.length > 0)
      return (withSubfolder(folder, name, (inner) => [plainRead(inner, below.join('/'))]) ?? [Buffer.alloc(0)])[0];
    const opened = driverOf(folder).openCached(folder, name);
    if (opened === undefined) return Buffer.alloc(0);
    return withDescriptor(opened, (descriptor) => {
      const stat = statOpen(descriptor);
      if (!isRegular(stat)) return undefined;
      const rest = stat.size > COMPARED_BYTES ? `${stat.size}:${stat.exactIno}` : '';
      return Buffer.concat([readAt(descriptor, 0, Math.min(stat.size + 1, COMPARED_BYTES)), Buffer.from(rest)]);
    });
  });
}
