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
