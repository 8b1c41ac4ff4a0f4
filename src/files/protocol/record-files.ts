import { constants } from 'node:fs';
import { isRegular, isSticky, type LiveStat } from '../../share/file-stat.js';
import { allowing, MAY_NOT } from '../../support/errno.js';
import type { Entry } from '../fs/folder.js';
import { READING } from '../fs/open-folder.js';

// The small files that describe a committed change. Whoever can write in a share can plant them, so a reader checks
// their shape, and what their owner may do.

const MAX_BYTES = 1 << 20;

/** The first line of a regular file as JSON, with the file's owner. Gives nothing if it is absent or is not that. */
export async function readJsonLine(
  { folder, name }: Entry,
  maxBytes = MAX_BYTES,
): Promise<{ value: unknown; stat: LiveStat; bytes: number } | undefined> {
  await using file = await allowing(['ELOOP', 'ENXIO'], folder.openLatest(name));
  const stat = await file?.stat();
  if (!file || !stat || !isRegular(stat)) return undefined;
  const start = await file.readStart(Math.min(stat.size, maxBytes));
  const bytes = start.indexOf('\n') + 1;
  try {
    return { value: JSON.parse(start.toString('utf8', 0, bytes)), stat, bytes };
  } catch {
    return undefined;
  }
}

/** Fills an empty file of ours durably, for every user of the folder to read. */
export async function writeJsonLine({ folder, name }: Entry, value: unknown): Promise<void> {
  await using file = await folder.open(name, READING | constants.O_WRONLY);
  // Someone may have put another file of ours under that name.
  const { size, nlink } = await file.stat();
  if (size > 0 || nlink > 1) throw new Error(`${name} has been swapped`);
  await allowing(MAY_NOT, folder.fs.fchmod(file.descriptor, 0o644));
  await file.write(Buffer.from(`${JSON.stringify(value)}\n`));
  await file.sync();
}

/** Whether an object has fields of these types. */
export function hasFields(value: unknown, types: Record<string, 'string' | 'number' | 'object'>): boolean {
  const fields = { ...(value as Record<string, unknown>) };
  return Object.entries(types).every(([name, type]) => typeof fields[name] === type && fields[name] !== null);
}

export const isPlainName = (name: string): boolean => !/^\.{0,2}$|[/\0]/.test(name);

/** Anyone who can write in a folder may replace its files, unless it is sticky. */
export async function mayReplace(uid: number, { folder, name }: Entry): Promise<boolean> {
  if (!isSticky(folder.stat) || uid === 0 || uid === folder.stat.uid) return true;
  return [undefined, uid].includes((await folder.statLatest(name))?.uid);
}
