import fs from 'node:fs';
import { isRegular, isSticky, type LiveStat } from '../../share/file-stat.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { ignoring, MAY_NOT } from '../../support/errno.js';
import { readStart, writeAll } from '../fs/content-io.js';
import { driverOf } from '../fs/drivers.js';
import { at, type Entry, statOpen } from '../fs/folder.js';

// The small files that describe a committed change. Whoever can write in a share can plant them, so a reader checks
// their shape, and what their owner may do.

const MAX_BYTES = 1 << 20;

/** The first line of a regular file as JSON, with the file's owner. Gives nothing if it is absent or is not that. */
export function readJsonLine(
  file: Entry,
  maxBytes = MAX_BYTES,
): { value: unknown; stat: LiveStat; bytes: number } | undefined {
  const descriptor = ignoring(['ELOOP', 'ENXIO'], () => driverOf(file.folder).openLatest(file.folder, file.name));
  if (descriptor === undefined) return undefined;
  try {
    const stat = statOpen(descriptor);
    const start = Buffer.from(isRegular(stat) ? readStart(descriptor, Math.min(stat.size, maxBytes)) : []);
    const bytes = start.indexOf('\n') + 1;
    return { value: JSON.parse(start.toString('utf8', 0, bytes)), stat, bytes };
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  } finally {
    closeQuietly(descriptor);
  }
}

/** Fills an empty file of ours durably, for every user of the folder to read. */
export function writeJsonLine({ folder, name }: Entry, value: unknown): void {
  const { O_WRONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
  const descriptor = fs.openSync(at(folder, name), O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
  try {
    // Someone may have put another file of ours under that name.
    const { size, nlink } = statOpen(descriptor);
    if (size > 0 || nlink > 1) throw new Error(`${name} has been swapped`);
    ignoring(MAY_NOT, () => fs.fchmodSync(descriptor, 0o644));
    writeAll(descriptor, Buffer.from(`${JSON.stringify(value)}\n`));
    fs.fsyncSync(descriptor);
  } finally {
    closeQuietly(descriptor);
  }
}

/** Whether an object has fields of these types. */
export function hasFields(value: unknown, types: Record<string, 'string' | 'number' | 'object'>): boolean {
  const fields = { ...(value as Record<string, unknown>) };
  return Object.entries(types).every(([name, type]) => typeof fields[name] === type && fields[name] !== null);
}

export const isPlainName = (name: string): boolean => !/^\.{0,2}$|[/\0]/.test(name);

/** Anyone who can write in a folder may replace its files, unless it is sticky. */
export function mayReplace(uid: number, { folder, name }: Entry): boolean {
  if (!isSticky(folder.stat) || uid === 0 || uid === folder.stat.uid) return true;
  return [undefined, uid].includes(driverOf(folder).statLatest(folder, name)?.uid);
}
