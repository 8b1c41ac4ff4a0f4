import fs from 'node:fs';
import { refreshDownTo, refreshNow } from '../../share/refresh.js';
import type { Phase, Phased } from './phases.js';
import { type Attempt, SPARE, stagedPath } from './names.js';

/** One refresh serves all the operations of a step. */
export function refresh(phase: Phase, folder: string): string[] | undefined {
  return phase.once(`refresh ${folder}`, () => refreshNow(folder));
}

/** Makes sure that a folder which looks absent is. */
export function* doubtAbsence(phase: Phase, folder: string): Phased<void> {
  if (phase.once(`exists ${folder}`, () => fs.existsSync(folder))) return;
  yield;
  refreshDownTo(phase.share.root, folder, (each) => refresh(phase, each));
}

/**
 * After a rename that raced with a listing, a GlusterFS server can go on listing the name with its previous inode, which
 * a client then reads for as long as it has a hard link. Giving that inode a name and removing it again has the client
 * ask for the target by name, which is answered truly. It also changes the file's ctime.
 */
export function dropCachedInode(attempt: Attempt): void {
  try {
    // An evicted writer would only make its successor start again.
    fs.accessSync(stagedPath(attempt));
    fs.linkSync(attempt.target, stagedPath(attempt, SPARE));
    fs.unlinkSync(stagedPath(attempt, SPARE));
  } catch {
    // The target is not ours to link, or its inode is gone, which clears the cache just as well.
  }
}
