import type { Driver } from './driver.js';
import { statAt } from './folder.js';
import { createSibling, forceLookup, removeSibling, unknown } from './unknown.js';

/** The kernel's NFS client can recheck a name that it has cached as present, but not one that it has cached as absent. */
export const nfs: Driver = {
  ...unknown,
  recheckName: forceLookup,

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
