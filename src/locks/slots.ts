import { hashKey } from '../share/key.js';
import { checkNumber, hasCode, invalidArgument, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import type { HeldLocks } from './held-locks.js';
import type { AcquireOptions, LockManager } from './lock-manager.js';
import { outerLocks } from './nesting.js';
import type { LockTarget } from './types.js';

// A lock with slots lets several holders in. Each holds the lock's own key shared, which keeps an exclusive holder out,
// and one slot's key exclusively. PostgreSQL cannot wait for any one of several keys. So waiters stand in line for a
// further key, and the one at its head tries the slots in turn. All these keys are formats.

export interface SlotOptions extends AcquireOptions {
  slots?: number | undefined;
}

export const MAX_SLOTS = 256;
const RETRY_MS = 25;

/** Without `slots`, this is a plain `acquire`. */
export function acquireWithSlots(locks: LockManager, targets: LockTarget[], options: SlotOptions): Promise<HeldLocks> {
  if (options.slots === undefined) return locks.acquire(targets, options);
  checkNumber('slots', options.slots, 1, MAX_SLOTS, { whole: true });
  if (targets.length !== 1 || options.shared)
    throw invalidArgument('slots are for one lock that is not shared', 'Give one path or name, and leave out shared.');
  return acquireSlot(locks, targets[0]!, options.slots, options);
}

async function acquireSlot(
  locks: LockManager,
  target: LockTarget,
  slots: number,
  options: AcquireOptions,
): Promise<HeldLocks> {
  const { timeout = Infinity, signal } = options;
  const giveUpAt = now() + timeout;
  const keyFor = (part: string): string => hashKey(`pathlock:v1:slots:${target.key}:${part}`);
  const trying = { ...options, shared: true, timeout: 0 };
  // A caller that does not wait must not fail because another one happens to be at the head of the line.
  // Nor may one that is inside the lock stand behind a waiter, who is waiting for it.
  const isInside = outerLocks().some(({ key }) => key === target.key);
  const head =
    timeout === 0 || isInside ? undefined : await locks.acquire([{ ...target, key: keyFor('line') }], options);
  try {
    for (; ; await pause(RETRY_MS + slots, signal)) {
      for (let slot = 0; slot < slots; slot++) {
        const slotTarget = { key: keyFor(String(slot)), path: `${target.path} (slot ${slot})`, slot };
        try {
          return await locks.acquire([target, slotTarget], trying);
        } catch (error) {
          if (!hasCode(error, 'TIMEOUT')) throw error;
        }
      }
      if (now() >= giveUpAt) throw noFreeSlot(target.path, slots);
      options.onWait?.();
    }
  } finally {
    await head?.release();
  }
}

function noFreeSlot(path: string, slots: number): PathlockError {
  const hint = 'Wait longer, or see who holds them with pathlock status.';
  return new PathlockError('TIMEOUT', `none of the ${slots} slots of ${path} is free`, { hint, path });
}
