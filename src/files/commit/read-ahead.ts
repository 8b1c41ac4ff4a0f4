import fs from 'node:fs';
import { isRegular, isUnchanged, type LiveStat } from '../../share/file-stat.js';
import { withDescriptor } from '../../support/close-quietly.js';
import { type Attributes, readAttributes } from '../fs/attributes.js';
import { type Opened, readStart, SMALL_FILE_BYTES } from '../fs/content-io.js';
import type { OpenListing } from '../fs/driver.js';
import { driverOf } from '../fs/drivers.js';
import { at, type Entry, type Folder, statOpen } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { newSharedFlag, raiseFlag } from '../io/shared-buffer.js';
import { STAGING_FOLDER } from './layout.js';

// The fence demands that a writer reads after it has listed. Reading while it lists is just as good, if a look at the
// target after the listing proves that the version read is still there. Equal stats alone do not prove that: a later
// version can get the same inode number, and within one tick of the server's clock the same times. But a version whose
// ctime is older than our staged file has existed ever since we staged. If we read after we staged, the file that we read
// existed beside it, and two files that exist at once cannot share an inode number.

export interface ReadAhead {
  /** Lets the read begin. Call it once the staged file exists, or never will. */
  begin(): void;
  /** Gives what was read, if it is provably `latest`, which is the target as seen behind the fence. */
  take(latest: LiveStat | undefined, staged: LiveStat): { content: Opened; attributes: Attributes } | undefined;
}

/** Renews what this host has cached of a target and of its staging folder, side by side. Gives that folder, open for listing. */
export function warmUp(phase: Phase, target: Entry): OpenListing | undefined {
  const { folder } = target;
  const driver = driverOf(folder);
  const rechecked = phase.hasHelpers && driver.openUncached ? phase.beside(recheckName, target) : undefined;
  const opened = phase.once(`open listing ${folder.id}`, () => {
    const listing = driver.openListing?.(folder, STAGING_FOLDER);
    phase.atEnd(() => listing?.close());
    return listing;
  });
  rechecked?.result();
  return opened;
}

/** Has helpers read a small target and its attributes. Gives nothing if there are none, or it is not worth their while. */
export function readAhead(phase: Phase, target: Entry, seen: LiveStat | undefined): ReadAhead | undefined {
  if (!phase.hasHelpers || !driverOf(target.folder).openUncached || !seen || seen.size > SMALL_FILE_BYTES)
    return undefined;
  const isStaged = newSharedFlag();
  const content = phase.beside(readOnceStaged, { target, isStaged });
  const attributes = phase.beside(attributesOf, target);
  return {
    begin: () => raiseFlag(isStaged),
    take(latest, staged) {
      try {
        const read = { content: content.result()!, attributes: attributes.result() };
        // The link before the rename needs this answer, which can travel while the staged file gets its rights.
        phase.beside(askAccess, target);
        const isProven = read.content && isUnchanged(seen, latest) && isUnchanged(read.content.stat, latest);
        return isProven && latest!.ctimeMs < staged.ctimeMs ? read : undefined;
      } catch {
        // The caller's own read meets the error again, unless it concerned an earlier version.
        return undefined;
      }
    },
  };
}

export function readOnceStaged(
  _: Phase,
  { target: { folder, name }, isStaged }: { target: Entry; isStaged: Int32Array },
): Opened | undefined {
  const opened = driverOf(folder).openUncached!(folder, name);
  return withDescriptor(opened, (descriptor) => {
    const stat = statOpen(descriptor);
    if (!isRegular(stat) || stat.size > SMALL_FILE_BYTES) return undefined;
    Atomics.wait(isStaged, 0, 0);
    const bytes = readStart(descriptor, stat.size);
    return bytes.length === stat.size ? { stat, bytes } : undefined;
  });
}

export const attributesOf = (_: Phase, { folder, name }: Entry): Attributes => readAttributes(at(folder, name));

export const recheckName = (_: Phase, { folder, name }: Entry): void => driverOf(folder).recheckName(folder, name);

export const renewFolderStat = (_: Phase, { descriptor }: Folder): void => void statOpen(descriptor);

export const askAccess = (_: Phase, { folder, name }: Entry): void =>
  fs.accessSync(at(folder, name), fs.constants.W_OK);
