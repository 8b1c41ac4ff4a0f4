import fs from 'node:fs';
import path from 'node:path';
import { pathPlaceholders, type Placeholders } from '../config/placeholders.js';
import { statAlong } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { isSameFile, isUnchanged, type LiveStat, othersMayWrite } from '../share/file-stat.js';
import { splitPath } from '../share/paths.js';
import { allowing, GONE } from '../support/errno.js';
import type { Version } from './version.js';

// A rule's program opens its input by path, with the agent's rights. Whoever can write in a folder on that path could
// swap in a symlink to a private file, and swap it back before the program ends.

/** A path by which a program can reach a version. */
export interface InputPath {
  values: Placeholders;
  /** Call before the program starts. The function that it gives tells afterwards whether a swap is ruled out. */
  watch: () => Promise<() => Promise<boolean>>;
}

const ALWAYS = (): Promise<boolean> => Promise.resolve(true);

/** The path in the share, which is what users expect. `watched` is the rule's folder. */
export function realPathTo(share: OpenShare, version: Version, values: Placeholders, watched: string): InputPath {
  const watchedDepth = watched === '' ? 0 : watched.split('/').length;
  const watch = async (): Promise<() => Promise<boolean>> => {
    const before = await statAlong(share.tree, version.relative);
    if (before.slice(0, -1).every(isOnlyOurs)) return ALWAYS;
    // The swap may have come while the job waited for its turn.
    if (!isSameFile(version.content.stat, before.at(-1))) return () => Promise.resolve(false);
    return async () => {
      const after = await statAlong(share.tree, version.relative);
      const isSame = (depth: number): boolean => isSameFile(before[depth]!, after[depth]);
      const isUntouched = (depth: number): boolean => isSame(depth) && before[depth]!.ctimeMs === after[depth]!.ctimeMs;
      // The folders that the config names change all the time. A rename, unlike a new entry, leaves the mtime behind.
      const isOnlyBusy = (depth: number): boolean =>
        depth <= watchedDepth && isSame(depth) && after[depth]!.ctimeMs === after[depth]!.mtimeMs;
      // A swap changes the ctime of both the folder and the entry in it, so either one unchanged rules it out.
      const keptItsEntry = (folder: LiveStat | undefined, depth: number): boolean =>
        isOnlyOurs(folder) || isUntouched(depth) || isUntouched(depth + 1) || isOnlyBusy(depth + 1);
      return before.slice(0, -1).every(keptItsEntry);
    };
  };
  return { values, watch };
}

/** A path in `scratch` that leads through the job's open folder. The file's neighbours are there, and only it can be swapped. */
export async function pinnedPathTo(
  share: OpenShare,
  version: Version,
  relpath: string,
  scratch: string,
): Promise<InputPath> {
  const values = pathPlaceholders(`${scratch}/pinned`, relpath);
  const folder = path.dirname(values.path);
  await fs.promises.mkdir(path.dirname(folder), { recursive: true });
  await fs.promises.symlink(`/proc/${process.pid}/fd/${version.folder.descriptor}`, folder);
  const name = splitPath(version.relative)[1];
  const isUntouched = async (): Promise<boolean> =>
    isUnchanged(version.content.stat, await allowing(GONE, version.folder.lookUp(name)));
  return { values, watch: () => Promise.resolve(isUntouched) };
}

/** The path of a copy in `scratch`, which nobody else can touch. */
export async function copiedPathTo(
  _: OpenShare,
  version: Version,
  relpath: string,
  scratch: string,
): Promise<InputPath> {
  const values = pathPlaceholders(`${scratch}/copied`, relpath);
  await fs.promises.mkdir(path.dirname(values.path), { recursive: true });
  await fs.promises.writeFile(values.path, version.content.chunks());
  return { values, watch: () => Promise.resolve(ALWAYS) };
}

function isOnlyOurs(folder: LiveStat | undefined): boolean {
  return folder !== undefined && !othersMayWrite(folder) && [0, process.geteuid?.()].includes(folder.uid);
}
