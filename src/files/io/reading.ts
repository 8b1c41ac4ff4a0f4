import fs from 'node:fs';
import { type FileStat, toFileStat } from '../../share/file-stat.js';
import { openAfresh } from '../../share/open-afresh.js';
import { refreshName } from '../../share/refresh.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';

/** Files up to this size come back with the call that opens them. */
const SMALL_FILE_BYTES = 256 << 10;

/** A file's content: all of it, or an open descriptor that the caller has to close. */
export type Opened = { facts: FileStat } & (
  { bytes: Uint8Array; descriptor?: undefined } | { descriptor: number; bytes?: undefined }
);

/** Opens a regular file. On a network filesystem this, unlike `stat`, asks the server. */
function openForReading(file: string): { descriptor: number; facts: FileStat } | undefined {
  const descriptor = openAfresh(file);
  if (descriptor === undefined) return undefined;
  try {
    const stats = fs.fstatSync(descriptor);
    refuseIrregular(file, stats);
    return { descriptor, facts: toFileStat(stats) };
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
export function statLatest(file: string, cached: boolean): FileStat | undefined {
  if (cached) refreshName(file);
  const stats = ignoring(GONE, () => fs.lstatSync(file, { throwIfNoEntry: false }));
  if (!cached || (stats && !stats.isFile())) return stats && toFileStat(stats);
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
