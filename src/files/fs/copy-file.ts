import { isRegular } from '../../share/file-stat.js';
import { allowing, isErrno, MAY_NOT } from '../../support/errno.js';
import { hasCode } from '../../support/errors.js';
import { copyAccess } from './access.js';
import type { Entry } from './folder.js';
import { CREATING } from './open-folder.js';

/** Copies a file to a new name, durably, where it cannot be linked. Gives whether there was a regular file to copy. */
export async function copyFile(from: Entry, to: Entry): Promise<boolean> {
  await using source = await from.folder.openLatest(from.name);
  const stat = await source?.stat();
  if (!source || !stat || !isRegular(stat)) return false;
  const { fs } = to.folder;
  await using file = await to.folder.open(to.name, CREATING, 0o600);
  try {
    await copyAccess({ ...from, stat }, { ...to, file, stat: await file.stat() }).catch((error: unknown) => {
      if (!hasCode(error, 'WRITE_FAILED') && !isErrno(error, 'EACCES')) throw error;
      // As with mv, the copy of another user's file becomes ours. Others keep only the rights that everyone had.
      const everyone = stat.mode & (stat.mode >> 3) & 0o7;
      return fs.fchmod(file.descriptor, 0o600 | (everyone << 3) | everyone);
    });
    await source.copyTo(file);
    await allowing(MAY_NOT, fs.futimes(file.descriptor, new Date(), stat.mtimeMs / 1000));
    await file.sync();
    return true;
  } catch (error) {
    await to.folder.unlinkIfThere(to.name);
    throw error;
  }
}
