import fs from 'node:fs';
import type { Key } from '../../share/key.js';
import { childOf } from '../../share/paths.js';
import { refreshNow } from '../../share/refresh.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { syncFolder } from '../../support/sync-folder.js';
import type { Phase } from './phases.js';
import { ASIDE, type Attempt, EVICTED, folderOf, stagedPath, stagingFolder, TAKEN } from './names.js';
import { statLatest } from './reading.js';
import { inStagingFolder, removeIfEmpty, tryRemoveFolder } from './staging-folder.js';

// Evicting takes three steps, so that no crash can leave a staged file gone and nobody able to tell why:
//   1. `evict` renames it. That rename and its writer's compete for one name, and exactly one wins.
//   2. The caller records the eviction in the database.
//   3. `erase` unlinks it, which also stops a late `link`, since NFS links by handle.

/** `linked`: it had another name when it was evicted, so a `link` has published it. */
export type Eviction = 'evicted' | 'linked' | 'gone';

/** The attempts at a key that a listing of the staging folder shows. */
export function attemptsIn(listing: string[], key: Key): string[] {
  const ids = listing
    .filter((name) => name.startsWith(key) && !name.endsWith(TAKEN))
    .map((name) => name.split('.', 2).join('.'));
  return [...new Set(ids)];
}

/** A listing that no cache has a part in: creating a name in the folder outdates this host's copy of it. */
export function listAfresh(phase: Phase, staging: string): string[] {
  return inStagingFolder(phase, staging, () => {
    refreshNow(staging);
    return fs.readdirSync(staging);
  });
}

/**
 * Makes sure that an attempt's rename can no longer succeed.
 * `gone` proves nothing by itself: the file was published, or an earlier eviction has been recorded and erased.
 */
export function evict(phase: Phase, attempt: Attempt): Eviction {
  const staging = stagingFolder(attempt.target);
  for (let tries = 0; tries < 5; tries++) {
    const asideIsUnused = tryRemoveFolder(stagedPath(attempt, ASIDE));
    // The listing decides, not this call: NFS can report a failure for a rename that it made.
    ignoring([...GONE, 'EIO'], () => fs.renameSync(stagedPath(attempt), stagedPath(attempt, EVICTED)));
    const listing = listAfresh(phase, staging);
    if (listing.includes(attempt.id) || (asideIsUnused && listing.includes(attempt.id + ASIDE))) continue;

    const stopped = listing.includes(attempt.id + EVICTED);
    if (!asideIsUnused) emptyAside(attempt, stopped);
    if (!stopped) return 'gone';
    const links = ignoring(GONE, () => fs.lstatSync(stagedPath(attempt, EVICTED)).nlink);
    if (links === undefined) return 'gone';
    return links > 1 ? 'linked' : 'evicted';
  }
  throw new PathlockError('WRITE_FAILED', `cannot evict ${stagedPath(attempt)}`, {
    hint: 'Check the mount and the file server, then try again.',
    path: attempt.target,
  });
}

export function erase(attempt: Attempt): void {
  // EBUSY: its writer is on this NFS client and has it open. Only a rename could have published it then.
  ignoring([...GONE, 'EBUSY'], () => fs.unlinkSync(stagedPath(attempt, EVICTED)));
}

/** A writer that was stopped between its two renames has left the only copy of its target aside. */
function emptyAside(attempt: Attempt, stopped: boolean): void {
  const folder = folderOf(attempt.target);
  const aside = stagedPath(attempt, ASIDE);
  refreshNow(folder);
  // The name comes from the listing, since names that differ in case share a key.
  for (const name of ignoring(GONE, () => (refreshNow(aside), fs.readdirSync(aside))) ?? []) {
    if (stopped && !statLatest(childOf(folder, name), true)) {
      ignoring(GONE, () => fs.renameSync(childOf(aside, name), childOf(folder, name)));
      syncFolder(folder);
    } else {
      ignoring([...GONE, 'EBUSY', 'EACCES'], () => fs.unlinkSync(childOf(aside, name)));
    }
  }
  removeIfEmpty(aside);
}
