import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { isRegular } from '../../share/file-stat.js';
import { foldName } from '../../share/key.js';
import { withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno, READ_ONLY } from '../../support/errno.js';
import type { Driver } from './driver.js';
import { at, type Folder, list, statAt, statOpen, unlinkIfThere } from './folder.js';
import { local, openIfThere } from './local.js';

const SIBLING_PREFIX = '.pathlock-refresh.';

/** A filesystem that may cache anything, and so gets every precaution. The network drivers start from it. */
export const unknown: Driver = {
  ...local,
  renameOverOpenFile: 'hides',

  /** NFS needs a new sibling, CIFS and GlusterFS need a listing, and NFS with one-second timestamps needs both. */
  refreshFolder(folder) {
    const sibling = createSibling(folder);
    const listing = ignoring(['EACCES'], () => list(folder));
    // Another process's sibling has done its work by the time it can be listed, so those of killed processes go too.
    const siblings = new Set(listing?.filter((name) => name.startsWith(SIBLING_PREFIX)));
    if (sibling !== undefined) siblings.add(sibling);
    for (const name of siblings) removeSibling(folder, name);
    return listing;
  },

  forgetAbsences(folder) {
    this.refreshFolder(folder);
  },

  refreshFile: (_, __, refresh) => void refresh(),

  /** An open asks the server, and a stat may not. */
  statLatest(folder, name) {
    const cached = statAt(folder, name);
    if (cached && !isRegular(cached)) return cached;
    const opened = ignoring(GONE, () => this.openLatest(folder, name));
    return withDescriptor(opened, (descriptor) => ignoring(GONE, () => statOpen(descriptor)));
  },
};

/** Creating a name outdates what this host has cached of the folder. Gives nothing to a user who may only read. */
function createSibling(folder: Folder): string | undefined {
  const name = SIBLING_PREFIX + randomUUID();
  const descriptor = ignoring([...READ_ONLY, 'ENOSPC', 'EDQUOT'], () => fs.openSync(at(folder, name), 'wx'));
  if (descriptor === undefined) return undefined;
  ignoring(GONE, () => fs.closeSync(descriptor));
  return name;
}

function removeSibling(folder: Folder, name: string): void {
  ignoring([...READ_ONLY, 'EBUSY', 'EISDIR'], () => unlinkIfThere(folder, name));
}

/** The owner that the server gives our files, which is not our own uid where root is squashed. */
export function uidOnServer(folder: Folder): number | undefined {
  const name = createSibling(folder);
  if (name === undefined) return undefined;
  const uid = statAt(folder, name)?.uid;
  removeSibling(folder, name);
  return uid;
}

/**
 * Linux asks the server about a name before it creates it, whatever it has cached. Linking a folder to the name is a
 * creation that can never succeed, and that needs no permission. Gives false if the server has not answered.
 */
export function forceLookup(folder: Folder, name: string): boolean {
  try {
    fs.linkSync(at(folder), at(folder, name));
  } catch (error) {
    return !isErrno(error, 'EIO', 'ETIMEDOUT');
  }
  return true;
}

export function isListed(folder: Folder, name: string): boolean {
  const folded = foldName(name);
  return list(folder).some((listed) => foldName(listed) === folded);
}

/** For a server that never hears of a folder's sync. Syncing a file after its rename makes it commit the rename too. */
export function syncAgain(folder: Folder, name: string | undefined, flags: number): void {
  if (name === undefined) return;
  // Another writer may have replaced or moved the file by now, and then it has synced the folder itself.
  const opened = ignoring([...GONE, 'EACCES', 'EBUSY', 'EINVAL'], () => openIfThere(folder, name, flags));
  withDescriptor(opened, (descriptor) => ignoring(GONE, () => fs.fsyncSync(descriptor)));
}
