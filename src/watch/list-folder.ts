import fs from 'node:fs';
import { driverOf, withFilesystem } from '../files/fs/drivers.js';
import { at, openFolder, statAt } from '../files/fs/folder.js';
import { isFolder } from '../share/file-stat.js';
import { closeQuietly } from '../support/close-quietly.js';
import { GONE, ignoring } from '../support/errno.js';

export type Listed = Pick<fs.Dirent, 'name' | 'isDirectory'>;

export function listFolder(path: string, { mtimeMs, ctimeMs }: fs.Stats): Listed[] {
  const folder = openFolder(path, path, 'unknown');
  try {
    // With one-second timestamps, a cached listing can miss a change for good.
    if (mtimeMs % 1000 === 0 && ctimeMs % 1000 === 0) driverOf(withFilesystem(folder)).refreshFolder(folder);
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
