import { constants } from 'node:fs';
import { isRegular } from '../../share/file-stat.js';
import { foldName } from '../../share/key.js';
import { together } from '../../support/async.js';
import { allowing, isErrno, READ_ONLY, succeeds } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { now, pause } from '../../support/time.js';
import { CachingFolder } from './caching.js';
import { type Entry, flagsFor, pathOf } from './folder.js';
import { OpenFile } from './open-file.js';
import { O_PATH, READING } from './open-folder.js';

const KEPT_HANDLE_MS = 2500;
const RETRY_MS = 100;
const BUSY_TRIES = 4;
const LEASE_BREAK_TRIES = 5;
const HANDLE_EXPIRY_MS = 1200;
const SAMPLE_BYTES = 32 << 10;
/** Linux's access mode 3, which needs the right to read and write, and allows neither. */
const NEITHER = 3;
/** The client never lists these two. The first is the owner, the group and the ACL; the second is the ACL alone. */
const SECURITY_DESCRIPTOR = 'system.cifs_ntsd';
const ACL = 'system.cifs_acl';

export class CifsFolder extends CachingFolder {
  override readonly renameOverOpenFile = 'deletes';
  override readonly syncsEachFile = true;
  protected override readonly keepsListings = false;

  /** This ends a cached absence. A name that is cached as present is checked with the server when it is opened. */
  override async refreshFile(name: string): Promise<void> {
    await this.recheck(name);
  }

  /**
   * The server refuses, with EINVAL, to open a name that the client still takes for a file which it has open and which
   * has lost that name. A handle that the client is only keeping for reuse goes within a second. A file is also
   * busy for a moment while another client removes it.
   */
  override async openLatest(name: string, toWrite = false): Promise<OpenFile | undefined> {
    for (let busyTries = 0, end = now() + KEPT_HANDLE_MS; now() < end; await pause(RETRY_MS)) {
      try {
        return await this.#openPastKeptHandles(name, flagsFor(toWrite));
      } catch (error) {
        if (!isErrno(error, 'EINVAL') && !(isErrno(error, 'EBUSY') && ++busyTries < BUSY_TRIES)) throw error;
        if (!(await this.list()).some((listed) => foldName(listed) === foldName(name))) return undefined;
      }
    }
    const path = pathOf({ folder: this, name });
    throw new PathlockError('CANNOT_OPEN', `cannot open ${path}: a program on this host has an earlier version open`, {
      hint: 'Have that program close it, then try again. Until then, the CIFS client cannot reach the present one.',
      path,
    });
  }

  /** A kept handle is reused only for the flags that `cat` gives. Those would follow a symlink, so the file is pinned first. */
  override async openCached(name: string): Promise<OpenFile | undefined> {
    await using pinned = await this.openIfThere(name, O_PATH | constants.O_NOFOLLOW);
    if (!pinned || !isRegular(await pinned.stat())) return undefined;
    return new OpenFile(this.mount, await this.fs.open(`/proc/self/fd/${pinned.descriptor}`, constants.O_RDONLY));
  }

  /**
   * The client keeps our handle too, in front of any that it could hand out for an earlier version. But it does not while
   * another client has the file open. If a plain read then still gets other content, the old handle is left to expire.
   */
  override async refreshForOthers(name: string): Promise<void> {
    const isFresh = async (): Promise<boolean> => {
      const latest = await endsOf(this.openLatest(name));
      return !latest || (await endsOf(this.openCached(name)))?.equals(latest) === true;
    };
    if ((await allowing(['EACCES', 'EBUSY'], isFresh())) === false) await pause(HANDLE_EXPIRY_MS);
  }

  /** The client sends a sync only for a handle that can write. */
  override sync(changed?: string): Promise<void> {
    return this.syncAgain(changed, READING | constants.O_WRONLY);
  }

  override async copyHiddenAccess(from: string, to: string): Promise<void> {
    const { fs } = this;
    const [wanted, inherited] = await together([from, to].map((file) => fs.getAttribute(file, SECURITY_DESCRIPTOR)));
    if (wanted && inherited?.equals(wanted)) return;
    try {
      if (wanted) return await fs.setAttribute(to, SECURITY_DESCRIPTOR, wanted);
    } catch {
      // Only an administrator may give a file away. The ACL alone still says who may use it.
    }
    const acl = await fs.getAttribute(from, ACL);
    if (acl) await fs.setAttribute(to, ACL, acl);
    // If the new file shows no ACL either, the server has none.
    else if (await fs.getAttribute(to, ACL)) throw new Error('its ACL cannot be read');
  }

  override unlink(name: string): Promise<void> {
    return pastLeaseBreak(() => super.unlink(name));
  }

  override rename(name: string, to: Entry | string): Promise<void> {
    return pastLeaseBreak(
      () => super.rename(name, to),
      async () => !(await this.fs.lstat(this.locationOf(to))),
    );
  }

  /**
   * The client answers an open with a handle that it has already, whatever has become of the file, and it keeps a handle
   * for a second after its close. Which handle it takes depends on its version.
   */
  async #openPastKeptHandles(name: string, flags: number): Promise<OpenFile | undefined> {
    // Today's Linux takes any handle of the inode that has the same access mode, O_SYNC and O_DIRECT. An open for neither
    // reading nor writing always goes to the server, which refuses it if the client's lease is for a file that has lost
    // the name. A user who may not make that open lists the folder instead, which shows the client a new inode number.
    const asking = this.openIfThere(name, READING | NEITHER).then((file) => file?.closeQuietly());
    if (!(await succeeds([...READ_ONLY, 'EBUSY', 'EISDIR'], asking))) await this.refresh();
    // Earlier ones take only their latest handle for the path, so a handle that differs is made the latest. They all count
    // O_SYNC as a difference.
    await using decoy = await this.openIfThere(name, flags | constants.O_SYNC);
    // Without it, the second open could be answered with a kept handle of the file that has gone.
    return decoy && (await this.openIfThere(name, flags));
  }
}

/** The first and the last bytes of a file, by which two of its versions can nearly always be told apart. */
async function endsOf(opening: Promise<OpenFile | undefined>): Promise<Buffer | undefined> {
  await using file = await opening;
  if (!file) return undefined;
  const starts = new Set([0, Math.max((await file.stat()).size - SAMPLE_BYTES, 0)]);
  return Buffer.concat(await together([...starts].map((start) => file.read(start, SAMPLE_BYTES))));
}

/**
 * Today's CIFS client has the server take back other clients' handles before it renames or removes a file. An older Samba,
 * such as 4.17, does so and then fails the call with EIO. The handles are gone by then, so another try gets through.
 */
async function pastLeaseBreak(call: () => Promise<void>, isUndone?: () => Promise<boolean>): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return await call();
    } catch (error) {
      if (!isErrno(error, 'EIO') || tries === LEASE_BREAK_TRIES || (await isUndone?.()) === false) throw error;
    }
  }
}
