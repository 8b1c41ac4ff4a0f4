import fs from 'node:fs';
import { type FileStat, isFolder, isRegular, type LiveStat } from '../../share/file-stat.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { driverOf } from './drivers.js';
import { type Entry, pathOf, statOpen } from './folder.js';

/** Files up to this size come back with the call that opens them. */
export const SMALL_FILE_BYTES = 256 << 10;
const COPY_BUFFER_BYTES = 1 << 20;

/** A file's content: all of it, an open descriptor that the caller has to close or, for an append, only its `ending`. */
export interface Opened {
  stat: LiveStat;
  bytes?: Uint8Array;
  descriptor?: number;
  ending?: Uint8Array;
}

/** Opens the latest version of a regular file whose name has been refreshed. `seen` is a hint of its size. */
export function openContent(file: Entry, seen?: FileStat): Opened | undefined {
  const { folder, name } = file;
  const driver = driverOf(folder);
  // A large file needs the cache, which reads ahead. EINVAL: this mount reads uncached only in whole blocks.
  const isSmall = seen !== undefined && seen.size > 0 && seen.size <= SMALL_FILE_BYTES;
  const uncached = isSmall && ignoring(['EINVAL'], () => contentOf(file, driver.openUncached?.(folder, name)));
  return uncached || contentOf(file, driver.openLatest(folder, name));
}

function contentOf(file: Entry, descriptor: number | undefined): Opened | undefined {
  if (descriptor === undefined) return undefined;
  try {
    const stat = statOpen(descriptor);
    refuseIrregular(pathOf(file), stat);
    const bytes = stat.size > SMALL_FILE_BYTES ? undefined : readStart(descriptor, stat.size);
    if (!bytes || bytes.length > stat.size) return { stat, descriptor };
    closeQuietly(descriptor);
    return { stat, bytes };
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
}

export function closeContent(content: Opened | undefined): void {
  if (content?.descriptor !== undefined) closeQuietly(content.descriptor);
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

/** Fewer bytes come back only at the end of the file. */
export function readAt(descriptor: number, position: number, length: number): Buffer {
  const buffer = Buffer.allocUnsafe(length);
  let filled = 0;
  for (let count = 1; count > 0 && filled < length; filled += count)
    count = fs.readSync(descriptor, buffer, filled, length - filled, position + filled);
  return buffer.subarray(0, filled);
}

export function writeAll(descriptor: number, bytes: Uint8Array, position?: number): void {
  for (let written = 0; written < bytes.length;) {
    const length = Math.min(bytes.length - written, 1 << 30);
    written += fs.writeSync(descriptor, bytes, written, length, position === undefined ? null : position + written);
  }
}

/** Appends up to `length` bytes of one open file to another, and gives their number. */
export function copyRange(from: number, to: number, position: number, length: number): number {
  const buffer = Buffer.allocUnsafeSlow(COPY_BUFFER_BYTES);
  let copied = 0;
  for (let count = 1; count > 0 && copied < length; copied += count) {
    count = fs.readSync(from, buffer, 0, Math.min(buffer.length, length - copied), position + copied);
    writeAll(to, buffer.subarray(0, count));
  }
  return copied;
}

export function refuseIrregular(path: string, stat: FileStat): void {
  if (isRegular(stat)) return;
  throw new PathlockError('CANNOT_OPEN', `${path} is ${isFolder(stat) ? 'a folder' : 'not a regular file'}`, {
    hint: 'Give the path of a regular file.',
    path,
  });
}
