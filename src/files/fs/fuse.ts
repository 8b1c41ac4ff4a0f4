import { constants } from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { foldName } from '../../share/key.js';
import { allowing, GONE, isErrno } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { now, pause } from '../../support/time.js';
import { CachingFolder } from './caching.js';
import { type Entry, flagsFor, pathOf } from './folder.js';
import type { OpenFile } from './open-file.js';
import { READING } from './open-folder.js';

const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];
/** GlusterFS trusts what it knows of a name for a second. */
const NAME_CACHE_MS = 1200;
const RECHECK_MS = 50;

/** A FUSE filesystem may keep a name's absence, size or content, whatever happens to its folder. */
export class FuseFolder extends CachingFolder {
  override readonly allowsQuick: boolean = true;

  /** A forced look-up renews a name that is cached as absent too. */
  override async refreshFile(name: string): Promise<void> {
    await this.recheck(name);
  }

  /** With `kernel_cache`, which /proc/mounts does not show, the page cache outlives a version. O_DIRECT reads past it. */
  override async openLatest(name: string, toWrite = false): Promise<OpenFile | undefined> {
    let hasContent = false;
    // This read fails with EINVAL on a filesystem that passes O_DIRECT on to a disk. Of an empty file it shows nothing.
    const readOneByte = async (file: OpenFile): Promise<void> =>
      void (hasContent = (await allowing(['EISDIR', 'ESPIPE'], file.read(0, 1)))?.length === 1);
    const direct = await allowing(
      ['EINVAL'],
      this.openChecked(name, flagsFor(toWrite) | constants.O_DIRECT, readOneByte),
    );
    if (hasContent) return direct;
    await direct?.closeQuietly();
    return this.openChecked(name, flagsFor(toWrite), (file) => this.fs.dropCache(file.descriptor));
  }

  override async statLatest(name: string): Promise<LiveStat | undefined> {
    await this.recheck(name);
    return this.statOf(name);
  }

  override async refreshForOthers(name: string): Promise<unknown> {
    const opening = this.openChecked(name, READING, (file) => this.fs.dropCache(file.descriptor));
    return (await allowing([...GONE, 'EACCES'], opening))?.closeQuietly();
  }

  protected async openChecked(
    name: string,
    flags: number,
    check: (file: OpenFile) => Promise<unknown>,
  ): Promise<OpenFile | undefined> {
    const open = async (): Promise<OpenFile | undefined> => {
      await this.recheck(name);
      const file = await this.openIfThere(name, flags);
      await file?.closeIfFails(check(file));
      return file;
    };
    // If the name led to a version that is gone, the first failure has cleared that from the cache.
    return (await allowing(GONE, open())) ?? open();
  }
}

/** GlusterFS renames in one step and drops stale pages itself, but can answer a name with its previous inode. */
export class GlusterFolder extends FuseFolder {
  override readonly renameOverOpenFile = 'atomic';
  override readonly allowsQuick = false;
  override readonly syncsEachFile = true;
  override readonly hasStableInodes = true;
  protected override readonly keepsListings = false;

  /**
   * The client keeps a small file's content for a second, even once a sync has brought a newer size, and only a listing
   * renews that. It renews only the names in it, so one that another host has moved away may still open for a while.
   */
  override async refreshFile(name: string): Promise<void> {
    const isUnlisted = async (): Promise<boolean> =>
      (await this.refresh())?.every((each) => foldName(each) !== foldName(name)) ?? false;
    const lingers = async (): Promise<boolean> => (await isUnlisted()) && (await super.statLatest(name)) !== undefined;
    for (const end = now() + NAME_CACHE_MS; now() < end && (await lingers());) await pause(RECHECK_MS);
  }

  override refreshForOthers(name: string): Promise<unknown> {
    return this.recheck(name);
  }

  /** It opens, and may read, without asking its server. A sync gets there, and brings back the true times. */
  override openLatest(name: string, toWrite = false): Promise<OpenFile | undefined> {
    return this.openChecked(name, flagsFor(toWrite), async (file) => {
      await allowing(CANNOT_SYNC, this.fs.fdatasync(file.descriptor));
      await this.recheck(name);
    });
  }

  override async statLatest(name: string): Promise<LiveStat | undefined> {
    await this.recheck(name);
    return CachingFolder.prototype.statLatest.call(this, name);
  }

  override sync(changed?: string): Promise<void> {
    return this.syncAgain(changed, READING);
  }

  /**
   * After a rename that raced with a listing, the server can go on listing the name with its previous inode, which a
   * client then reads for as long as it has a hard link. Linking that inode and removing the link again makes the client
   * ask for the file by name, which is answered truly. It also changes the file's ctime.
   */
  override async dropCachedInode(name: string, spare: Entry): Promise<void> {
    try {
      await this.link(name, spare);
      await spare.folder.unlink(spare.name);
    } catch (error) {
      // Any other failure means that the inode or the attempt is gone, which clears the cache just as well.
      if (isErrno(error, 'EPERM')) throw cannotProveLatest(pathOf({ folder: this, name }));
    }
    await this.recheck(name);
  }
}

function cannotProveLatest(path: string): PathlockError {
  const message = `cannot update ${path}: on GlusterFS, only a user who may link a file can tell that it is the latest version`;
  return new PathlockError('WRITE_FAILED', message, { hint: 'Run this as its owner, or make it writable.', path });
}
