import path from 'node:path';
import type { HeldLocks } from '../locks/held-locks.js';
import type { AcquireOptions, LockManager } from '../locks/lock-manager.js';
import type { LockTarget } from '../locks/types.js';
import { keyOf } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { childOf, relativeTo } from '../share/paths.js';

/** A path to lock, and the means to resolve it. */
export interface LockablePath {
  share: ShareRoot;
  given: string;
  locate: (given: string) => string | Promise<string>;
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

/** Locks paths for work that the fence does not cover. */
export async function lockPaths(
  locks: LockManager,
  paths: LockablePath[],
  options: AcquireOptions,
): Promise<HeldLocks> {
  const likely = paths.map(({ share, given }) => likelyRelative(share.root, given));
  let names = likely.includes(undefined) ? await locateAll(paths) : (likely as string[]);
  for (;;) {
    const targets = paths.map(({ share }, index) => lockTarget(share, names[index]!));
    const held = await locks.acquire(targets, options);
    try {
      const locked = names;
      names = paths.length === 1 ? [await paths[0]!.locate(paths[0]!.given)] : await locateAll(paths);
      if (names.every((name, index) => name === locked[index])) {
        const settling = held.outwaitEarlierHolders(options.signal);
        if (settling) await settling;
        if (held.isNested) {
          await held.confirmOuterLocks();
          held.watchOuterLocks();
        }
        options.signal?.throwIfAborted();
        if (!held.lost) return held;
      }
    } catch (error) {
      await held.release();
      throw error;
    }
    await held.release();
  }
}

function locateAll(paths: LockablePath[]): Promise<string[]> {
  return Promise.all(paths.map(({ given, locate }) => Promise.resolve(locate(given))));
}
