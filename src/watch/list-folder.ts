import fs from 'node:fs';
import { driverOf, withFilesystem } from '../files/fs/drivers.js';
import { at, openFolder, statAt } from '../files/fs/folder.js';
import { isFolder } from '../share/file-stat.js';
import { closeQuietly } from '../support/close-quietly.js';
import { GONE, ignoring } from '../support/errno.js';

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
