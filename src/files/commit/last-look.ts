import { hasSameRights, isSameContent, isSameFile, isUnchanged } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { driverOf } from '../fs/drivers.js';
import { at, statAt } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { stagingOf } from './landing.js';
import { purposeOf, SPARE } from './layout.js';
import type { Staged } from './steps.js';

// The fence stops other writers that use pathlock. These checks, just before a commit, catch programs that do not.

const [SHARED_WAIT_MS, LONE_WAIT_MS] = [2, 20];

/** Whether the attempt's folder is still the one that the server has at its path. */
export function isFolderInPlace(phase: Phase, { relative, folder, isPathUnchecked }: Staged): boolean {
  const current = phase.folder(splitPath(relative)[0]);
  if (current?.id !== folder.id) return false;
  // The staging folder was judged safe by the rights that this host had cached.
  return !isPathUnchecked || hasSameRights(current.stat, folder.stat);
}

export function isTargetAsRead(phase: Phase, staged: Staged): boolean {
  const { folder, name, base, id } = staged;
  const driver = driverOf(folder);
  const current = driver.statLatest(folder, name);
  // Staging a move gives the file a second name, which changes its ctime.
  const isOnlyLinked =
    purposeOf(id) === 'member' && base && current && current.nlink > 1 && isSameContent(base, current);
  if (!isOnlyLinked && !isUnchanged(base, current)) return false;
  if (!base || !driver.dropCachedInode) return true;
  // An evicted writer must not touch the target: that would only make its successor start again.
  const staging = stagingOf(phase, staged);
  if (statAt(staging, id)) driver.dropCachedInode(folder, name, at(staging, id + SPARE));
  return isSameFile(base, statAt(folder, name));
}

/** The database's answer is usually on its way, and a short wait costs less than a second call. */
export function isLockConfirmed(phase: Phase, flag: Int32Array): boolean {
  // A call that has helpers has its thread to itself, and holds up nobody.
  phase.once('confirmation', () => Atomics.wait(flag, 0, 0, phase.hasHelpers ? LONE_WAIT_MS : SHARED_WAIT_MS));
  return Atomics.load(flag, 0) === 1;
}
