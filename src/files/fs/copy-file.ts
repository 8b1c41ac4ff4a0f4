import fs from 'node:fs';
import { closeQuietly } from '../../support/close-quietly.js';
import { ignoring, isErrno, MAY_NOT } from '../../support/errno.js';
import { hasCode } from '../../support/errors.js';
import { copyAccess } from './access.js';
import { closeContent, copyRange, openContent, writeAll } from './content-io.js';
import { at, type Entry, statOpen, unlinkIfThere } from './folder.js';

/** Copies a file to a new name, durably, where it cannot be linked. Gives whether there was a file to copy. */
export function copyFile(from: Entry, to: Entry): boolean {
  const content = openContent(from);
  if (!content) return false;
  let descriptor: number | undefined;
  try {
    descriptor = fs.openSync(at(to.folder, to.name), 'wx', 0o600);
    try {
      copyAccess({ ...from, stat: content.stat }, { ...to, descriptor, stat: statOpen(descriptor) });
    } catch (error) {
      if (!hasCode(error, 'WRITE_FAILED') && !isErrno(error, 'EACCES')) throw error;
      // As with mv, the copy of another user's file becomes ours. Others keep only the rights that everyone had.
      const everyone = content.stat.mode & (content.stat.mode >> 3) & 0o7;
      fs.fchmodSync(descriptor, 0o600 | (everyone << 3) | everyone);
    }
    if (content.bytes) writeAll(descriptor, content.bytes);
    else copyRange(content.descriptor!, descriptor, 0, Infinity);
    ignoring(MAY_NOT, () => fs.futimesSync(descriptor!, new Date(), content.stat.mtimeMs / 1000));
    fs.fsyncSync(descriptor);
    return true;
  } catch (error) {
    if (descriptor !== undefined) unlinkIfThere(to.folder, to.name);
    throw error;
  } finally {
    closeContent(content);
    if (descriptor !== undefined) closeQuietly(descriptor);
  }
}
