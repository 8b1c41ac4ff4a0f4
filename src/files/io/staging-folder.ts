import fs from 'node:fs';
import { filesystemOf } from '../../share/filesystem.js';
import { statIfThere } from '../../share/locate.js';
import { refreshName, refreshNow } from '../../share/refresh.js';
import { GONE, ignoring, isErrno, MAY_NOT } from '../../support/errno.js';
import { hasCode, PathlockError } from '../../support/errors.js';
import { syncFolder } from '../../support/sync-folder.js';
import { blockFor } from '../../support/time.js';
import type { Phase } from './phases.js';
import { folderOf } from './names.js';

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW } = fs.constants;
const TRIES = 30;
const NOT_EMPTY = ['ENOTEMPTY', 'EEXIST'];

/** Runs `create` in a staging folder, making the folder as needed: whoever goes idle removes it. */
export function inStagingFolder<T>(phase: Phase, staging: string, create: () => T): T {
  for (let tries = 1; ; tries++) {
    try {
      if (tries > 1 || !phase.once(`exists ${staging}`, () => isFolder(staging))) makeStagingFolder(staging);
      return create();
    } catch (error) {
      const deniedInside = isErrno(error, 'EACCES') && statIfThere(staging)?.isDirectory();
      // CIFS shows a folder that another host is removing as a file.
      const isGoing =
        isErrno(error, ...GONE) || (hasCode(error, 'WRITE_FAILED') && filesystemOf(folderOf(staging)).cached);
      if (tries === TRIES || !(deniedInside || (isGoing && fs.existsSync(folderOf(staging))))) throw error;
      // Its maker has not opened it to other users yet, or died first. Or our view of it is out of date.
      if (deniedInside) removeIfEmpty(staging);
      if (tries > 1) refreshNow(folderOf(staging));
      refreshName(staging);
      blockFor(tries - 1);
    }
  }
}

/** What a staging folder holds, as far as we may see. Not for the fence, which needs a listing that is sure. */
export function listIfPermitted(phase: Phase, staging: string): string[] {
  return phase.once(`glance ${staging}`, () => ignoring([...GONE, 'EACCES'], () => fs.readdirSync(staging)) ?? []);
}

export function removeIfEmpty(folder: string): void {
  ignoring([...GONE, ...NOT_EMPTY, 'EACCES', 'EPERM', 'EBUSY'], () => fs.rmdirSync(folder));
}

/** Whether a folder is gone now. While it has anything in it, it stays. */
export function tryRemoveFolder(folder: string): boolean {
  return ignoring(NOT_EMPTY, () => (ignoring(GONE, () => fs.rmdirSync(folder)), true)) ?? false;
}

/** Makes a folder with its parent's owner, group and mode, so that whoever may write there may evict from it. */
export function makeFolderLikeParent(folder: string): void {
  const parent = fs.statSync(folderOf(folder));
  fs.mkdirSync(folder, parent.mode & 0o1777);
  const descriptor = fs.openSync(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  try {
    const made = fs.fstatSync(descriptor);
    if (made.gid !== parent.gid) ignoring(MAY_NOT, () => fs.fchownSync(descriptor, -1, parent.gid));
    if (made.uid !== parent.uid) ignoring(MAY_NOT, () => fs.fchownSync(descriptor, parent.uid, -1));
    if (made.mode !== parent.mode) ignoring(MAY_NOT, () => fs.fchmodSync(descriptor, parent.mode & 0o7777));
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Makes a folder of the user's, and any above it, durably. */
export function makeFolders(folder: string): void {
  if (statIfThere(folder)) return;
  makeFolders(folderOf(folder));
  ignoring(['EEXIST'], () => makeFolderLikeParent(folder));
  syncFolder(folderOf(folder));
}

function makeStagingFolder(staging: string): void {
  if (!isFolder(staging)) ignoring(['EEXIST'], () => makeFolderLikeParent(staging));
}

function isFolder(staging: string): boolean {
  const stats = statIfThere(staging);
  if (!stats || stats.isDirectory()) return stats !== undefined;
  throw new PathlockError('WRITE_FAILED', `${staging} is not a folder`, {
    hint: 'Remove it: pathlock stages files there.',
    path: staging,
  });
}
