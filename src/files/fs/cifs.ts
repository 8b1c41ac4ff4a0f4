import fs from 'node:fs';
import { getAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import { isRegular } from '../../share/file-stat.js';
import { closeQuietly, withDescriptor } from '../../support/close-quietly.js';
import { ignoring, isErrno, READ_ONLY } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { blockFor, now } from '../../support/time.js';
import type { Driver } from './driver.js';
import { type Folder, O_PATH, pathOf, statOpen } from './folder.js';
import { flagsFor, openIfThere, READING } from './local.js';
import { mountAt } from './mounts.js';
import { isListed, syncAgain, unknown } from './unknown.js';

const KEPT_HANDLE_MS = 2500;
const RETRY_MS = 100;
const BUSY_TRIES = 4;
const HANDLE_EXPIRY_MS = 1200;
const SAMPLE_BYTES = 32 << 10;
/** Linux's access mode 3, which needs the right to read and write, and allows neither. */
const NEITHER = 3;
/** The client never lists these two. The first is the owner, the group and the ACL; the second is the ACL alone. */
const SECURITY_DESCRIPTOR = 'system.cifs_ntsd';
const ACL = 'system.cifs_acl';

export const cifs: Driver = {
  ...unknown,
  renameOverOpenFile: 'deletes',

  /**
   * The server refuses, with EINVAL, to open a name that the client still takes for a file which it has open and which
   * has lost that name. A handle that the client is only keeping for reuse goes within a second. A file is also
   * busy for a moment while another client removes it.
   */
  openLatest(folder, name, toWrite) {
    for (let busyTries = 0, end = now() + KEPT_HANDLE_MS; now() < end; blockFor(RETRY_MS)) {
      try {
        return openPastKeptHandles(folder, name, flagsFor(toWrite));
      } catch (error) {
        if (!isErrno(error, 'EINVAL') && !(isErrno(error, 'EBUSY') && ++busyTries < BUSY_TRIES)) throw error;
        if (!isListed(folder, name)) return undefined;
      }
    }
    const path = pathOf({ folder, name });
    throw new PathlockError('CANNOT_OPEN', `cannot open ${path}: a program on this host has an earlier version open`, {
      hint: 'Have that program close it, then try again. Until then, the CIFS client cannot reach the present one.',
      path,
    });
  },

  /** A kept handle is reused only for the flags that `cat` gives. Those would follow a symlink, so the file is pinned first. */
  openCached(folder, name) {
    return withDescriptor(openIfThere(folder, name, O_PATH | fs.constants.O_NOFOLLOW), (pinned) =>
      isRegular(statOpen(pinned)) ? fs.openSync(`/proc/self/fd/${pinned}`, 'r') : undefined,
    );
  },

  /**
   * The client keeps our handle too, in front of any that it could hand out for an earlier version. But it does not while
   * another client has the file open. If a plain read then still gets other content, the old handle is left to expire.
   */
  refreshForOthers(folder, name) {
    const isFresh = (): boolean => {
      const latest = withDescriptor(this.openLatest(folder, name), endsOf);
      return !latest || withDescriptor(this.openCached(folder, name), endsOf)?.equals(latest) === true;
    };
    if (ignoring(['EACCES', 'EBUSY'], isFresh) === false) blockFor(HANDLE_EXPIRY_MS);
  },

  syncsEachFile: true,
  /** The client sends a sync only for a handle that can write. */
  syncFolder: (folder, changed) => syncAgain(folder, changed, READING | fs.constants.O_WRONLY),

  copyHiddenAccess(from, to) {
    const [wanted, inherited] = [from, to].map((file) => getAttributeSync(file, SECURITY_DESCRIPTOR));
    if (wanted && inherited?.equals(wanted)) return;
    try {
      if (wanted) return setAttributeSync(to, SECURITY_DESCRIPTOR, wanted);
    } catch {
      // Only an administrator may give a file away. The ACL alone still says who may use it.
    }
    const acl = getAttributeSync(from, ACL);
    if (acl) setAttributeSync(to, ACL, acl);
    // If the new file shows no ACL either, the server has none.
    else if (getAttributeSync(to, ACL)) throw new Error('its ACL cannot be read');
  },
};

/** The first and the last bytes of a file, by which two of its versions can nearly always be told apart. */
function endsOf(descriptor: number): Buffer {
  const starts = new Set([0, Math.max(statOpen(descriptor).size - SAMPLE_BYTES, 0)]);
  const ends = [...starts].map((start) => {
    const bytes = Buffer.alloc(SAMPLE_BYTES);
    return bytes.subarray(0, fs.readSync(descriptor, bytes, 0, SAMPLE_BYTES, start));
  });
  return Buffer.concat(ends);
}

/**
 * The client answers an open with a handle that it has already, whatever has become of the file, and it keeps a handle for a
 * second after its close. Which handle it takes depends on its version.
 */
function openPastKeptHandles(folder: Folder, name: string, flags: number): number | undefined {
  // Today's Linux takes any handle of the inode that has the same access mode, O_SYNC and O_DIRECT. Without the server's
  // inode numbers, a new version has the inode of the old one. An open for neither reading nor writing always goes to the
  // server, which refuses it if the client's lease is for a file that has lost the name.
  if (!mountAt(folder.path)?.options.includes('serverino')) {
    const probe = ignoring([...READ_ONLY, 'EBUSY', 'EISDIR'], () => openIfThere(folder, name, READING | NEITHER));
    if (probe !== undefined) closeQuietly(probe);
  }
  // Earlier ones take only their latest handle for the path, so a handle that differs is made the latest. They all count
  // O_SYNC as a difference.
  const decoy = openIfThere(folder, name, flags | fs.constants.O_SYNC);
  // Without it, the second open could be answered with a kept handle of the file that has gone.
  return withDescriptor(decoy, () => openIfThere(folder, name, flags));
}
