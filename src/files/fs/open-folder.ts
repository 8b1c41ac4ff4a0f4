import { constants } from 'node:fs';
import { type LiveStat, toLiveStat } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import { allowing, GONE, isErrno, MISSING, READ_ONLY } from '../../support/errno.js';
import type { SharedRuns } from '../../support/shared-runs.js';
import type { Fs, FsPair } from './fs.js';
import type { MountFault } from './mounts.js';
import { OpenFile } from './open-file.js';

const { O_RDONLY, O_WRONLY, O_CREAT, O_EXCL, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK } = constants;
/** Opens a place in the tree without asking for read access or sending an open to the server. Node has no name for it. */
export const O_PATH = 0o10000000;
/** O_NONBLOCK keeps a FIFO that has taken a file's place from blocking the call. */
export const READING = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
export const CREATING = O_WRONLY | O_CREAT | O_EXCL;
/** Fails with ENOTDIR for a symlink, as for anything else that is not a folder. */
export const PLACE = O_PATH | O_DIRECTORY | O_NOFOLLOW;
export const NOT_EMPTY = ['ENOTEMPTY', 'EEXIST'];
const SMALL_FOLDER_BYTES = 16 << 10;

/** What the folders of one filesystem have in common. Unless it is known to be local, `blocking` is the pool too. */
export interface Mount extends FsPair {
  runs: SharedRuns;
  /** The attribute that has a file's ACL. */
  acl: string;
  fault: MountFault | undefined;
}

type Destination = string | { folder: OpenFolder; name: string };

/**
 * The plain calls on the names in a folder. Every step names its files relative to an open folder, so one that is renamed,
 * unmounted or swapped for a symlink cannot redirect the step. It is closed when its last user lets go of it.
 */
export class OpenFolder implements Disposable {
  readonly mount: Mount;
  readonly fs: Fs;
  /** Where it was when it was opened. */
  readonly path: string;
  /** Device and inode: equal for two descriptors of one folder. */
  readonly id: string;
  descriptor: number;
  stat: LiveStat;
  #users = 1;

  constructor(mount: Mount, descriptor: number, path: string, stat: LiveStat) {
    [this.mount, this.fs, this.descriptor, this.path, this.stat] = [mount, mount.blocking, descriptor, path, stat];
    this.id = `${stat.dev}:${stat.exactIno}`;
  }

  retain(): this {
    this.#users++;
    return this;
  }

  release(): void {
    if (--this.#users === 0) this.close();
  }

  [Symbol.dispose](): void {
    this.release();
  }

  protected close(): void {
    this.fs.close(this.descriptor).catch(ignore);
    this.descriptor = -1;
  }

  /** A path that the kernel resolves from the descriptor, as `openat` would. */
  at(name = '.'): string {
    return `/proc/self/fd/${this.descriptor}/${name}`;
  }

  /** Joins the next run of that kind of work on this folder. Its first caller may have had a stale handle of it. */
  shared<T>(kind: string, work: () => Promise<T>): Promise<T> {
    const run = this.mount.runs.join(`${kind} ${this.id}`, work);
    return run.catch((error: unknown) => (isErrno(error, 'ESTALE') ? work() : Promise.reject(error)));
  }

  /** Gives nothing unless a real folder has that name. A stat can cost a request, which a `known` one saves. */
  async subfolder(name: string, known?: LiveStat): Promise<this | undefined> {
    const descriptor = await allowing(MISSING, this.fs.open(this.at(name), PLACE));
    if (descriptor === undefined) return undefined;
    const file = new OpenFile(this.mount, descriptor);
    const stat = known ?? (await allowing(GONE, file.closeIfFails(file.stat())));
    const Same = this.constructor as new (...args: ConstructorParameters<typeof OpenFolder>) => this;
    return stat && new Same(this.mount, descriptor, childOf(this.path, name), stat);
  }

  async open(name: string, flags: number, mode?: number): Promise<OpenFile> {
    return new OpenFile(this.mount, await this.fs.open(this.at(name), flags, mode));
  }

  openIfThere(name: string, flags = READING): Promise<OpenFile | undefined> {
    return allowing(['ENOENT'], this.open(name, flags));
  }

  /** Unlike a stat, a real open of a folder makes a network client ask its server. It needs read access. */
  openItself(): Promise<OpenFile | undefined> {
    return allowing(['EACCES'], this.open('.', O_RDONLY));
  }

  /** What this host believes to be at a name. Symlinks are not followed. */
  statOf(name: string): Promise<LiveStat | undefined> {
    return this.fs.lstat(this.at(name)).then(
      (stats) => stats && toLiveStat(stats),
      (error: unknown) => (isErrno(error, ...MISSING) ? undefined : Promise.reject(error)),
    );
  }

  /** Throws ENOENT unless this host believes a name to be there. On NFS, a stat would also wait for the file's writes. */
  async assertPresent(name: string): Promise<void> {
    await (await this.open(name, O_PATH | O_NOFOLLOW)).closeQuietly();
  }

  list(): Promise<string[]> {
    return this.shared('list', () => this.readNames());
  }

  protected readNames(): Promise<string[]> {
    return (this.stat.size > SMALL_FOLDER_BYTES ? this.mount.pooled : this.fs).readdir(this.at());
  }

  async createEmpty(name: string): Promise<void> {
    await (await allowing(['EEXIST'], this.open(name, CREATING)))?.close();
  }

  link(name: string, to: Destination): Promise<void> {
    return this.fs.link(this.at(name), this.locationOf(to));
  }

  /** Like `unlink`, it may have to free a large file, and so never blocks. */
  rename(name: string, to: Destination): Promise<void> {
    return this.mount.pooled.rename(this.at(name), this.locationOf(to));
  }

  unlink(name: string): Promise<void> {
    return this.mount.pooled.unlink(this.at(name));
  }

  unlinkIfThere(name: string): Promise<void> {
    return allowing(GONE, this.unlink(name));
  }

  removeIfEmpty(name: string): Promise<void> {
    return allowing([...MISSING, ...NOT_EMPTY, ...READ_ONLY, 'EBUSY'], this.fs.rmdir(this.at(name)));
  }

  protected locationOf(to: Destination): string {
    return typeof to === 'string' ? this.at(to) : to.folder.at(to.name);
  }
}
