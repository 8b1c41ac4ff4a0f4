import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import type { HeldLocks } from '../../locks/held-locks.js';
import { linkedController } from '../../support/async.js';
import { Guard, lossGraceMs } from '../../support/command/guard.js';
import { stopTree, VANISHED } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';
import { exitCodes } from '../../support/errors.js';
import { printable } from '../../support/text.js';
import { pause } from '../../support/time.js';
import { trapSignals } from '../signals.js';
import { Descriptor, type Sharer } from './descriptor.js';
import type { LockFlags } from './flags.js';
import { underLock } from './under-lock.js';

// A lock belongs to a database session, and so needs a process. `pathlock lock 9` leaves this one behind. It keeps the
// lock until no other process has the open file, and stops those that have it if the lock is lost.

/** Where a keeper gets the open file. */
export const KEPT_DESCRIPTOR = 4;
export const UNLOCK_SIGNAL = 'SIGUSR2';

const CHECK_EVERY_MS = 15;

/** What `ps` shows for a keeper. */
export function keeperTitle({ shared, slots }: LockFlags): string {
  return `pathlock-keeper ${shared ? 'shared' : slots ? 'slot' : 'exclusive'}`;
}

/** Gives nothing unless the process is a live keeper. */
export function titleOf(pid: number): string | undefined {
  const [title] = (ignoring(VANISHED, () => fs.readFileSync(`/proc/${pid}/cmdline`).toString()) ?? '').split('\0');
  return title!.startsWith('pathlock-keeper ') ? title : undefined;
}

export async function keep(flags: LockFlags): Promise<number> {
  const descriptor = await Descriptor.open(KEPT_DESCRIPTOR);
  const unlocked = trapSignals([UNLOCK_SIGNAL]).stop;
  const ended = trapSignals().stop;
  const waiting = linkedController(ended);
  process.on('disconnect', () => waiting.abort(new Error('the command that was waiting for the lock has gone')));
  if (!process.connected) return 1;
  // Two commands may ask for the lock on one open file at once. The keeper that the file names as its owner serves both.
  const isNeedless = (): boolean =>
    descriptor.owner !== process.pid && titleOf(descriptor.owner) === keeperTitle(flags);
  const watching = setInterval(() => isNeedless() && waiting.abort(), CHECK_EVERY_MS);

  const keepLock = async (held: HeldLocks): Promise<number> => {
    clearInterval(watching);
    if (isNeedless()) return 0;
    process.title = keeperTitle(flags);
    descriptor.owner = process.pid;
    const guard = new Guard(held, randomUUID());
    try {
      await guard.startFailure;
      let sharer = findOldest(descriptor);
      // The waiting command has the file open. If no sharer is found, another keeper is toggling the flag, so we look
      // again.
      while (!sharer && process.connected && !isNeedless())
        sharer = (await pause(CHECK_EVERY_MS), findOldest(descriptor));
      if (!sharer) return 0;
      let { pid } = sharer;
      guard.watch(() => pid);
      letCommandExit(descriptor);
      for (; !unlocked.aborted && !isNeedless(); await pause(CHECK_EVERY_MS, unlocked)) {
        if (held.lost || guard.hasFired || ended.aborted) return await stopSharers(descriptor, held);
        if (!descriptor.isSharedBy(sharer)) sharer = findOldest(descriptor);
        if (!sharer) break;
        pid = sharer.pid;
      }
      return 0;
    } finally {
      guard.dismiss();
    }
  };
  return underLock(descriptor.path, flags, waiting.signal, keepLock)
    .catch((error: unknown) => (isNeedless() ? 0 : Promise.reject(error)))
    .finally(() => clearInterval(watching));
}

/** A process can pass the file to a child and exit while /proc is being read, so an absence is checked twice. */
function findOldest(descriptor: Descriptor): Sharer | undefined {
  return descriptor.findSharers()[0] ?? descriptor.findSharers()[0];
}

/** Whoever reads the output of the waiting command must not have to wait for this process too. */
function letCommandExit(descriptor: Descriptor): void {
  descriptor.silenceOutput();
  process.chdir('/');
  process.send!('held', () => undefined);
}

async function stopSharers(descriptor: Descriptor, held: HeldLocks): Promise<number> {
  const sharers = descriptor.findSharers();
  const run = randomUUID();
  const why = held.lost?.message ?? 'the process that kept the lock was stopped';
  if (sharers[0])
    tell(sharers[0], `pathlock: ${printable(why)}\n  The processes that have its descriptor are being stopped.\n`);
  await Promise.all(sharers.map(({ pid }) => stopTree({ pid, run }, lossGraceMs(held))));
  return exitCodes.LOCK_LOST;
}

/** Writes to another process's stderr, where that can be opened and has room. */
function tell({ pid }: Sharer, text: string): void {
  const { O_WRONLY, O_APPEND, O_NONBLOCK, O_NOCTTY } = fs.constants;
  ignoring([...VANISHED, 'ENXIO', 'EAGAIN', 'EPIPE', 'EIO', 'ENOSPC', 'EISDIR'], () =>
    fs.writeSync(fs.openSync(`/proc/${pid}/fd/2`, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY), text),
  );
}
