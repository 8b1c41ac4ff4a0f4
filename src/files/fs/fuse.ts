import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { blockFor, now } from '../../support/time.js';
import type { Driver } from './driver.js';
import { at, type Folder, pathOf, statAt } from './folder.js';
import { flagsFor, openIfThere, READING } from './local.js';
import { forceLookup, isListed, syncAgain, unknown } from './unknown.js';

const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];
/** GlusterFS trusts what it knows of a name for a second. */
const NAME_CACHE_MS = 1200;
const RECHECK_MS = 50;

/** A FUSE filesystem may keep a name's absence, size or content, whatever happens to its folder. */
export const fuse: Driver = {
  ...unknown,
  recheckName: forceLookup,

  /** A listing renews only the names in it. A name that another host has moved away may still open for a while. */
  refreshFile(folder, name, refresh) {
    if (refresh()?.includes(name) !== false) return;
    const lingers = (): boolean => (forceLookup(folder, name), !!statAt(folder, name) && !isListed(folder, name));
    for (const end = now() + NAME_CACHE_MS; now() < end && lingers();) blockFor(RECHECK_MS);
  },

  /** With `kernel_cache`, which /proc/mounts does not show, the page cache outlives a version. O_DIRECT reads past it. */
  openLatest(folder, name, toWrite) {
    const direct = ignoring(['EINVAL'], () =>
      openChecked(folder, name, flagsFor(toWrite) | fs.constants.O_DIRECT, readOneByte),
    );
    // An empty file does not show whether O_DIRECT will accept the bytes that are appended to it.
    if (direct !== undefined && ignoring(GONE, () => fs.fstatSync(direct).size)) return direct;
    if (direct !== undefined) closeQuietly(direct);
    return openChecked(folder, name, flagsFor(toWrite), dropCachedPages);
  },

  statLatest(folder, name) {
    forceLookup(folder, name);
    return unknown.statLatest(folder, name);
  },

  refreshForOthers(folder, name) {
    const descriptor = ignoring([...GONE, 'EACCES'], () => openChecked(folder, name, READING, dropCachedPages));
    if (descriptor !== undefined) closeQuietly(descriptor);
  },
};

/** GlusterFS renames in one step and drops stale pages itself, but can answer a name with its previous inode. */
export const gluster: Driver = {
  ...fuse,
  renameOverOpenFile: 'atomic',
  refreshForOthers: forceLookup,
  /** Unlike that of `fuse`, it opens the file with this driver's `openLatest`, which renews its times. */
  statLatest(folder, name) {
    forceLookup(folder, name);
    return unknown.statLatest.call(this, folder, name);
  },
  syncsEachFile: true,
  syncFolder: (folder, changed) => syncAgain(folder, changed, READING),

  /** It opens, and may read, without asking its server. A sync gets there, and brings back the true times. */
  openLatest: (folder, name, toWrite) =>
    openChecked(folder, name, flagsFor(toWrite), (descriptor) => {
      ignoring(CANNOT_SYNC, () => fs.fdatasyncSync(descriptor));
      forceLookup(folder, name);
    }),

  /**
   * After a rename that raced with a listing, the server can go on listing the name with its previous inode, which a
   * client then reads for as long as it has a hard link. Linking that inode and removing the link again makes the client
   * ask for the file by name, which is answered truly. It also changes the file's ctime.
   */
  dropCachedInode(folder, name, spare) {
    try {
      fs.linkSync(at(folder, name), spare);
      fs.unlinkSync(spare);
    } catch (error) {
      // Any other failure means that the inode or the attempt is gone, which clears the cache just as well.
      if (isErrno(error, 'EPERM')) throw cannotProveLatest(pathOf({ folder, name }));
    }
    forceLookup(folder, name);
  },
};

function cannotProveLatest(path: string): PathlockError {
  const message = `cannot update ${path}: on GlusterFS, only a user who may link a file can tell that it is the latest version`;
  return new PathlockError('WRITE_FAILED', message, { hint: 'Run this as its owner, or make it writable.', path });
}

/** Fails with EINVAL on a filesystem that passes O_DIRECT on to a disk. */
function readOneByte(descriptor: number): void {
  ignoring(['EISDIR', 'ESPIPE'], () => fs.readSync(descriptor, Buffer.alloc(1), 0, 1, 0));
}

/** Node has no posix_fadvise, so dd makes that call. */
export function dropCachedPages(descriptor: number): void {
  spawnSync('dd', ['iflag=nocache', 'count=0'], { stdio: [descriptor, 'ignore', 'ignore'] });
}

function openChecked(
  folder: Folder,
  name: string,
  flags: number,
  check: (descriptor: number) => void,
): number | undefined {
  const open = (): number | undefined => {
    forceLookup(folder, name);
    const descriptor = openIfThere(folder, name, flags);
    if (descriptor === undefined) return undefined;
    try {
      check(descriptor);
      return descriptor;
    } catch (error) {
      closeQuietly(descriptor);
      throw error;
    }
  };
  // If the name led to a version that is gone, the first failure has cleared that from the cache.
  return ignoring(GONE, open) ?? open();
}
