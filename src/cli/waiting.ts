import { describeUse, listLockUsers } from '../locks/holders.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Key } from '../share/key.js';
import { ignore } from '../support/async.js';
import { note } from './output.js';

const LONG_WAIT_MS = 1000;

export async function describeHolders(locks: LockManager, keys: Key[]): Promise<string> {
  const users = await listLockUsers(locks, keys).catch(() => []);
  const holders = users.filter(({ state, pid }) => state === 'holding' && pid !== process.pid);
  const names = holders.map(describeUse);
  return names.length > 0 ? `held by ${[...new Set(names)].join(', ')}` : 'held by someone who has just left';
}

/** Says who holds the lock: at once if verbose, and otherwise on a terminal once the wait grows long. */
export function waitNotice(
  locks: LockManager,
  path: string,
  keys: () => Key[] | Promise<Key[]>,
  verbose = false,
): { onWait: () => void; cancel: () => void } {
  let timer: NodeJS.Timeout | undefined;
  let cancelled = false;
  const tell = async (): Promise<void> => {
    const holders = await describeHolders(locks, await keys());
    if (!cancelled) note(`waiting for ${path}, ${holders}`);
  };
  return {
    onWait() {
      if (verbose || process.stderr.isTTY)
        timer ??= setTimeout(() => void tell().catch(ignore), verbose ? 0 : LONG_WAIT_MS);
    },
    cancel() {
      cancelled = true;
      clearTimeout(timer);
    },
  };
}
