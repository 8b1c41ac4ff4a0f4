import fs from 'node:fs';
import { ignoring } from '../../support/errno.js';
import type { Driver } from './driver.js';
import { statAt } from './folder.js';
import { openChecked, readOneByte } from './fuse.js';
import { flagsFor } from './local.js';
import { createSibling, forceLookup, removeSibling, unknown } from './unknown.js';

/** The kernel's NFS client can recheck a name that it has cached as present, but not one that it has cached as absent. */
export const nfs: Driver = {
  ...unknown,
  recheckName: forceLookup,

  /** The client sends whole cached pages, so a late writer could put stale bytes beside its own. O_DIRECT sends only those. */
  openLatest(folder, name, toWrite) {
    const direct = (): number | undefined =>
      openChecked(folder, name, flagsFor(true) | fs.constants.O_DIRECT, readOneByte);
    return (toWrite ? ignoring(['EINVAL'], direct) : undefined) ?? unknown.openLatest(folder, name, toWrite);
  },

  /** A new sibling is enough where timestamps are fine, which saves listing a large folder. */
  forgetAbsences(folder) {
    const sibling = folder.stat.ctimeMs % 1000 === 0 ? undefined : createSibling(folder);
    if (sibling === undefined) this.refreshFolder(folder);
    else removeSibling(folder, sibling);
  },

  refreshFile(folder, name, refresh) {
    forceLookup(folder, name);
    if (!statAt(folder, name)) refresh();
  },
};
