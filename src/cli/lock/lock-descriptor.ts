import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { constants } from 'node:os';
import { sendSignal, VANISHED } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';
import { invalidArgument, PathlockError } from '../../support/errors.js';
import { pause } from '../../support/time.js';
import { note } from '../output.js';
import { Descriptor } from './descriptor.js';
import { type LockFlags, timeoutOf } from './flags.js';
import { KEPT_DESCRIPTOR, keeperTitle, titleOf, UNLOCK_SIGNAL } from './keeper.js';

const POLL_MS = 5;

/** `pathlock lock 9`, and `pathlock lock -u 9`. */
export async function lockDescriptor(number: number, flags: LockFlags): Promise<number> {
  let status: number | undefined;
  let sharers = callerWith(number);
  try {
    const descriptor = await Descriptor.open(number);
    const keeper = descriptor.owner;
    const kept = titleOf(keeper);
    if (!flags.unlock && kept === keeperTitle(flags)) return (status = 0);
    // As with flock, a lock of another kind is given up before the new one is asked for.
    if (kept !== undefined) sendSignal(keeper, UNLOCK_SIGNAL);
    while (titleOf(keeper) !== undefined) await pause(POLL_MS);
    if (flags.unlock) return (status = 0);
    if (flags.oncePer !== undefined)
      throw invalidArgument('--once-per needs a command', 'Write: pathlock lock --once-per 1d PATH COMMAND');
    refuseHiddenCaller();
    status = await startKeeper(descriptor);
    if (status !== 0) sharers = descriptor.findSharers().map(({ pid }) => pid);
    return status;
  } finally {
    // A flock that waits does not fail, so scripts do not check it, and would go on to their work without the lock.
    if (status !== 0 && !flags.unlock && timeoutOf(flags) === undefined && sharers.length > 0) {
      note(
        `stopping the shell that has descriptor ${number}, since it has no lock. With -w or -n it gets the exit code instead`,
      );
      for (const pid of sharers) sendSignal(pid, 'SIGTERM');
    }
  }
}

/** Resolves to 0 once the keeper has the lock, and otherwise to its exit code. It reports its own errors. */
async function startKeeper(descriptor: Descriptor): Promise<number> {
  const [launcher = '', ...args] = process.argv.slice(1);
  const stdio: ('ignore' | 'inherit' | 'ipc' | number)[] = ['ignore', 'inherit', 'inherit', 'ipc'];
  stdio[KEPT_DESCRIPTOR] = descriptor.number;
  descriptor.keepOthersFromChildren();
  const keeper = spawn(process.execPath, [launcher, ...args.toSpliced(args.indexOf('lock') + 1, 0, '--keeper')], {
    stdio,
    detached: true,
  });
  const exited = once(keeper, 'exit') as Promise<[number | null, NodeJS.Signals | null]>;
  const [code, signal] = await Promise.race([exited, once(keeper, 'message').then(() => [0, null] as const)]);
  return code ?? 128 + constants.signals[signal!];
}

/** The parent, if it has the same file under that number. */
function callerWith(number: number): number[] {
  const [own, parents] = ['self', process.ppid].map((pid) =>
    ignoring(VANISHED, () => fs.readlinkSync(`/proc/${pid}/fd/${number}`)),
  );
  return own?.startsWith('/') && own === parents ? [process.ppid] : [];
}

/** A keeper that cannot see the shell would release the lock at once. */
function refuseHiddenCaller(): void {
  if (ignoring(VANISHED, () => fs.readlinkSync(`/proc/${process.ppid}/cwd`))) return;
  throw new PathlockError(
    'BAD_DESCRIPTOR',
    'cannot look into the calling process, and so could not tell when it closes the descriptor',
    {
      hint: 'Run this as the same user as the shell, or write: pathlock lock PATH COMMAND',
    },
  );
}
