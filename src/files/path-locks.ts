import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import { acquireWithSlots, type SlotOptions } from '../locks/slots.js';
import type { LockTarget } from '../locks/types.js';
import { keyOf, keyOfName } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { childOf, likelyRelative, missingFolder, splitPath } from '../share/paths.js';
import { unlessAborted } from '../support/async.js';
import { allowing, fileError, GONE, READ_ONLY, rootErrno } from '../support/errno.js';
import { now } from '../support/time.js';
import { type EndedAttempt, evictAll, hasNewVerdict } from './protocol/evict.js';
import { Commit } from './protocol/commit.js';
import type { CommitServices, ShareFinder } from './protocol/types.js';
import { RetryCommit } from './protocol/errors.js';
import { prepareGuardedPaths } from './guarded-paths.js';
import { refreshEntry } from './plain-view.js';
import { mayBeHidden, visibleStaging } from './read.js';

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
    likelyRelative(share.info.root, given) ?? share.tree.locate(given);
  for (let names = await unlessAborted(Promise.all(paths.map(locate)), signal); ;) {
    const locked = names;
    const targets = paths.map(({ share }, index) => lockTarget(share.info, locked[index]!));
    const held = await acquireWithSlots(locks, [...targets, ...named], options);
    try {
      await held.outwaitEarlierHolders(signal, timeout ? started + timeout : Infinity);
      signal?.throwIfAborted();
      if (held.isNested) await held.confirmOuterLocks();
      const prepare = (): Promise<string[]> =>
        Promise.all(
          paths.map((each, index) => prepareLocked(each, locked[index]!, held, options).catch(cannotLock(each))),
        );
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

/**
 * Prepares a path for the holder of its lock, who may read it with any program: evicts its writers, then refreshes it.
 * Resolves to the path's real name, which is what should have been locked.
 */
async function prepareLocked(
  { share, given }: LockablePath,
  locked: string,
  held: HeldLocks,
  { needsFolder }: PathLockOptions,
): Promise<string> {
  const { info, tree, recovery } = share;
  using place = await tree.resolve(given);
  const { relative, folder, name } = place;
  if (relative === locked && !folder && needsFolder)
    throw missingFolder(given, childOf(info.root, splitPath(relative)[0]));
  if (relative !== locked || !folder) return relative;
  for (const ended: EndedAttempt[] = []; !held.lost;) {
    using found = await visibleStaging(folder);
    if (folder.isLocal && !found) break;
    const key = keyOf(info.id, relative);
    // Inside a rewrite of the file, its attempt is the caller's own.
    const isOwn = held.isInsideRewriteOf(key);
    const evicting =
      found && !isOwn ? evictAll({ tree, folder, staging: found.staging, key, name }, found.listing) : undefined;
    const attempts = (await evicting?.catch(unlessRefused([...GONE, ...READ_ONLY]))) ?? [];
    if (hasNewVerdict(attempts, ended)) {
      for (const attempt of attempts) await recovery.record(folder, attempt).catch(unlessRefused(READ_ONLY));
      ended.push(...attempts);
      continue;
    }
    const stat = await refreshEntry(folder, name);
    // By custom `n.lock` stands for `n`, which its holders may write with any program, so that nothing is on record.
    if (/.\.lock$/i.test(name))
      await allowing([...GONE, 'EACCES'], refreshEntry(folder, name.slice(0, -'.lock'.length)));
    if (!stat && !isOwn && (await mayBeHidden(found, { key, name })))
      await Commit.repair(share, held, { relative, key });
    break;
  }
  return relative;
}

/** A user who may not end an attempt here may not write here either, and so has no update to lose. */
function unlessRefused(names: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!names.includes(rootErrno(error) ?? '')) throw error;
  };
}

function cannotLock({ given }: LockablePath): (error: unknown) => Promise<never> {
  return (error) => Promise.reject(fileError('CANNOT_OPEN', 'lock', given, error));
}
