import fs from 'node:fs';
import { dirname } from 'node:path';
import { closeQuietly } from '../support/close-quietly.js';
import { GONE, ignoring, isErrno, MISSING } from '../support/errno.js';
import { filesystemOf } from './filesystem.js';
import { isListed, refreshName } from './refresh.js';

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK, O_APPEND } = fs.constants;
// O_NONBLOCK: a FIFO that took the file's place since we looked must not hang us.
const READING = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];

/** Opens what the server has under a name that has been refreshed. Some clients would still open an earlier version. */
export function openAfresh(file: string): number | undefined {
  const filesystem = ignoring(MISSING, () => filesystemOf(dirname(file)));
  if (filesystem?.reusesHandles) return openPastKeptHandles(file);
  // If the name led to a version that is gone, the failure has cleared that from the cache.
  if (filesystem?.cachesByName) return ignoring(GONE, () => openAndProve(file)) ?? openAndProve(file);
  return open(file, READING);
}

/**
 * The CIFS client answers an open with its latest handle for that path, if the flags are the same, whatever has become
 * of the file. It keeps a handle for a second after its close, too. So a handle with other flags is made the latest.
 */
function openPastKeptHandles(file: string): number | undefined {
  let decoy: number | undefined;
  try {
    decoy = open(file, READING | O_APPEND);
    return open(file, READING);
  } catch (error) {
    // The server refuses the lease of a file that we have open, under a name that the file no longer has.
    if (isErrno(error, 'EINVAL') && !isListed(file)) return undefined;
    throw error;
  } finally {
    if (decoy !== undefined) closeQuietly(decoy);
  }
}

/** GlusterFS opens, and may read, without a word to its server. A sync gets there, and brings back the true times. */
function openAndProve(file: string): number | undefined {
  refreshName(file);
  const descriptor = open(file, READING);
  if (descriptor === undefined) return undefined;
  try {
    ignoring(CANNOT_SYNC, () => fs.fdatasyncSync(descriptor));
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
  refreshName(file);
  return descriptor;
}

function open(file: string, flags: number): number | undefined {
  return ignoring(['ENOENT'], () => fs.openSync(file, flags));
}
