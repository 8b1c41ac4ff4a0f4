import fs from 'node:fs';
import { dirname } from 'node:path';
import { closeQuietly } from '../support/close-quietly.js';
import { GONE, ignoring, isErrno, MISSING } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { blockFor, now } from '../support/time.js';
import { filesystemOf } from './filesystem.js';
import { isListed, refreshName } from './refresh.js';

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK, O_APPEND } = fs.constants;
// O_NONBLOCK: a FIFO that took the file's place since we looked must not hang us.
const READING = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];
const KEPT_HANDLE_MS = 2500;
const RETRY_MS = 100;

/** Opens what the server has under a name that has been refreshed. Some clients would still open an earlier version. */
export function openAfresh(file: string): number | undefined {
  const filesystem = ignoring(MISSING, () => filesystemOf(dirname(file)));
  if (filesystem?.reusesHandles) return openOnCifs(file);
  // If the name led to a version that is gone, the failure has cleared that from the cache.
  if (filesystem?.cachesByName) return ignoring(GONE, () => openAndProve(file)) ?? openAndProve(file);
  return open(file, READING);
}

/**
 * The server refuses, with EINVAL, to open a name that the CIFS client still takes for a file which it has open and
 * which has lost that name. A handle that is only being kept goes within a second.
 */
function openOnCifs(file: string): number | undefined {
  for (const end = now() + KEPT_HANDLE_MS; now() < end; blockFor(RETRY_MS)) {
    try {
      return openPastKeptHandles(file);
    } catch (error) {
      if (!isErrno(error, 'EINVAL')) throw error;
      if (!isListed(file)) return undefined;
    }
  }
  throw new PathlockError('CANNOT_OPEN', `cannot open ${file}: a program on this host has an earlier version open`, {
    hint: 'Have that program close it, then try again. Until then, the CIFS client cannot reach the present one.',
    path: file,
  });
}

/**
 * The client answers an open with its latest handle for that path, if the flags are the same, whatever has become of the
 * file. It keeps a handle for a second after its close, too. So a handle with other flags is made the latest.
 */
function openPastKeptHandles(file: string): number | undefined {
  const decoy = open(file, READING | O_APPEND);
  try {
    return open(file, READING);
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
