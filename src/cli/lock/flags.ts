import { invalidArgument } from '../../support/errors.js';
import type { DatabaseFlags } from '../options.js';

export interface LockFlags extends DatabaseFlags {
  shared?: boolean;
  unlock?: boolean;
  nonblock?: boolean;
  timeout?: number;
  wait?: number;
  conflictExitCode: number;
  verbose?: boolean;
  name?: string;
  slots?: number;
  also?: string[];
  oncePer?: number;
  force?: boolean;
  /** With a path, -c comes after it, and is among the words. */
  command?: string;
  /** This process is the one that keeps a descriptor's lock. */
  keeper?: boolean;
  fork: boolean;
}

export function timeoutOf({ nonblock, timeout, wait }: LockFlags): number | undefined {
  return nonblock ? 0 : (timeout ?? wait);
}

export function refuseCombination({ fork, shared, slots, oncePer, force, name, command }: LockFlags): void {
  if (!fork)
    throw invalidArgument(
      '-F is not supported: pathlock has to stay alive to keep the lock and its lease',
      'Leave it out: signals and the exit code are passed through.',
    );
  if (command !== undefined && name === undefined)
    throw invalidArgument('-c has to come after the path', "Write: pathlock lock PATH -c 'COMMAND'");
  if ((shared || slots) && oncePer !== undefined)
    throw invalidArgument('--once-per needs an exclusive lock', 'Leave out -s and --slots.');
  if (force && oncePer === undefined)
    throw invalidArgument('--force is for --once-per', 'Leave it out. It never takes a lock from its holder.');
}
