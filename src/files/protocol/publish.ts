import { isSameContent, isSameFile, isUnchanged, type LiveStat, SET_ID } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { ignore, together } from '../../support/async.js';
import { isErrno } from '../../support/errno.js';
import { pathOf } from '../fs/folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { ShareTree } from '../fs/tree.js';
import { assertRoom } from './append-checks.js';
import { receiptName } from './evict.js';
import { append, create, type Tidy, remove, replace } from './landing.js';
import { purposeOf, SPARE } from './layout.js';
import { retireByLink } from './retire.js';
import type { Staged } from './types.js';

// The general path, from where the new content is known: write it, look at the target once more, and put it in place.

export interface PublishOptions {
  /** The database's answer, which travels while we sync. */
  lockConfirmed: Promise<unknown>;
  isLocked: () => boolean;
  /** Throws if the lock has been lost. */
  assertLocked: () => void;
  /** Publish a new file by a link, which cannot replace one that a cache has kept from us. */
  byLink: boolean;
  /** Give the version that is replaced a hidden name first. */
  retiresBase: boolean;
  /** A rule will ask about this attempt, until it has recorded the outcome. */
  keepsEvidence: boolean;
}

export type PublishResult =
  /**
   * - `changed`: the target is not the version that was read, or its folder is no longer at the path.
   * - `overtaken`: the same, found after an append was committed. It has evicted itself.
   */
  | { kind: 'published' | 'changed' | 'overtaken' | 'cannot retire' }
  /** `doubtful`: the rename or link reported an error, which does not prove that it failed. */
  | { kind: 'doubtful' | 'unsynced'; error: unknown };

/** An error that this throws came before the rename, so the target is untouched. */
export async function publish(
  tree: ShareTree,
  staged: Staged,
  tail: Uint8Array,
  options: PublishOptions,
): Promise<PublishResult> {
  await together([seal(staged, tail), options.lockConfirmed]);
  const purpose = purposeOf(staged.id);
  if (purpose === 'append') await assertRoom(staged.folder, staged.file!.writtenBytes);
  if (!(await isAsRead(tree, staged))) return { kind: 'changed' };
  options.assertLocked();
  if (options.retiresBase) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    await staged.staging.assertPresent(staged.id);
    if (!(await retireByLink(staged, staged.id))) return { kind: 'cannot retire' };
  }
  if (purpose === 'append') return land(staged, () => append(staged, options));
  return land(staged, () => (purpose === 'remove' ? remove : options.byLink ? create : replace)(staged));
}

/** Writes the last bytes, syncs and closes, unless that has been done. */
async function seal({ folder, file, base }: Staged, tail: Uint8Array): Promise<void> {
  if (!file || file.descriptor < 0) return;
  await file.write(tail);
  // A write clears the setuid and setgid bits, which may come back only for the same owner and group.
  const written = base && base.stat.mode & SET_ID ? await file.stat() : undefined;
  if (written && base && written.uid === base.stat.uid && written.gid === base.stat.gid)
    await folder.fs.fchmod(file.descriptor, base.stat.mode & 0o7777);
  await file.sync();
  await file.close();
}

/** Seals a staged file that an intent or a plan will name, and leaves a receipt for its rename. Both have to survive a power cut. */
export async function sealForIntent(staged: Staged, tail: Uint8Array): Promise<LiveStat> {
  await seal(staged, tail);
  const { staging } = staged;
  const sealed = { ...staged.stat, ...(await staging.statOf(staged.id)) };
  if (purposeOf(staged.id) === 'replace') await staging.createEmpty(receiptName(staged.id, sealed));
  await together([staging.sync(), staged.folder.sync()]);
  return sealed;
}

/** The fence stops other writers that use pathlock. This look, just before a commit, catches programs that do not. */
export async function isAsRead(tree: ShareTree, staged: Staged): Promise<boolean> {
  const { folder, staging, name, id, relative } = staged;
  const base = staged.base?.stat;
  const [current, isInPlace] = await together([folder.statLatest(name), tree.stillHas(splitPath(relative)[0], folder)]);
  // Staging a move gives the file a second name, which changes its ctime.
  const isOnlyLinked =
    purposeOf(id) === 'member' && base && current && current.nlink > 1 && isSameContent(base, current);
  if (!isInPlace || (!isOnlyLinked && !isUnchanged(base, current))) return false;
  if (!base || !folder.dropCachedInode) return true;
  // An evicted writer must not touch the target: that would only make its successor start again.
  if (await staging.statOf(id)) await folder.dropCachedInode(name, { folder: staging, name: id + SPARE });
  return isSameFile(base, await folder.statOf(name));
}

/** Takes the step at which an attempt takes effect, and makes that durable. */
export async function land(staged: Staged, step: () => Promise<Tidy | 'overtaken' | void>): Promise<PublishResult> {
  const { folder, name, id } = staged;
  let landed: Tidy | 'overtaken' | void;
  try {
    landed = await step();
  } catch (error) {
    const cause = isErrno(error, 'EBUSY', 'EXDEV') && mountPointError(pathOf(staged), await folder.fs.readMounts());
    return { kind: 'doubtful', error: cause || error };
  }
  if (landed === 'overtaken') return { kind: landed };
  try {
    if (purposeOf(id) !== 'append') await folder.sync(name);
  } catch (error) {
    return { kind: 'unsynced', error };
  }
  // The update stands even if this fails, and the next writer removes what is left.
  if (landed) await landed().catch(ignore);
  return { kind: 'published' };
}
