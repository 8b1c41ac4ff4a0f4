import fs from 'node:fs';
import { ignore } from '../../support/async.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, MISSING } from '../../support/errno.js';
import type { Driver } from './driver.js';
import { at, openPlace, statAt, withOpenFolder } from './folder.js';
import { dropCachedPages } from './fuse.js';
import { flagsFor, openIfThere, READING } from './local.js';
import { forceLookup, unknown } from './unknown.js';

const { O_DIRECT } = fs.constants;

/** The kernel's NFS client can recheck a name that it has cached as present, but not one that it has cached as absent. */
export const nfs: Driver = {
  ...unknown,
  recheckName: forceLookup,
  /** The server stores a change to a folder before it answers, so the client's fsync of a folder does nothing. */
  syncFolder: ignore,

  /** The client sends whole cached pages, so a late writer could put stale bytes beside its own. O_DIRECT sends only those. */
  openLatest(folder, name, toWrite) {
    if (!toWrite) return unknown.openLatest(folder, name);
    const open = (): number | undefined => openIfThere(folder, name, flagsFor(true) | O_DIRECT);
    // If the name led to a version that is gone, the first failure has cleared that from the cache.
    return ignoring(GONE, () => (forceLookup(folder, name), open())) ?? open();
  },

  /** With O_DIRECT the client also declines a delegation, which would have to be given back before the rename. */
  openUncached: (folder, name) => openIfThere(folder, name, READING | O_DIRECT),

  /** The answer to a look-up carries the file's attributes. */
  statLatest: (folder, name) => (forceLookup(folder, name) && statAt(folder, name)) || unknown.statLatest(folder, name),

  /** Opening a folder fetches its attributes, which saves the request of the stat that follows. */
  openListing(folder, name) {
    const descriptor = ignoring([...MISSING, 'EACCES'], () => openPlace(at(folder, name)));
    if (descriptor === undefined) return undefined;
    let opened: fs.Dir | undefined;
    try {
      opened = ignoring([...GONE, 'EACCES'], () => fs.opendirSync(at({ descriptor })));
    } finally {
      if (!opened) closeQuietly(descriptor);
    }
    // Node goes through the descriptor again for each name whose type the server does not give.
    const close = (): void => (closeQuietly(descriptor), ignoring([...GONE, 'EIO'], () => opened!.closeSync()));
    return opened && { read: () => ignoring(GONE, () => namesIn(opened)), close };
  },

  /** Where timestamps are fine, the client notices from the folder's own that it has changed, which saves a listing. */
  forgetAbsences(folder) {
    if (folder.stat.ctimeMs % 1000 === 0 || !withOpenFolder(folder, () => true)) this.refreshFolder(folder);
  },

  forgetListing: (folder) => withOpenFolder(folder, dropCachedPages),

  refreshRenewsStat: true,
  refreshFile(folder, name, refresh) {
    forceLookup(folder, name);
    if (!statAt(folder, name)) refresh();
  },
};

function namesIn(folder: fs.Dir): string[] {
  const names: string[] = [];
  for (let entry; (entry = folder.readSync());) names.push(entry.name);
  return names;
}
