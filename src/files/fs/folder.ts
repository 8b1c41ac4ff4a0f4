import fs from 'node:fs';
import { type LiveStat, toLiveStat } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { closeQuietly, withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno, MISSING, READ_ONLY } from '../../support/errno.js';

const { O_DIRECTORY, O_NOFOLLOW } = fs.constants;
/** Opens a place in the tree without asking for read access or sending an open to the server. Node has no name for it. */
export const O_PATH = 0o10000000;
const LEASE_BREAK_TRIES = 5;

export const NOT_EMPTY = ['ENOTEMPTY', 'EEXIST'];

export type Filesystem = 'local' | 'nfs' | 'cifs' | 'fuse' | 'gluster' | 'unknown';

/**
 * An open folder. Every step names its files relative to one of these, so a folder that is renamed, unmounted or
 * swapped for a symlink cannot redirect the step. It is plain data, and can pass between threads.
 */
export interface Folder {
  descriptor: number;
  /** Where it was when it was opened. For messages only. */
  path: string;
  /** Device and inode: equal for two descriptors of one folder. */
  id: string;
  stat: LiveStat;
  filesystem: Filesystem;
}

/** A name in an open folder. */
export interface Entry {
  folder: Folder;
  name: string;
}

/** A path that the kernel resolves from the descriptor, as `openat` would. */
export function at({ descriptor }: Pick<Folder, 'descriptor'>, name = '.'): string {
  return `/proc/self/fd/${descriptor}/${name}`;
}

/** Puts real paths into a system error's message. Call it while the folders are still open. */
export function withRealPaths(error: unknown): unknown {
  const real = (link: string): string => ignoring(GONE, () => fs.readlinkSync(link)) ?? link;
  if (error instanceof Error) error.message = error.message.replace(/\/proc\/self\/fd\/\d+/g, real);
  return error;
}

export function pathOf({ folder, name }: Entry): string {
  return childOf(folder.path, name);
}

/** Throws ENOTDIR for a symlink, as for anything else that is not a folder. */
export function openPlace(location: string): number {
  return fs.openSync(location, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

export function openFolder(location: string, path: string, filesystem: Filesystem): Folder {
  const descriptor = openPlace(location);
  try {
    const stat = statOpen(descriptor);
    return { descriptor, path, id: `${stat.dev}:${stat.exactIno}`, stat, filesystem };
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
}

/** Gives nothing unless a real folder has that name. */
export function openSubfolder(parent: Folder, name: string, { isExpected = false } = {}): Folder | undefined {
  const location = at(parent, name);
  // A failed open costs Node far more than a failed stat.
  const open = (): Folder | undefined =>
    isExpected || fs.lstatSync(location, { throwIfNoEntry: false })
      ? openFolder(location, childOf(parent.path, name), parent.filesystem)
      : undefined;
  return ignoring(MISSING, open);
}

/** Lends `use` a subfolder. Gives nothing unless a real folder has that name. */
export function withSubfolder<T>(parent: Folder, name: string, use: (folder: Folder) => T): T | undefined {
  const folder = openSubfolder(parent, name);
  return folder && withDescriptor(folder.descriptor, () => use(folder));
}

/** A second descriptor of a folder, for a caller that keeps it beyond the current batch. */
export function reopenFolder(folder: Folder): Folder {
  return { ...folder, descriptor: fs.openSync(at(folder), O_PATH | O_DIRECTORY) };
}

export function statOpen(descriptor: number): LiveStat {
  return toLiveStat(fs.fstatSync(descriptor, { bigint: true }));
}

/** What this host believes to be at a name. Symlinks are not followed. */
export function statAt(folder: Folder, name: string): LiveStat | undefined {
  const stats = ignoring(MISSING, () => fs.lstatSync(at(folder, name), { bigint: true, throwIfNoEntry: false }));
  return stats && toLiveStat(stats);
}

/** Throws ENOENT unless this host believes a name to be there. On NFS, a stat would also wait for the file's writes. */
export function assertPresent(folder: Folder, name: string): void {
  closeQuietly(fs.openSync(at(folder, name), O_PATH | O_NOFOLLOW));
}

/** Lends `use` a real open of a folder, which unlike a stat makes a network client ask its server. It needs read access. */
export function withOpenFolder<T>(folder: Folder, use: (descriptor: number) => T): T | undefined {
  const descriptor = ignoring(['EACCES'], () => fs.openSync(at(folder), 'r'));
  return withDescriptor(descriptor, use);
}

export function statFolderLatest(folder: Folder): LiveStat {
  return withOpenFolder(folder, statOpen) ?? statOpen(folder.descriptor);
}

export function list(folder: Folder): string[] {
  return fs.readdirSync(at(folder));
}

export function createEmpty(folder: Folder, name: string): void {
  ignoring(['EEXIST'], () => fs.closeSync(fs.openSync(at(folder, name), 'wx')));
}

export function unlinkIfThere(folder: Folder, name: string): void {
  ignoring(GONE, () => pastLeaseBreak(folder, () => fs.unlinkSync(at(folder, name))));
}

/** Renames a file that other hosts may have open, to a name that is free. */
export function renameEntry(from: Entry, to: Entry): void {
  const rename = (): void => fs.renameSync(at(from.folder, from.name), at(to.folder, to.name));
  pastLeaseBreak(from.folder, rename, () => statAt(to.folder, to.name) === undefined);
}

/**
 * Today's CIFS client has the server take back other clients' handles before it renames or removes a file. An older Samba,
 * such as 4.17, does so and then fails the call with EIO. The handles are gone by then, so another try gets through.
 */
function pastLeaseBreak(folder: Folder, call: () => void, isUndone = (): boolean => true): void {
  for (let tries = 1; ; tries++) {
    try {
      return call();
    } catch (error) {
      if (folder.filesystem !== 'cifs' || !isErrno(error, 'EIO') || tries === LEASE_BREAK_TRIES || !isUndone())
        throw error;
    }
  }
}

export function removeIfEmpty(parent: Folder, name: string): void {
  ignoring([...MISSING, ...NOT_EMPTY, ...READ_ONLY, 'EBUSY'], () => fs.rmdirSync(at(parent, name)));
}
