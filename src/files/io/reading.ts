import fs from 'node:fs';
import { refreshName } from '../../share/filesystem.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { type FileFacts, factsOf } from '../../share/file-facts.js';

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;

/** Files up to this size come back with the call that opens them. */
const SMALL_FILE_BYTES = 256 << 10;

/** A file's content: all of it, or an open descriptor that the caller has to close. */
export type Opened = { facts: FileFacts } & (
  { bytes: Uint8Array; descriptor?: undefined } | { descriptor: number; bytes?: undefined }
);

/** Opens a regular file. On a network filesystem this, unlike `stat`, asks the server. */
function openForReading(file: string): { descriptor: number; facts: FileFacts } | undefined {
  refreshName(file);
  // O_NONBLOCK: a FIFO that took the file's place since we looked must not hang us.
  const descriptor = ignoring(['ENOENT'], () => fs.openSync(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  if (descriptor === undefined) return undefined;
  try {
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
    // One byte more than expected shows whether the size was right.
    const bytes = readStart(opened.descriptor, opened.facts.size + 1);
    if (bytes.length > opened.facts.size) return opened;
    closeQuietly(opened.descriptor);
    return { facts: opened.facts, bytes };
  } catch (error) {
    closeQuietly(opened.descriptor);
    throw error;
  }
}

/** Fewer bytes than asked for means the end of the file. */
export function readStart(descriptor: number, length: number): Uint8Array {
  const buffer = Buffer.allocUnsafeSlow(length);
  let filled = 0;
  for (let count = 1; count > 0 && filled < length; filled += count) {
    count = fs.readSync(descriptor, buffer, filled, Math.min(length - filled, 1 << 30), filled);
  }
  return buffer.subarray(0, filled);
}

/** What the server says of a file now, without opening anything but a regular one. */
export function freshFacts(file: string, cached: boolean): FileFacts | undefined {
  if (cached) refreshName(file);
  const stats = ignoring(GONE, () => fs.lstatSync(file, { throwIfNoEntry: false }));
  if (!stats || !cached || !stats.isFile()) return stats && factsOf(stats);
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
