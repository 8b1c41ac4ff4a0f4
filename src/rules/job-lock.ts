import { lockTarget } from '../files/path-locks.js';
import type { Hold } from '../locks/hold.js';
import { inheritedLocks, runInScope } from '../locks/nesting.js';
import type { RuleContext } from './context.js';

const BUSY_PATIENCE_MS = 1000;

/**
 * Runs a job inside the lock on a path, and inside those that the agent itself was started under. A job whose path is
 * busy goes back to the queue rather than keep a slot.
 */
export async function withJobLock(
  { locks, mount, rule, shutdown }: RuleContext,
  path: string,
  job: (hold: Hold) => Promise<void>,
): Promise<void> {
  const hold = await locks.acquire([lockTarget(mount.share, path)], {
    timeout: BUSY_PATIENCE_MS,
    outer: inheritedLocks(),
  });
  try {
    // The fence does not cover what a `run` does.
    const { kind } = rule.config.action;
    if (kind === 'run' || kind === 'batch') await hold.outwaitEarlierHolders(shutdown);
    await runInScope(
      () => [...hold.asOuterLocks(), ...inheritedLocks()],
      () => job(hold),
    );
  } finally {
    void hold.release();
  }
}
