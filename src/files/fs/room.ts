import fs from 'node:fs';
import { constants } from 'node:os';
import { ignoring } from '../../support/errno.js';
import { at, type Folder } from './folder.js';

/** Throws EROFS or ENOSPC, as a write there would, without writing. */
export function assertRoom(folder: Folder): void {
  ignoring(['EACCES', 'EPERM'], () => fs.accessSync(at(folder), fs.constants.W_OK));
  const { blocks, bavail, files, ffree } = fs.statfsSync(at(folder));
  // A filesystem that keeps no count gives zeros for both.
  if ((blocks > 0 && bavail === 0) || (files > 0 && ffree === 0))
    throw Object.assign(new Error(`${folder.path} is full`), { errno: -constants.errno.ENOSPC, code: 'ENOSPC' });
}
