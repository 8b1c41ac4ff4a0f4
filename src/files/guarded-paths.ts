import type { Queryable } from '../db/database.js';
import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { OuterLock } from '../locks/nesting.js';
import { type Key, keyOf } from '../share/key.js';
import { childOf } from '../share/paths.js';
import { fileError, isErrno, READ_ONLY } from '../support/errno.js';
import { hasCode, PathlockError } from '../support/errors.js';
import { Commit } from './protocol/commit.js';
import { dropGuardedWrite, listGuardedWrites } from './protocol/guarded-writes.js';
import { listGuardedShares, listUnrefreshed, noteRefreshed } from './protocol/guarded-log.js';
import type { CommitServices, ShareFinder } from './protocol/types.js';
import { cacheId, refreshPath, wasCachedStale } from './plain-view.js';
import { openLatest } from './read.js';

// A lock may guard other paths than its own, as `n.lock` guards `n`, and its holder may read those with any program. So
// the holder must neither be overtaken by an earlier holder's write, nor get an earlier version from this host's cache.

const REFRESHES_AT_ONCE = 64;

/** Readies what a lock guards for its new holder. Resolves to whether a write had to be evicted. */
export async function prepareGuardedPaths(
  locks: LockManager,
  shares: CommitServices[],
  held: HeldLocks,
  findShare = shares[0]?.findShare,
): Promise<boolean> {
  const { all, exclusive } = held.guardingKeys();
  if (all.length === 0) return false;
  const find: ShareFinder = async (id) => shares.find(({ info }) => info.id === id) ?? findShare?.(id);
  const hasEvicted = await evictWrites(locks, exclusive, find);
  for (const { key, shareId } of await listGuardedShares(locks, all)) {
    const share = await find(shareId);
    if (share) await refreshWritten(locks, key, share);
  }
  return hasEvicted;
}

/**
 * Gives the error for a change that replaces a file unseen, if its caller may have read an earlier version. That can be so
 * under a lock on another path, when the file's last change was made without that lock and so was not refreshed.
 */
export async function findStaleView(
  { info, tree }: CommitServices,
  relative: string,
  enclosingLocks: OuterLock[],
): Promise<PathlockError | undefined> {
  const key = keyOf(info.id, relative);
  const isGuarded = enclosingLocks.some(({ shared }) => !shared) && enclosingLocks.every((lock) => lock.key !== key);
  if (!isGuarded || !(await wasCachedStale(tree, relative))) return undefined;
  const path = childOf(info.root, relative);
  return new PathlockError('CONFLICT', `this host had an earlier version of ${path} cached, and may have read that`, {
    hint: 'Nothing was written, and the cache is up to date now. Run the job again, or have it lock this file too.',
    path,
  });
}

async function evictWrites(locks: Queryable, keys: Key[], find: ShareFinder): Promise<boolean> {
  const writes = keys.length > 0 ? await listGuardedWrites(locks, keys) : [];
  for (const { id, shareId, path: relative, folderIno } of writes) {
    const share = await find(shareId);
    if (!share) continue;
    const { tree, recovery, database } = share;
    try {
      await recovery.verdictOn({ id, relative, folderIno });
      // The new holder is about to read that file, perhaps with a program that knows nothing of backups.
      using place = await tree.place(relative);
      const opened = await openLatest(tree, place);
      if (opened.kind === 'file') await opened.content.close();
      if (opened.kind === 'interrupted')
        await Commit.repair(share, undefined, { relative, key: keyOf(shareId, relative) });
    } catch (error) {
      // A user who may not evict there may not write there either, and so has no update to lose.
      if (isErrno(error, ...READ_ONLY)) continue;
      throw fileError('WRITE_FAILED', 'stop an earlier write to', childOf(share.info.root, relative), error);
    }
    await dropGuardedWrite(database, id);
  }
  return writes.length > 0;
}

async function refreshWritten(locks: Queryable, key: Key, share: CommitServices): Promise<void> {
  const mount = await cacheId(share.tree);
  if (mount === undefined) return;
  const view = { key, shareId: share.info.id, mount };
  const { paths, through } = await listUnrefreshed(locks, view);
  for (let done = 0; done < paths.length; done += REFRESHES_AT_ONCE)
    await Promise.all(paths.slice(done, done + REFRESHES_AT_ONCE).map((path) => refreshGuarded(share, path)));
  if (through !== undefined) await noteRefreshed(locks, view, through);
}

/** A file that this user cannot reach cannot be read stale either. */
async function refreshGuarded({ info, tree }: CommitServices, relative: string): Promise<void> {
  await refreshPath(tree, relative).catch((error: unknown) => {
    if (isErrno(error, ...READ_ONLY, 'ENAMETOOLONG') || hasCode(error, 'NOT_A_SHARE')) return;
    throw fileError('CANNOT_OPEN', 'refresh', childOf(info.root, relative), error);
  });
}
