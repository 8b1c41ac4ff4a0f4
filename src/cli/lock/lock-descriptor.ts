import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { constants } from 'node:os';
import { onAbort } from '../../support/async.js';
import { isIgnoredByCaller } from '../../support/command/inheritance.js';
import { liveProcesses, type Process, sendSignal, stopTree, VANISHED } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';
import { invalidArgument, PathlockError } from '../../support/errors.js';
import { pause } from '../../support/time.js';
import { note } from '../output.js';
import { PASSED_SIGNALS, trapSignals, unlessIgnored } from '../signals.js';
import { Descriptor } from './descriptor.js';
import { type LockFlags, refuseCombination, timeoutOf } from './flags.js';
import { KEPT_DESCRIPTOR, UNLOCK_SIGNAL } from './keeper.js';
import { keeperTitle, titleOf } from './keeper-title.js';
import { isPromptingShell, killWaiters } from './stop-sharers.js';

const POLL_MS = 5;
const EXIT_TRAP_MS = 1000;

/** `pathlock lock 9`, and `pathlock lock -u 9`. */
export async function lockDescriptor(number: number, flags: LockFlags): Promise<number> {
  // A flock that waits does not fail, so scripts do not check it, and would go on to their work without the lock.
  const mustNotFail = !flags.unlock && timeoutOf(flags) === undefined;
  const interrupted = mustNotFail ? trapSignals(unlessIgnored(PASSED_SIGNALS)).stop : undefined;
  let status: number | undefined;
  let descriptor: Descriptor | undefined;
  try {
    descriptor = await Descriptor.open(number);
    refuseCombination(flags);
    const keeper = descriptor.owner;
    const kept = titleOf(keeper);
    if (!flags.unlock && kept === keeperTitle(flags)) return (status = 0);
    // As with flock, a lock of another kind is given up before the new one is asked for.
    if (kept !== undefined) {
      descriptor.owner = 0;
      sendSignal(keeper, UNLOCK_SIGNAL);
    }
    while (titleOf(keeper) !== undefined) await pause(POLL_MS);
    if (flags.unlock) return (status = 0);
    if (flags.oncePer !== undefined)
      throw invalidArgument('--once-per needs a command', 'Write: pathlock lock --once-per 1d PATH COMMAND');
    refuseHiddenCaller();
    return (status = await startKeeper(descriptor, interrupted));
  } finally {
    if (status !== 0 && mustNotFail) await stopScript(number, descriptor);
  }
}

/** After a mistake in the options of `pathlock lock`. It acts if they ask to wait for a descriptor's lock. */
export async function stopScriptAfterMistake(args: string[]): Promise<void> {
  const isWaitingOption = (word: string): boolean => /^-/.test(word) && !/^(-[^-]*[nwu]|--[ntwu])/.test(word);
  if (!/^\d+$/.test(args.at(-1) ?? '') || !args.slice(0, -1).every(isWaitingOption)) return;
  const number = Number(args.at(-1));
  await stopScript(number, await Descriptor.open(number).catch(() => undefined));
}

/** Returns only once nothing that has the descriptor can go on. */
async function stopScript(number: number, descriptor: Descriptor | undefined): Promise<void> {
  const sharers = descriptor?.findSharers(() => false) ?? callerWith(number);
  const parent = sharers.find(({ pid }) => pid === process.ppid);
  // A shell at its prompt drops the rest of the line when one of its commands dies of SIGINT.
  if (parent && isPromptingShell(parent))
    return void process.once('exit', () => process.removeAllListeners('SIGINT').kill(process.pid, 'SIGINT'));
  if (sharers.length === 0) return;
  note(
    `stopping the shell that has descriptor ${number}, since it has no lock. With -w or -n it gets the exit code instead`,
  );
  // A shell that is waiting for us runs no trap on TERM until we end, so it can be given time for a trap on EXIT. That is
  // not so if it has started us in the background, which it does with SIGINT ignored.
  const graceMs = isIgnoredByCaller('SIGINT') ? 0 : EXIT_TRAP_MS;
  if (descriptor) await killWaiters(descriptor, ({ pid }) => graceMs > 0 && pid === parent?.pid);
  if (parent) await stopTree({ findRoots: () => liveProcesses([parent.pid]), sparesDescendants: true }, graceMs);
}

/** Resolves to 0 once the keeper has the lock, and otherwise to its exit code. It reports its own errors. */
async function startKeeper(descriptor: Descriptor, interrupted: AbortSignal | undefined): Promise<number> {
  const [launcher = '', ...args] = process.argv.slice(1);
  const stdio: ('ignore' | 'inherit' | 'ipc' | number)[] = ['ignore', 'inherit', 'inherit', 'ipc'];
  stdio[KEPT_DESCRIPTOR] = descriptor.number;
  descriptor.keepOthersFromChildren();
  const keeper = spawn(process.execPath, [launcher, ...args.toSpliced(args.indexOf('lock') + 1, 0, '--keeper')], {
    stdio,
    detached: true,
  });
  const stopListening = onAbort(interrupted, () => keeper.kill());
  const exited = once(keeper, 'exit') as Promise<[number | null, NodeJS.Signals | null]>;
  const [code, signal] = await Promise.race([exited, once(keeper, 'message').then(() => [0, null] as const)]);
  stopListening();
  return code ?? 128 + constants.signals[signal!];
}

/** The parent, if it has the same file under that number. */
function callerWith(number: number): Process[] {
  const [own, parents] = ['self', process.ppid].map((pid) =>
    ignoring(VANISHED, () => fs.readlinkSync(`/proc/${pid}/fd/${number}`)),
  );
  return own?.startsWith('/') && own === parents ? liveProcesses([process.ppid]) : [];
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
