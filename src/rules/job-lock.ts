import { prepareGuardedPaths } from '../files/guarded-paths.js';
import { lockTarget } from '../files/path-locks.js';
import type { HeldLocks } from '../locks/held-locks.js';
import { inheritedLocks, runInScope } from '../locks/nesting.js';
import { acquireWithSlots } from '../locks/slots.js';
import { hashKey } from '../share/key.js';
import type { RuleContext } from './context.js';

const BUSY_TIMEOUT_MS = 1000;

/**
 * Runs a job inside the lock on a path, and inside those that the agent itself was started under. A job whose path is
 * busy goes back to the queue rather than keep a slot.
 */
export async function withJobLock<T>(
  { locks, share, rule, shutdown }: RuleContext,
  path: string,
  job: (held: HeldLocks) => Promise<T>,
): Promise<T> {
  const held = await locks.acquire([lockTarget(share.info, path)], {
    timeout: BUSY_TIMEOUT_MS,
    outer: inheritedLocks(),
    heldFor: 'function',
  });
  try {
    const { isFenced, program } = rule.config.action;
    if (!isFenced) await held.outwaitEarlierHolders(shutdown);
    // An earlier run's program may have been writing other files through pathlock.
    if (program) await prepareGuardedPaths(locks, [share], held);
    return await runInScope(
      () => [...held.asOuterLocks(), ...inheritedLocks()],
      () => job(held),
    );
  } finally {
    void held.release();
  }
}

/** Runs a job once fewer than the rule's `total` are running over all hosts. It comes before the lock on the path. */
export async function withinTotal<T>({ locks, id, rule, shutdown }: RuleContext, job: () => Promise<T>): Promise<T> {
  const { name, totalConcurrency: slots } = rule.config;
  if (slots === undefined) return job();
  const target = { key: hashKey(`pathlock:v1:rule:${id}`), path: `rule ${name}` };
  const slot = await acquireWithSlots(locks, [target], { slots, signal: shutdown, outer: [] });
  return job().finally(() => slot.release());
}
