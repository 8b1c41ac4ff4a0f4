import path from 'node:path';
import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import { acquireWithSlots, type SlotOptions } from '../locks/slots.js';
import type { LockTarget } from '../locks/types.js';
import { type Key, keyOf, keyOfName } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { childOf, missingFolder, relativeTo, splitPath } from '../share/paths.js';
import { unlessAborted } from '../support/async.js';
import { fileError, isErrno, READ_ONLY, rootErrno } from '../support/errno.js';
import { now } from '../support/time.js';
import type { EndedAttempt } from './commit/evict.js';
import { Commit } from './commit/commit.js';
import type { CommitServices } from './commit/types.js';
import { RetryCommit } from './commit/errors.js';
import { dropGuardedWrite, listGuardedWrites } from './commit/guarded-writes.js';
import { Content } from './content.js';

export interface LockablePath {
  share: CommitServices;
  /** Absolute. */
  given: string;
}

export interface PathLockOptions extends SlotOptions {
  /** Refuse a path whose folder is not there. */
  needsFolder?: boolean;
  /** Finds a share that an earlier holder was writing in, if it is not one of the paths' own. */
  findShare?: ShareFinder;
}

export type ShareFinder = (shareId: string) => Promise<CommitServices | undefined>;

/** A lock that belongs to no share. */
export interface LockName {
  name: string;
}

/**
 * What an absolute path resolves to if it has no symlinks in it. Locking that first and checking afterwards resolves
 * most paths once, where checking before as well would do it twice.
 */
export function likelyRelative(root: string, given: string): string | undefined {
  if (!/\/\.|\/\/|\/$/.test(given)) return relativeTo(root, given);
  return /\/\.\.(\/|$)/.test(given) ? undefined : relativeTo(root, path.resolve(given));
}

export function lockTarget(share: ShareRoot, relative: string): LockTarget {
  return { key: keyOf(share.id, relative), path: childOf(share.root, relative) };
}

/**
 * Locks paths for a caller that reads and writes them itself. By the time this resolves, nothing that an earlier holder
 * wrote through pathlock can still land, and this host sees the paths as the server has them.
 */
export async function lockPaths(
  locks: LockManager,
  wanted: (LockablePath | LockName)[],
  options: PathLockOptions,
): Promise<HeldLocks> {
  const { signal, timeout } = options;
  const paths = wanted.filter((each) => 'share' in each);
  const named = wanted.flatMap((each) =>
    'name' in each ? { key: keyOfName(each.name), path: `name ${each.name}` } : [],
  );
  const started = now();
  const locate = async ({ share, given }: LockablePath): Promise<string> =>
    likelyRelative(share.info.root, given) ?? share.io.call('locate', given);
  for (let names = await unlessAborted(Promise.all(paths.map(locate)), signal); ;) {
    const locked = names;
    const targets = paths.map(({ share }, index) => lockTarget(share.info, locked[index]!));
    const held = await acquireWithSlots(locks, [...targets, ...named], options);
    try {
      await held.outwaitEarlierHolders(signal, timeout ? started + timeout : Infinity);
      signal?.throwIfAborted();
      if (held.isNested) await held.confirmOuterLocks();
      const prepare = (): Promise<string[]> =>
        Promise.all(paths.map((each, index) => prepareLocked(each, locked[index]!, held, options)));
      const shares = paths.map(({ share }) => share);
      const guarded = evictGuardedWrites(locks, shares, held.guardingKeys(), options.findShare);
      const [hadGuarded, found] = await unlessAborted(Promise.all([guarded, prepare()]), signal);
      names = hadGuarded ? await unlessAborted(prepare(), signal) : found;
      if (names.every((name, index) => name === locked[index]) && !held.lost) {
        if (held.isNested) held.watchOuterLocks();
        return held;
      }
    } catch (error) {
      if (!held.lost || held.isNested || signal?.aborted) {
        await held.release();
        throw error instanceof RetryCommit ? error.reason : error;
      }
    }
    await held.release();
  }
}

/** Resolves to the path's real name, which is what should have been locked. */
async function prepareLocked(
  { share, given }: LockablePath,
  relative: string,
  held: HeldLocks,
  { needsFolder }: PathLockOptions,
): Promise<string> {
  const { info, io, recovery } = share;
  const key = keyOf(info.id, relative);
  const [folder] = splitPath(relative);
  const cannotLock = (error: unknown): never => {
    throw fileError('CANNOT_OPEN', 'lock', given, error);
  };
  for (const ended: EndedAttempt[] = []; !held.lost;) {
    const request = { given, relative, ended, evicts: !held.isInsideRewriteOf(key) };
    const result = await io.call('prepareLocked', request).catch(cannotLock);
    if (result.kind === 'moved') return result.relative;
    if (result.kind === 'no folder' && needsFolder) throw missingFolder(given, childOf(info.root, folder));
    if (result.kind === 'hidden') await Commit.repair(share, held, { relative, key }).catch(cannotLock);
    if (result.kind !== 'evicted others') break;
    for (const attempt of result.attempts) {
      // A user who may not finish an attempt here may not write here either.
      await recovery.record(folder, attempt).catch((error: unknown) => {
        if (!READ_ONLY.includes(rootErrno(error) ?? '')) cannotLock(error);
      });
      ended.push(attempt);
    }
  }
  return relative;
}

/** Evicts what earlier holders of some keys were writing to other paths. Resolves to whether there was anything. */
export async function evictGuardedWrites(
  locks: LockManager,
  shares: CommitServices[],
  keys: Key[],
  findShare?: ShareFinder,
): Promise<boolean> {
  const writes = keys.length > 0 ? await listGuardedWrites(locks, keys) : [];
  for (const { id, shareId, path: relative, folderIno } of writes) {
    const share = shares.find(({ info }) => info.id === shareId) ?? (await findShare?.(shareId));
    if (!share) continue;
    const { io, recovery, database } = share;
    const [, name] = splitPath(relative);
    try {
      await recovery.inFolderOf({ id, relative, folderIno }, async (place) => {
        if (place) await recovery.end({ id, place, name });
      });
      // The new holder is about to read that file, perhaps with a program that knows nothing of backups or caches.
      const opened = await io.call('openLatest', { path: relative });
      if (opened.kind === 'file') await new Content(io, relative, opened.content).close();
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
