import fs from 'node:fs';
import path from 'node:path';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { refreshNow } from '../../share/refresh.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import { folderOf } from './names.js';
import { NO_HARD_LINKS } from './publish.js';

const MAX_NAME_BYTES = 255;

export function moveWithoutReplacing(from: string, to: string): void {
  linkUnderFreeName(from, to);
  syncFolder(folderOf(to));
  ignoring(GONE, () => fs.unlinkSync(from));
}

/** Gives a file a free name of `a.csv`, `a.1.csv`, ..., or finds the one that an earlier try or a twin has given it. */
export function linkUnderFreeName(from: string, wanted: string): string | undefined {
  const source = statIfThere(from);
  if (!source) return undefined;
  const { dir, name, ext } = path.parse(wanted);
  const numbered = (number: number): string =>
    number === 0 ? wanted : childOf(dir, fittingName(name, `.${number}${ext}`));
  // A file with one name has none here yet, so only the latest number can be a twin's doing.
  const first = source.nlink > 1 ? 0 : lastTaken((number) => statIfThere(numbered(number)) !== undefined);
  for (let number = first; ; number++) {
    const to = numbered(number);
    const existing = statIfThere(to);
    if (existing?.ino === source.ino) return to;
    if (existing) continue;
    try {
      fs.linkSync(from, to);
      return to;
    } catch (error) {
      // The link may be ours all the same: a twin's, or one that NFS made and then reported as failed.
      refreshNow(dir);
      if (statIfThere(to)?.ino === source.ino) return to;
      if (isErrno(error, ...GONE) && !statIfThere(from)) return undefined;
      if (!isErrno(error, 'EEXIST', ...NO_HARD_LINKS)) throw error;
      // Linux does not let us link a file that we neither own nor may write, as with most uploads.
      if (!isErrno(error, 'EEXIST') && !statIfThere(to)) return ignoring(GONE, () => (fs.renameSync(from, to), to));
    }
  }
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
