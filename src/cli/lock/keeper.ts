import fs from 'node:fs';
import type { HeldLocks } from '../../locks/held-locks.js';
import { heldEnvironment } from '../../locks/nesting.js';
import { linkedController } from '../../support/async.js';
import { Guard, lossGraceMs } from '../../support/command/guard.js';
import { type Process, VANISHED } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';
import { exitCodes } from '../../support/errors.js';
import { printable } from '../../support/text.js';
import { pause } from '../../support/time.js';
import { Interrupted, trapSignals } from '../signals.js';
import { Descriptor, type Sharer } from './descriptor.js';
import { type LockFlags, timeoutOf } from './flags.js';
import { keeperTitle, titleOf } from './keeper-title.js';
import { killWaiters, stopHolders } from './stop-sharers.js';
import { underLock } from './under-lock.js';

// A lock belongs to a database session, and so needs a process. `pathlock lock 9` leaves this one behind. It keeps the
// lock until no other process has the open file, and stops those that have it if the lock is lost.

/** Where a keeper gets the open file. */
export const KEPT_DESCRIPTOR = 4;
export const UNLOCK_SIGNAL = 'SIGUSR2';

const CHECK_EVERY_MS = 15;

export async function keep(flags: LockFlags): Promise<number> {
  const descriptor = await Descriptor.open(KEPT_DESCRIPTOR);
  const unlocking = new AbortController();
  const unlocked = unlocking.signal;
  // Only `pathlock lock -u` takes our name off the open file, so the same signal from anyone else frees nothing.
  process.on(UNLOCK_SIGNAL, () => descriptor.owner !== process.pid && unlocking.abort());
  const ended = trapSignals().stop;
  const waiting = linkedController(ended);
  // Two commands may ask for the lock on one open file at once. The keeper that the file names as its owner serves both.
  const isNeedless = (): boolean =>
    descriptor.owner !== process.pid && titleOf(descriptor.owner) === keeperTitle(flags);
  let abandoning: Promise<void> | undefined;
  // The waiting command was killed, so its script is going on. With -w or -n, the script checks the exit code.
  const abandon = (): void => {
    if (timeoutOf(flags) === undefined && !isNeedless()) abandoning = killWaiters(descriptor);
    waiting.abort(new Interrupted('SIGKILL'));
  };
  if (process.connected) process.once('disconnect', abandon);
  else abandon();
  const watching = setInterval(() => isNeedless() && waiting.abort(), CHECK_EVERY_MS);

  const keepLock = async (held: HeldLocks): Promise<number> => {
    clearInterval(watching);
    process.off('disconnect', abandon);
    if (isNeedless()) return 0;
    process.title = keeperTitle(flags);
    descriptor.owner = process.pid;
    const guard = new Guard(held, { descriptor: descriptor.number, env: heldEnvironment(held.asOuterLocks()) });
    const isGuard = ({ group }: Process): boolean => group === guard.group;
    try {
      await guard.startFailure;
      guard.watch();
      // Once the shell goes on, it may become a program of another user, which could not be found any more.
      let [sharer] = descriptor.findSharers(isGuard);
      letCommandExit(descriptor);
      for (; !unlocked.aborted && !isNeedless(); await pause(CHECK_EVERY_MS, unlocked)) {
        if (!sharer || !descriptor.isSharedBy(sharer)) [sharer] = descriptor.findSharers(isGuard);
        if (!sharer) break;
        if (!held.lost && !guard.hasFired && !ended.aborted) continue;
        const why = held.lost || guard.hasFired ? held.whyLost().message : 'the process that kept the lock was stopped';
        tell(sharer, `pathlock: ${printable(why)}\n  The processes that have its descriptor are being stopped.\n`);
        await stopHolders(descriptor, lossGraceMs(held), (each) => isGuard(each) || each.pid === process.pid);
        return exitCodes.LOCK_LOST;
      }
      return 0;
    } finally {
      guard.dismiss();
    }
  };
  return underLock(descriptor.path, flags, waiting.signal, keepLock)
    .catch((error: unknown) => (isNeedless() ? 0 : Promise.reject(error)))
    .finally(() => (clearInterval(watching), abandoning));
}

/** Whoever reads the output of the waiting command must not have to wait for this process too. */
function letCommandExit(descriptor: Descriptor): void {
  descriptor.silenceOutput();
  process.chdir('/');
  process.send!('held', () => undefined);
}

/** Writes to another process's stderr, where that can be opened and has room. */
function tell({ pid }: Sharer, text: string): void {
  const { O_WRONLY, O_APPEND, O_NONBLOCK, O_NOCTTY } = fs.constants;
  ignoring([...VANISHED, 'ENXIO', 'EAGAIN', 'EPIPE', 'EIO', 'ENOSPC', 'EISDIR'], () =>
    fs.writeSync(fs.openSync(`/proc/${pid}/fd/2`, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY), text),
  );
}
