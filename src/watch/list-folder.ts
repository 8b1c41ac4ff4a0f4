import fs from 'node:fs';
import { Drivers } from '../files/fs/drivers.js';
import system from '../files/fs/system.cjs';
import { isFolder } from '../share/file-stat.js';
import { allowing, GONE, MAY_NOT } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { now } from '../support/time.js';

export type Listed = Pick<fs.Dirent, 'name' | 'isDirectory'>;

/** The watcher has a thread to itself, so its calls may block. They then take no room in the pool that shares need. */
export const drivers = new Drivers({ pooled: system.blocking, blocking: system.blocking });

/** From this many files on, fetching a folder's listing again costs less than asking the server about each file. */
const MANY_FILES = 20;

/** The caller is about to stat the files that it knows there. */
export async function listFolder(path: string, { mtimeMs, ctimeMs }: fs.Stats, knownFiles: number): Promise<Listed[]> {
  using folder = await drivers.open(path);
  // With one-second timestamps, a cached listing can miss a change for good.
  if (mtimeMs % 1000 === 0 && ctimeMs % 1000 === 0) await folder.refresh?.();
  else if (knownFiles >= MANY_FILES) await folder.forgetListing?.();
  const entries = await allowing(GONE, folder.fs.readEntries(folder.at()));
  if (entries) return entries;
  // Where a listing has no file types, Node looks up each name, and fails the whole folder for one that it cannot find.
  const typed = (await folder.list()).map(async (name) => {
    const stat = await folder.statOf(name);
    return { name, isDirectory: () => stat !== undefined && isFolder(stat) };
  });
  return await Promise.all(typed);
}

/** An NFS client trusts the attributes of a file that it has not known before for this long (acregmin). */
const TRUSTED_MS = 3000;

/**
 * For a caller that stats each entry of a listing, and calls the result with the number of those that are left. On NFS the
 * attributes came with the listing. Once they have expired, each stat would be a request, so the folder is listed again,
 * which takes at most half of the time.
 */
export function keepStatsCached(path: string): (left: number) => Promise<void> | undefined {
  let expiry = now() + TRUSTED_MS;
  const renew = async (): Promise<void> => {
    const started = now();
    await allowing([...GONE, ...MAY_NOT], renewStats(path));
    expiry = now() + Math.max(TRUSTED_MS, now() - started);
  };
  return (left) => (left > MANY_FILES && now() > expiry ? renew() : undefined);
}

async function renewStats(path: string): Promise<void> {
  using folder = await drivers.open(path);
  await folder.forgetListing?.().then(() => folder.list());
}

/** No job follows a symlink, so a rule whose folder has been replaced by one would see nothing, or do nothing. */
export function statWatched(path: string): fs.Stats {
  const stats = fs.lstatSync(path);
  const real = fs.realpathSync.native(path);
  if (real === path && stats.isDirectory()) return stats;
  const what =
    real === path ? 'is not a folder' : `now leads through a symbolic link to ${real}, which is not followed`;
  throw new PathlockError('CANNOT_OPEN', `${path} ${what}`, {
    hint: 'Put the folder back, or name the real one in the rule and reload the agent.',
    path,
  });
}

/** Tells a folder from a later one of the same name, which may get the same inode number. */
export function identityOf({ ino, birthtimeMs }: fs.Stats): string {
  return `${ino}:${birthtimeMs}`;
}
