import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { isFolder, isSameFile, type LiveStat } from '../../share/file-stat.js';
import { ignore } from '../../support/async.js';
import { GONE, ignoring, isErrno, NO_HARD_LINKS } from '../../support/errno.js';
import { copyFile } from '../fs/copy-file.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import { at, type Entry, type Folder, NOT_EMPTY, statAt, unlinkIfThere } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { TRANSFER } from './layout.js';
import { createInStaging } from './staging.js';

const MAX_NAME_BYTES = 255;
const RECENT_NAMES = 100;

/** A file that has its new name, and still has its old one. */
export interface Move {
  name: string;
  /** Call once the new name is on disk. `remove` takes the place of the unlink. */
  removeSource: (remove?: () => void) => void;
}

export function moveWithoutReplacing(phase: Phase, from: Entry, to: Entry): string | undefined {
  const move = beginMove(phase, from, to);
  if (move) driverOf(to.folder).syncFolder(to.folder, move.name);
  move?.removeSource();
  return move?.name;
}

/**
 * Gives a file a free name of `a.csv`, `a.1.csv` and so on. It can be repeated after a crash, and run by two agents at
 * once: each finds the name that the file has been given already. Gives nothing if the file has gone.
 */
export function beginMove(phase: Phase, from: Entry, to: Entry): Move | undefined {
  const source = statAt(from.folder, from.name);
  if (!source) return undefined;
  if (isFolder(source)) return renameFolder(from, to);
  const removeSource = (remove = (): void => unlinkIfThere(from.folder, from.name)): void => remove();
  try {
    const name = linkUnderFreeName(from, source, to);
    return name === undefined ? undefined : { name, removeSource };
  } catch (error) {
    if (!isErrno(error, 'EXDEV')) throw error;
  }
  const copy = copyToVolume(phase, from, source, to.folder);
  const move = copy && beginMove(phase, copy, to);
  // The copy's staged name is what tells a second try that the file has arrived, so it goes last.
  return move && { name: move.name, removeSource: (remove) => (removeSource(remove), move.removeSource()) };
}

/** A folder cannot be linked. A rename takes the place of an empty folder only, which loses nothing. */
function renameFolder(from: Entry, to: Entry): Move | undefined {
  for (const name of namesToTry(to, false)) {
    if (statAt(to.folder, name)) continue;
    try {
      fs.renameSync(at(from.folder, from.name), at(to.folder, name));
      return { name, removeSource: ignore };
    } catch (error) {
      if (isErrno(error, ...GONE) && !refreshAndStat(from.folder, from.name)) break;
      if (!isErrno(error, ...NOT_EMPTY, 'ENOTDIR')) throw error;
    }
  }
  return undefined;
}

/** Copies a file into the staging folder of another volume, under a name that any try at the same file would choose. */
function copyToVolume(phase: Phase, from: Entry, source: LiveStat, destination: Folder): Entry | undefined {
  const name = `${TRANSFER}${source.exactIno}-${source.size}-${Math.floor(source.ctimeMs)}`;
  const partial = `${name}-${randomUUID()}`;
  return createInStaging(phase, destination, (staging) => {
    if (statAt(staging, name)) return { folder: staging, name };
    if (!copyFile(from, { folder: staging, name: partial })) return undefined;
    try {
      fs.linkSync(at(staging, partial), at(staging, name));
    } catch (error) {
      if (isErrno(error, ...NO_HARD_LINKS)) fs.renameSync(at(staging, partial), at(staging, name));
      else if (!isErrno(error, 'EEXIST')) throw error;
    } finally {
      unlinkIfThere(staging, partial);
    }
    if (driverOf(from.folder).statLatest(from.folder, from.name)) return { folder: staging, name };
    // Another agent has finished the move while we were copying.
    unlinkIfThere(staging, name);
    return undefined;
  });
}

function linkUnderFreeName(from: Entry, source: LiveStat, { folder, name: wanted }: Entry): string | undefined {
  for (const name of namesToTry({ folder, name: wanted }, source.nlink > 1)) {
    const existing = statAt(folder, name);
    if (isSameFile(source, existing)) return name;
    if (existing) continue;
    try {
      fs.linkSync(at(from.folder, from.name), at(folder, name));
      return name;
    } catch (error) {
      // The link may be there all the same: another agent's, or one that NFS made and then reported as failed.
      driverOf(folder).refreshFolder(folder);
      if (isSameFile(source, statAt(folder, name))) return name;
      if (isErrno(error, ...GONE) && !statAt(from.folder, from.name)) return undefined;
      if (!isErrno(error, 'EEXIST', ...NO_HARD_LINKS)) throw error;
      if (isErrno(error, 'EEXIST') || statAt(folder, name)) continue;
      // Linux does not let us link a file that we neither own nor may write, as with most uploads.
      return ignoring(GONE, () => (fs.renameSync(at(from.folder, from.name), at(folder, name)), name));
    }
  }
  return undefined;
}

/**
 * `a.csv`, `a.1.csv` and so on, from the end of the taken ones. With `mayHaveOne` it starts earlier, to find a name
 * that a crashed try gave the file.
 */
export function* namesToTry({ folder, name }: Entry, mayHaveOne: boolean): Generator<string> {
  const { name: stem, ext } = path.parse(name);
  const numbered = (number: number): string => (number === 0 ? name : fittingName(stem, `.${number}${ext}`));
  const last = lastTaken((number) => statAt(folder, numbered(number)) !== undefined);
  for (let number = mayHaveOne ? Math.max(last - RECENT_NAMES, 0) : last; ; number++) yield numbered(number);
}

export function fittingName(stem: string, ending: string): string {
  const characters = [...stem];
  while (characters.length > 0 && Buffer.byteLength(characters.join('') + ending) > MAX_NAME_BYTES) characters.pop();
  return characters.join('') + ending;
}

/** The end of a run of taken numbers, found by doubling and halving: one name may be delivered every minute for years. */
function lastTaken(isTaken: (number: number) => boolean): number {
  if (!isTaken(0)) return 0;
  let [taken, free] = [0, 1];
  while (isTaken(free)) [taken, free] = [free, free * 2];
  while (free - taken > 1) {
    const middle = (taken + free) >> 1;
    if (isTaken(middle)) taken = middle;
    else free = middle;
  }
  return taken;
}
