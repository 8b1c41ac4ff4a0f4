import fs from 'node:fs';
import path from 'node:path';
import { filePlaceholders, type Placeholders } from '../config/placeholders.js';
import type { OpenShare } from '../files/open-share.js';
import { isSameFile, type LiveStat, othersMayWrite } from '../share/file-stat.js';
import { withScratchFolder } from './scratch.js';
import type { Version } from './version.js';

// A rule's program opens its input by path, with the agent's rights. Whoever can write in a folder on that path could
// swap in a symlink to a private file, and swap it back before the program ends.

/** Call before the program starts. The function that it gives tells afterwards whether the path was certainly not swapped. */
export async function watchPath(share: OpenShare, relative: string): Promise<() => Promise<boolean>> {
  const before = await share.io.call('statAlong', relative);
  if (before.slice(0, -1).every(isOnlyOurs)) return () => Promise.resolve(true);
  return async () => {
    const after = await share.io.call('statAlong', relative);
    const isUntouched = (depth: number): boolean => {
      const [earlier, later] = [before[depth], after[depth]];
      return earlier !== undefined && isSameFile(earlier, later) && earlier.ctimeMs === later?.ctimeMs;
    };
    // A swap changes the ctime of both the folder and the entry in it, so either one unchanged rules it out.
    const wasNotSwapped = (stat: LiveStat | undefined, depth: number): boolean =>
      before[depth + 1] !== undefined && (isOnlyOurs(stat) || isUntouched(depth) || isUntouched(depth + 1));
    return before.slice(0, -1).every(wasNotSwapped);
  };
}

function isOnlyOurs(folder: LiveStat | undefined): boolean {
  return folder !== undefined && !othersMayWrite(folder) && [0, process.geteuid?.()].includes(folder.uid);
}

/** Lends `use` placeholders that lead to a private copy of a version, under the same relative path. */
export function withPrivateCopy<T>(
  version: Version,
  relpath: string,
  use: (values: Placeholders) => Promise<T>,
): Promise<T> {
  return withScratchFolder(async (folder) => {
    const values = filePlaceholders(folder, relpath);
    await fs.promises.mkdir(path.dirname(values.path), { recursive: true });
    await fs.promises.writeFile(values.path, version.content.chunks());
    return use(values);
  });
}
