import path from 'node:path';
import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import { acquireWithSlots, type SlotOptions } from '../locks/slots.js';
import type { LockTarget } from '../locks/types.js';
import { keyOf, keyOfName } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { childOf, missingFolder, relativeTo, splitPath } from '../share/paths.js';
import { unlessAborted } from '../support/async.js';
import { fileError, READ_ONLY, rootErrno } from '../support/errno.js';
import { now } from '../support/time.js';
import type { EndedAttempt } from './commit/evict.js';
import { Commit } from './commit/commit.js';
import type { CommitServices, ShareFinder } from './commit/types.js';
import { RetryCommit } from './commit/errors.js';
import { prepareGuardedPaths } from './guarded-paths.js';

export interface LockablePath {
  share: CommitServices;
  /** Absolute. */
  given: string;
}

export interface PathLockOptions extends SlotOptions {
  /** Refuse a path whose folder is not there. */
  needsFolder?: boolean;
  /** For a lock on names alone, which has no share to find the others through. */
  findShare?: ShareFinder;
}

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
 * wrote through pathlock can still land, and this host sees the paths, and what they guard, as the server has them.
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
      const guarded = prepareGuardedPaths(locks, shares, held, options.findShare);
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
