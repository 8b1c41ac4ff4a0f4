import fs from 'node:fs';
import { driverOf, withFilesystem } from '../files/fs/drivers.js';
import { at, openFolder, statAt } from '../files/fs/folder.js';
import { isFolder } from '../share/file-stat.js';
import { closeQuietly } from '../support/close-quietly.js';
import { GONE, ignoring, MAY_NOT } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { now } from '../support/time.js';

export type Listed = Pick<fs.Dirent, 'name' | 'isDirectory'>;

/** From this many files on, fetching a folder's listing again costs less than asking the server about each file. */
const MANY_FILES = 20;

/** The caller is about to stat the files that it knows there. */
export function listFolder(path: string, { mtimeMs, ctimeMs }: fs.Stats, knownFiles: number): Listed[] {
  const folder = openFolder(path, path, 'unknown');
  try {
    // With one-second timestamps, a cached listing can miss a change for good.
    if (mtimeMs % 1000 === 0 && ctimeMs % 1000 === 0) driverOf(withFilesystem(folder)).refreshFolder(folder);
    else if (knownFiles >= MANY_FILES) driverOf(withFilesystem(folder)).forgetListing?.(folder);
    // Where a listing has no file types, Node looks up each name, and fails the whole folder for one that it cannot find.
    return (
      ignoring(GONE, () => fs.readdirSync(at(folder), { withFileTypes: true })) ??
      fs.readdirSync(at(folder)).map((name) => {
        const stat = statAt(folder, name);
        return { name, isDirectory: () => stat !== undefined && isFolder(stat) };
      })
    );
  } finally {
    closeQuietly(folder.descriptor);
  }
}

/** An NFS client trusts the attributes of a file that it has not known before for this long (acregmin). */
const TRUSTED_MS = 3000;

/**
 * Goes through a listing for a caller that stats each entry. On NFS the attributes came with the listing. Once they have
 * expired, each stat would be a request, so the folder is listed again, which takes at most half of the time.
 */
export function* withCachedStats(path: string, entries: Listed[]): Generator<[number, Listed]> {
  let expiry = now() + TRUSTED_MS;
  for (const [index, entry] of entries.entries()) {
    if (entries.length - index > MANY_FILES && now() > expiry) {
      const started = now();
      ignoring([...GONE, ...MAY_NOT], () => renewStats(path));
      expiry = now() + Math.max(TRUSTED_MS, now() - started);
    }
    yield [index, entry];
  }
}

function renewStats(path: string): void {
  const folder = openFolder(path, path, 'unknown');
  try {
    const driver = driverOf(withFilesystem(folder));
    if (!driver.forgetListing) return;
    driver.forgetListing(folder);
    fs.readdirSync(at(folder));
  } finally {
    closeQuietly(folder.descriptor);
  }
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
