import fs from 'node:fs';
import type { FileStat } from '../../share/file-stat.js';
import { ignoring, MAY_NOT } from '../../support/errno.js';

/** Gives a new file or folder the owner and group of another, as far as this user may. Tells which of the two it has now. */
export function copyOwner(
  wanted: FileStat,
  made: FileStat,
  descriptor: number,
): { keptOwner: boolean; keptGroup: boolean } {
  const changeOwner = (uid: number, gid: number): boolean =>
    ignoring(MAY_NOT, () => (fs.fchownSync(descriptor, uid, gid), true)) ?? false;
  const keptGroup = made.gid === wanted.gid || changeOwner(-1, wanted.gid);
  const keptOwner = made.uid === wanted.uid || changeOwner(wanted.uid, -1);
  return { keptOwner, keptGroup };
}
