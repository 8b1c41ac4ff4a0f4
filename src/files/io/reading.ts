import fs from 'node:fs';
import { type FileFacts, factsOf } from '../../share/file-facts.js';
import { filesystemOf } from '../../share/filesystem.js';
import { refreshName } from '../../share/refresh.js';
import { GONE, ignoring, MISSING } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { folderOf } from './names.js';

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
const CANNOT_SYNC = ['EINVAL', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'];

/** Files up to this size come back with the call that opens them. */
const SMALL_FILE_BYTES = 256 << 10;

/** A file's content: all of it, or an open descriptor that the caller has to close. */
export type Opened = { facts: FileFacts } & (
  { bytes: Uint8Array; descriptor?: undefined } | { descriptor: number; bytes?: undefined }
);

type OpenFile = { descriptor: number; facts: FileFacts };

/** Opens a regular file. On a network filesystem this, unlike `stat`, asks the server. */
function openForReading(file: string): OpenFile | undefined {
  const cachesByName = ignoring(MISSING, () => filesystemOf(folderOf(file)).cachesByName) ?? false;
  const open = (): OpenFile | undefined => openAsCached(file, cachesByName);
  // If the name led to a version that is gone, the failure has cleared that from the cache.
  return cachesByName ? (ignoring(GONE, open) ?? open()) : open();
}

function openAsCached(file: string, cachesByName: boolean): OpenFile | undefined {
  refreshName(file);
  // O_NONBLOCK: a FIFO that took the file's place since we looked must not hang us.
  const descriptor = ignoring(['ENOENT'], () => fs.openSync(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  if (descriptor === undefined) return undefined;
  try {
    if (cachesByName) {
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
