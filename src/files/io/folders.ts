import fs from 'node:fs';
import { splitPath } from '../../share/paths.js';
import { GONE, ignoring, MAY_NOT } from '../../support/errno.js';
import { type Bundle, readBundle } from '../fs/bundle.js';
import { at, type Folder, list, NOT_EMPTY, reopenFolder, statFolderLatest } from '../fs/folder.js';
import type { Phase } from './phases.js';

// What rules do with whole folders. Paths are share-relative.

/** The caller closes the folder, which is the one that the bundle lies in. */
export function openBundle(phase: Phase, path: string): { bundle: Bundle; folder: Folder } | undefined {
  const [place, name] = splitPath(path);
  const folder = phase.folder(place);
  const bundle = folder && readBundle({ folder, name }, { isFresh: true });
  return bundle && { bundle, folder: reopenFolder(folder) };
}

export type TidyResult =
  | { kind: 'removed'; parentInode: string }
  | { kind: 'empty'; ctimeMs: number }
  /** It has nothing but pathlock's own folders in it. */
  | { kind: 'only ours' }
  | { kind: 'left' };

/** Removes a folder if it is that inode, is empty, and has the ctime of an earlier look. */
export function removeIfStillEmpty(
  phase: Phase,
  { path, inode, ctimeMs }: { path: string; inode: string; ctimeMs: number | undefined },
): TidyResult {
  const [place, name] = splitPath(path);
  const [parent, folder] = [phase.folder(place), phase.folder(path)];
  if (!parent || folder?.stat.exactIno !== inode) return { kind: 'left' };
  const latest = statFolderLatest(folder).ctimeMs;
  const names = list(folder);
  if (names.length > 0) return { kind: names.every((each) => each.startsWith('.pathlock-')) ? 'only ours' : 'left' };
  if (latest !== ctimeMs) return { kind: 'empty', ctimeMs: latest };
  const isRemoved = ignoring(
    [...GONE, ...NOT_EMPTY, ...MAY_NOT, 'EBUSY'],
    () => (fs.rmdirSync(at(parent, name)), true),
  );
  return isRemoved ? { kind: 'removed', parentInode: parent.stat.exactIno } : { kind: 'left' };
}
