import fs from 'node:fs';
import { filesystemOf, refreshName } from '../../share/filesystem.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { type FileFacts, factsOf } from '../../share/file-facts.js';
import { type Attempt, folderOf, SPARE, stagedPath } from './names.js';

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];

/** Files up to this size come back with the call that opens them. */
const SMALL_FILE_BYTES = 256 << 10;

/** A file's content: all of it, or an open descriptor that the caller has to close. */
export type Opened = { facts: FileFacts } & (
  { bytes: Uint8Array; descriptor?: undefined } | { descriptor: number; bytes?: undefined }
);

type OpenFile = { descriptor: number; facts: FileFacts };

/**
 * Opens a regular file. On a network filesystem this, unlike `stat`, asks the server. If the name led to a version that
 * is gone, the failure has cleared that from the client's cache, and a second try finds the present one.
 */
function openForReading(file: string): OpenFile | undefined {
  try {
    return openAsCached(file);
  } catch (error) {
    if (!isErrno(error, ...GONE)) throw error;
    return openAsCached(file);
  }
}

function openAsCached(file: string): OpenFile | undefined {
  refreshName(file);
  // O_NONBLOCK: a FIFO that took the file's place since we looked must not hang us.
  const descriptor = ignoring(['ENOENT'], () => fs.openSync(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  if (descriptor === undefined) return undefined;
  try {
    if (filesystemOf(folderOf(file)).cachesByName) {
      // GlusterFS opens, and may read, without a word to its server. A sync gets there, and brings back the true times.
      ignoring(CANNOT_SYNC, () => fs.fdatasyncSync(descriptor));
      refreshName(file);
    }
    const stats = fs.fstatSync(descriptor);
    refuseIrregular(file, stats);
    return { descriptor, facts: factsOf(stats) };
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
}

export function openContent(file: string): Opened | undefined {
  const opened = openForReading(file);
  if (!opened || opened.facts.size > SMALL_FILE_BYTES) return opened;
  try {
    const bytes = readStart(opened.descriptor, opened.facts.size);
    if (bytes.length > opened.facts.size) return opened;
    closeQuietly(opened.descriptor);
    return { facts: opened.facts, bytes };
  } catch (error) {
    closeQuietly(opened.descriptor);
    throw error;
  }
}

/** A file that is longer than `expectedSize` gives one byte more than that. */
export function readStart(descriptor: number, expectedSize: number): Uint8Array {
  const buffer = Buffer.allocUnsafeSlow(expectedSize + 1);
  let filled = 0;
  for (let count = 1; count > 0 && filled <= expectedSize;) {
    const wanted = Math.min(buffer.length - filled, 1 << 30);
    filled += count = fs.readSync(descriptor, buffer, filled, wanted, filled);
    if (filled === expectedSize && count < wanted) break;
  }
  return buffer.subarray(0, filled);
}

/** What the server says of a file now, without opening anything but a regular one. */
export function freshFacts(file: string, cached: boolean): FileFacts | undefined {
  if (cached) refreshName(file);
  const stats = ignoring(GONE, () => fs.lstatSync(file, { throwIfNoEntry: false }));
  if (!cached || (stats && !stats.isFile())) return stats && factsOf(stats);
  const opened = ignoring(GONE, () => openForReading(file));
  if (opened) closeQuietly(opened.descriptor);
  return opened?.facts;
}

/**
 * After a rename that raced with a listing, a GlusterFS server can go on listing the name with its previous inode, which
 * a client then reads for as long as it has a hard link. Giving that inode a name and removing it again has the client
 * ask for the target by name, which is answered truly. It also changes the file's ctime.
 */
export function distrustListing(attempt: Attempt): void {
  try {
    // An evicted writer would only make its successor start again.
    fs.accessSync(stagedPath(attempt));
    fs.linkSync(attempt.target, stagedPath(attempt, SPARE));
    fs.unlinkSync(stagedPath(attempt, SPARE));
  } catch {
    // The target is not ours to link, or its inode is gone, which clears the cache just as well.
  }
}

export function refuseIrregular(file: string, stats: fs.Stats): void {
  if (stats.isFile()) return;
  throw new PathlockError('CANNOT_OPEN', `${file} is ${stats.isDirectory() ? 'a folder' : 'not a regular file'}`, {
    hint: 'Give the path of a regular file.',
    path: file,
  });
}

/** For a descriptor whose data no longer matters. It is closed even when the call reports an error. */
export function closeQuietly(descriptor: number): void {
  try {
    fs.closeSync(descriptor);
  } catch {
    // Nothing to lose.
  }
}
