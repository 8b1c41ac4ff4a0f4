import { randomUUID } from 'node:crypto';
import path from 'node:path';
import { isFolder, isSameFile, type LiveStat } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { allowing, GONE, isErrno, NO_HARD_LINKS, succeeds } from '../../support/errno.js';
import { copyFile } from '../fs/copy-file.js';
import type { Entry, Folder } from '../fs/folder.js';
import { NOT_EMPTY } from '../fs/open-folder.js';
import type { ShareTree } from '../fs/tree.js';
import { STAGING_FOLDER, TRANSFER } from './layout.js';
import { createInOwnFolder } from './staging.js';

const MAX_NAME_BYTES = 255;
const RECENT_NAMES = 100;

/** A file that has its new name, and still has its old one. */
export interface Move {
  name: string;
  /** Call once the new name is on disk. `remove` takes the place of the unlink. */
  removeSource: (remove?: () => Promise<void>) => Promise<void>;
}

export async function moveWithoutReplacing(from: Entry, to: Entry): Promise<string | undefined> {
  const move = await beginMove(from, to);
  if (move) await to.folder.sync(move.name);
  await move?.removeSource();
  return move?.name;
}

/**
 * Gives a file a free name of `a.csv`, `a.1.csv` and so on. It can be repeated after a crash, and run by two agents at
 * once: each finds the name that the file has been given already. Gives nothing if the file has gone.
 */
export async function beginMove(from: Entry, to: Entry): Promise<Move | undefined> {
  const source = await from.folder.statOf(from.name);
  if (!source) return undefined;
  if (isFolder(source)) return renameFolder(from, to);
  const removeSource = (remove = (): Promise<void> => from.folder.unlinkIfThere(from.name)): Promise<void> => remove();
  try {
    const name = await linkUnderFreeName(from, source, to);
    return name === undefined ? undefined : { name, removeSource };
  } catch (error) {
    if (!isErrno(error, 'EXDEV')) throw error;
  }
  const copy = `${TRANSFER}${source.exactIno}-${source.size}-${Math.floor(source.ctimeMs)}`;
  const move = await createInOwnFolder(to.folder, STAGING_FOLDER, async (staging) =>
    (await copyToVolume(from, staging, copy)) ? beginMove({ folder: staging, name: copy }, to) : undefined,
  );
  const removeCopy = async (): Promise<void> => {
    using staging = await to.folder.subfolder(STAGING_FOLDER);
    await staging?.unlinkIfThere(copy);
  };
  // The copy's staged name is what tells a second try that the file has arrived, so it goes last.
  return move && { name: move.name, removeSource: (remove) => removeSource(remove).then(removeCopy) };
}

/** A folder cannot be linked. A rename takes the place of an empty folder only, which loses nothing. */
async function renameFolder(from: Entry, to: Entry): Promise<Move | undefined> {
  for await (const name of namesToTry(to, false)) {
    if (await to.folder.statOf(name)) continue;
    try {
      await from.folder.rename(from.name, { folder: to.folder, name });
      return { name, removeSource: () => Promise.resolve() };
    } catch (error) {
      if (isErrno(error, ...GONE) && !(await from.folder.lookUp(from.name))) break;
      if (!isErrno(error, ...NOT_EMPTY, 'ENOTDIR')) throw error;
    }
  }
  return undefined;
}

/** Copies a file into the staging folder of another volume, under a name that any try at the same file would choose. */
async function copyToVolume(from: Entry, staging: Folder, name: string): Promise<boolean> {
  const partial = `${name}-${randomUUID()}`;
  if (await staging.statOf(name)) return true;
  if (!(await copyFile(from, { folder: staging, name: partial }))) return false;
  try {
    if (!(await succeeds(NO_HARD_LINKS, allowing(['EEXIST'], staging.link(partial, name)))))
      await staging.rename(partial, name);
  } finally {
    await staging.unlinkIfThere(partial);
  }
  if (await from.folder.statLatest(from.name)) return true;
  // Another agent has finished the move while we were copying.
  await staging.unlinkIfThere(name);
  return false;
}

async function linkUnderFreeName(from: Entry, source: LiveStat, to: Entry): Promise<string | undefined> {
  const { folder } = to;
  for await (const name of namesToTry(to, source.nlink > 1)) {
    const existing = await folder.statOf(name);
    if (isSameFile(source, existing)) return name;
    if (existing) continue;
    try {
      await from.folder.link(from.name, { folder, name });
      return name;
    } catch (error) {
      if (isErrno(error, 'EXDEV')) throw error;
      // The link may be there all the same: another agent's, or one that NFS made and then reported as failed.
      await folder.refresh?.();
      const found = await folder.statOf(name);
      if (isSameFile(source, found)) return name;
      if (isErrno(error, ...GONE) && !(await from.folder.statOf(from.name))) return undefined;
      if (!isErrno(error, 'EEXIST', ...NO_HARD_LINKS)) throw error;
      if (isErrno(error, 'EEXIST') || found) continue;
      // Linux does not let us link a file that we neither own nor may write, as with most uploads.
      return (await succeeds(GONE, from.folder.rename(from.name, { folder, name }))) ? name : undefined;
    }
  }
  return undefined;
}

/**
 * `a.csv`, `a.1.csv` and so on, from the end of the taken ones. With `mayHaveOne` it starts earlier, to find a name
 * that a crashed try gave the file.
 */
async function* namesToTry({ folder, name }: Entry, mayHaveOne: boolean): AsyncGenerator<string> {
  const { name: stem, ext } = path.parse(name);
  const numbered = (number: number): string => (number === 0 ? name : fittingName(stem, `.${number}${ext}`));
  const last = await lastTaken((number) => folder.statOf(numbered(number)));
  for (let number = mayHaveOne ? Math.max(last - RECENT_NAMES, 0) : last; ; number++) yield numbered(number);
}

/** A share-relative path, or a numbered one beside it, that is free or has the file with a certain inode. */
export async function freePath(tree: ShareTree, wanted: string, inode?: string): Promise<string> {
  using place = await tree.place(wanted);
  const { folder, name } = place;
  if (!folder) return wanted;
  await folder.refresh?.();
  for await (const each of namesToTry({ folder, name }, inode !== undefined))
    if ([undefined, inode].includes((await allowing(GONE, folder.lookUp(each)))?.exactIno))
      return childOf(splitPath(wanted)[0], each);
  return wanted;
}

export function fittingName(stem: string, ending: string): string {
  const characters = [...stem];
  while (characters.length > 0 && Buffer.byteLength(characters.join('') + ending) > MAX_NAME_BYTES) characters.pop();
  return characters.join('') + ending;
}

/** The end of a run of taken numbers, found by doubling and halving: one name may be delivered every minute for years. */
async function lastTaken(isTaken: (number: number) => Promise<unknown>): Promise<number> {
  if (!(await isTaken(0))) return 0;
  let [taken, free] = [0, 1];
  while (await isTaken(free)) [taken, free] = [free, free * 2];
  while (free - taken > 1) {
    const middle = (taken + free) >> 1;
    if (await isTaken(middle)) taken = middle;
    else free = middle;
  }
  return taken;
}
