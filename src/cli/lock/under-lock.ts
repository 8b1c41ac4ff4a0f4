import { resolve } from 'node:path';
import { ioTimeoutMs } from '../../config/environment.js';
import type { OpenShare } from '../../files/open-share.js';
import type { LockName } from '../../files/path-locks.js';
import type { HeldLocks } from '../../locks/held-locks.js';
import { Period } from '../../locks/period.js';
import { timeLeft } from '../../locks/wait-deadline.js';
import { Runtime } from '../../runtime/runtime.js';
import { type Key, keyOfName } from '../../share/key.js';
import { absoluteFrom } from '../../share/paths.js';
import { ignore, unlessAborted } from '../../support/async.js';
import { hasCode } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { note, say } from '../output.js';
import { describeHolders, waitNotice } from '../waiting.js';
import { type LockFlags, timeoutOf } from './flags.js';

/** A short -w still leaves a healthy mount this long to answer. */
const MIN_IO_TIMEOUT_MS = 2000;

/** Takes the lock that the flags ask for, on `path` or else on their name, and gives the exit code. */
export async function underLock(
  path: string | undefined,
  flags: LockFlags,
  signal: AbortSignal,
  work: (held: HeldLocks) => Promise<number>,
): Promise<number> {
  const timeout = timeoutOf(flags);
  const ioTimeout = Math.min(ioTimeoutMs(), timeout ? Math.max(timeout, MIN_IO_TIMEOUT_MS) : Infinity);
  const started = now();
  const wanted: (LockName | { share: OpenShare; given: string })[] = [];
  let runtime: Runtime;
  if (path === undefined) {
    runtime = await Runtime.connect({ ...flags, ioTimeout }, { timeout, signal });
    wanted.push({ name: flags.name! });
  } else {
    const opened = await Runtime.forPath(path, { ...flags, ioTimeout }, { timeout, signal });
    runtime = opened.runtime;
    wanted.push({ share: opened.share, given: absoluteFrom(process.cwd(), path) });
  }
  const { locks } = runtime;
  const keyOf = async (each: (typeof wanted)[number]): Promise<Key> =>
    'name' in each ? keyOfName(each.name) : each.share.keyOf(each.given);
  const keys = (): Promise<Key[]> => unlessAborted(Promise.all(wanted.map(keyOf)), signal);
  const notice = waitNotice(locks, path ?? flags.name!, keys, flags.verbose);
  let held: HeldLocks | undefined;
  try {
    for (const given of (flags.also ?? []).map((also) => absoluteFrom(process.cwd(), also)))
      wanted.push({ share: await unlessAborted(runtime.open(given), signal), given });
    const { shared, slots, oncePer, force } = flags;
    const period = oncePer === undefined || force ? undefined : await Period.begin(locks, (await keys())[0]!, oncePer);
    const options = {
      shared,
      slots,
      timeout: timeLeft(timeout, started),
      signal,
      onWait: notice.onWait,
      needsFolder: true,
    };
    held = await runtime.lock(wanted, options).finally(notice.cancel);
    if (flags.verbose) await say(`pathlock: getting lock took ${((now() - started) / 1000).toFixed(6)} seconds`);
    if (await period?.isCovered(locks)) {
      const skipping = 'skipping: it has already succeeded in this period';
      if (flags.verbose) await say(`pathlock: ${skipping}`);
      else if (process.stderr.isTTY) note(`${skipping}. To run it anyway, add --force`);
      return 0;
    }
    const status = await work(held);
    const noting = period?.noteRun(runtime.database, path === undefined ? flags.name! : resolve(path), status === 0);
    // A failed command's exit code matters more than the note of it.
    await (status === 0 ? noting : noting?.catch(ignore));
    return status;
  } catch (error) {
    if (held || !hasCode(error, 'TIMEOUT')) throw error;
    if (flags.verbose)
      note(
        `${timeout === 0 ? 'failed to get lock' : 'timeout while waiting to get lock'}: ${await describeHolders(locks, await keys())}`,
      );
    return flags.conflictExitCode;
  } finally {
    if (held) await locks.releaseAfterChildren(held);
    await runtime.closeShares();
    void runtime.close();
  }
}
