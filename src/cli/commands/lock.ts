import { ioTimeoutMs } from '../../config/environment.js';
import type { OpenShare } from '../../files/open-share.js';
import { type LockablePath, lockPaths } from '../../files/path-locks.js';
import type { HeldLocks } from '../../locks/held-locks.js';
import { heldEnvironment, outerLocks } from '../../locks/nesting.js';
import { Period } from '../../locks/period.js';
import { timeLeft } from '../../locks/wait-deadline.js';
import { Runtime } from '../../runtime/runtime.js';
import type { Key } from '../../share/key.js';
import { absoluteFrom } from '../../share/paths.js';
import { unlessAborted } from '../../support/async.js';
import { Command } from '../../support/command/command.js';
import { hasCode, invalidArgument } from '../../support/errors.js';
import { stuckThreads } from '../../support/stuck-threads.js';
import { now } from '../../support/time.js';
import { Keyboard } from '../keyboard.js';
import type { DatabaseFlags } from '../options.js';
import { note, say } from '../output.js';
import { ENDING_SIGNALS, trapSignals } from '../signals.js';
import { describeHolders, waitNotice } from '../waiting.js';

interface Flags extends DatabaseFlags {
  shared?: boolean;
  nonblock?: boolean;
  timeout?: number;
  wait?: number;
  conflictExitCode: number;
  verbose?: boolean;
  also?: string[];
  oncePer?: number;
  unlock?: boolean;
  fork: boolean;
}

const FORWARDED_SIGNALS = [...ENDING_SIGNALS, 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'] as const;

/** A short -w still leaves a healthy mount this long to answer. */
const MIN_IO_TIMEOUT_MS = 2000;

export async function lock(path: string, words: string[], flags: Flags): Promise<number> {
  const status = await runLocked(path, words, flags);
  // With the lock released there is nothing to wait for, and a shell loop would pay for the server's goodbye every time.
  if (stuckThreads.size === 0) process.exit(status);
  return status;
}

async function runLocked(path: string, words: string[], flags: Flags): Promise<number> {
  const argv = commandFrom(path, words, flags);
  const timeout = flags.nonblock ? 0 : (flags.timeout ?? flags.wait);
  const ioTimeout = Math.min(ioTimeoutMs(), timeout ? Math.max(timeout, MIN_IO_TIMEOUT_MS) : Infinity);
  const signal = trapSignals().stop;
  const started = now();
  const { runtime, share } = await Runtime.forPath(path, { ...flags, ioTimeout }, { timeout, signal });
  const { locks } = runtime;
  const paths: (LockablePath & { share: OpenShare })[] = [{ share, given: absoluteFrom(process.cwd(), path) }];
  const keys = (): Promise<Key[]> =>
    unlessAborted(Promise.all(paths.map((each) => each.share.keyOf(each.given))), signal);
  const notice = waitNotice(locks, path, keys, flags.verbose);
  let held: HeldLocks | undefined;
  try {
    for (const given of (flags.also ?? []).map((also) => absoluteFrom(process.cwd(), also)))
      paths.push({ share: await unlessAborted(runtime.open(given), signal), given });
    const period =
      flags.oncePer === undefined ? undefined : await Period.begin(locks, (await keys())[0]!, flags.oncePer);
    const options = {
      shared: flags.shared,
      timeout: timeLeft(timeout, started),
      signal,
      onWait: notice.onWait,
      needsFolder: true,
    };
    held = await lockPaths(locks, paths, options).finally(notice.cancel);
    if (flags.verbose) await say(`pathlock: getting lock took ${((now() - started) / 1000).toFixed(6)} seconds`);
    if (await period?.isCovered(locks)) {
      if (flags.verbose) await say('pathlock: skipping: it has already succeeded in this period');
      return 0;
    }
    if (flags.verbose) await say(`pathlock: executing ${argv[0]}`);
    signal.throwIfAborted();
    const status = await run(argv, held);
    if (status === 0) await period?.cover(runtime.database);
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

/** A signal is passed on. If it ends the command, the command's descendants are stopped before the lock goes. */
async function run(argv: string[], held: HeldLocks): Promise<number> {
  const env = { ...process.env, ...heldEnvironment([...held.asOuterLocks(), ...outerLocks()]) };
  const keyboard = new Keyboard();
  const command = await Command.start(argv, {
    stdio: ['inherit', 'inherit', 'inherit'],
    env,
    signal: held.signal,
    lease: held,
    interactive: true,
  });
  let interrupted = false;
  const pass = async (signal: NodeJS.Signals): Promise<void> => {
    interrupted ||= !signal.startsWith('SIGUSR');
    // The command is over, and we are waiting for one that it left behind under our lock.
    if (interrupted && command.hasExited) return command.stop();
    if (!((signal === 'SIGINT' || signal === 'SIGQUIT') && (await keyboard.sentLastSignal()))) command.forward(signal);
  };
  for (const signal of FORWARDED_SIGNALS) process.on(signal, () => void pass(signal));
  const status = await command.exited;
  const { lost } = held;
  if (interrupted || lost) await command.stop();
  if (lost) throw lost;
  return status;
}

function commandFrom(path: string, words: string[], { unlock, fork, shared, oncePer }: Flags): string[] {
  const wrap = "Put the section in a command: pathlock lock PATH sh -c '...'. The lock is released when it exits.";
  if (unlock)
    throw invalidArgument(
      '-u is not supported: the lock belongs to a database session, which ends with its command',
      wrap,
    );
  if (!fork)
    throw invalidArgument(
      '-F is not supported: pathlock has to stay alive to keep the lock and its lease',
      'Leave it out: signals and the exit code are passed through.',
    );
  if (words.length === 0 && /^\d+$/.test(path))
    throw invalidArgument(
      'a file descriptor cannot be locked: the lock belongs to a database session, not to an open file',
      wrap,
    );
  if (shared && oncePer !== undefined) throw invalidArgument('--once-per needs an exclusive lock', 'Leave out -s.');
  if (words[0] === '-c' || words[0] === '--command') {
    if (words.length !== 2)
      throw invalidArgument(`${words[0]} takes exactly one command`, 'Put quotes around the whole of it.');
    return [process.env.SHELL || '/bin/sh', '-c', words[1]!];
  }
  const argv = words[0] === '--' ? words.slice(1) : words;
  if (argv.length === 0)
    throw invalidArgument('there is no command to run', 'Write: pathlock lock PATH COMMAND [ARGUMENT...]');
  return argv;
}
