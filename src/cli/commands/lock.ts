import type { HeldLocks } from '../../locks/held-locks.js';
import { heldEnvironment, outerLocks } from '../../locks/nesting.js';
import { Command } from '../../support/command/command.js';
import { invalidArgument } from '../../support/errors.js';
import { labelProcess } from '../../support/process-label.js';
import { stuckCalls } from '../../support/thread-pool.js';
import { Keyboard } from '../keyboard.js';
import { type LockFlags, refuseCombination } from '../lock/flags.js';
import { underLock } from '../lock/under-lock.js';
import { say } from '../output.js';
import { ENDING_SIGNALS, PASSED_SIGNALS, trapSignals, unlessIgnored } from '../signals.js';

export async function lock(words: string[], flags: LockFlags): Promise<number> {
  const status = await lockAsAsked(words, flags);
  // With the lock released there is nothing to wait for, and a shell loop would pay for the server's goodbye every time.
  if (stuckCalls.size === 0) process.exit(status);
  return status;
}

async function lockAsAsked(words: string[], flags: LockFlags): Promise<number> {
  if (flags.keeper) return (await import('../lock/keeper.js')).keep(flags);
  const [path, rest] = flags.name === undefined ? [words[0], words.slice(1)] : [undefined, words];
  if (rest.length === 0 && /^\d+$/.test(path ?? ''))
    return (await import('../lock/lock-descriptor.js')).lockDescriptor(Number(path), flags);

  refuseCombination(flags);
  const argv = commandFrom([...(flags.command === undefined ? [] : ['-c', flags.command]), ...rest]);
  labelProcess('pathlock lock', argv[1] === '-c' && /sh$/.test(argv[0]!) ? argv[2] : argv[0]);
  const heeded = unlessIgnored(PASSED_SIGNALS);
  if (flags.unlock) return run(argv, undefined, heeded);
  const signal = trapSignals(ENDING_SIGNALS.filter((each) => heeded.includes(each))).stop;
  return underLock(path, flags, signal, async (held) => {
    if (flags.verbose) await say(`pathlock: executing ${argv[0]}`);
    signal.throwIfAborted();
    return run(argv, held, heeded);
  });
}

/** A signal is passed on. If it ends the command, the command's descendants are stopped before the lock goes. */
async function run(argv: string[], held: HeldLocks | undefined, signals: NodeJS.Signals[]): Promise<number> {
  const env = { ...process.env, ...heldEnvironment([...(held?.asOuterLocks() ?? []), ...outerLocks()]) };
  if (held?.slot !== undefined) env.PATHLOCK_SLOT = String(held.slot);
  const keyboard = new Keyboard();
  const command = await Command.start(argv, {
    stdio: ['inherit', 'inherit', 'inherit'],
    env,
    ...(held && { signal: held.signal, lease: held }),
    interactive: true,
  });
  let interrupted = false;
  const pass = async (signal: NodeJS.Signals): Promise<void> => {
    interrupted ||= !signal.startsWith('SIGUSR');
    // The command is over, and we are waiting for one that it left behind under our lock.
    if (interrupted && command.hasExited) return command.stop();
    if (!((signal === 'SIGINT' || signal === 'SIGQUIT') && (await keyboard.sentLastSignal()))) command.forward(signal);
  };
  for (const signal of signals) process.on(signal, () => void pass(signal));
  const status = await command.exited;
  const lost = held?.lost;
  if (interrupted || lost) await command.stop();
  if (lost) throw lost;
  return status;
}

function commandFrom(words: string[]): string[] {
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
