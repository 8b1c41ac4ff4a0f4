import { constants } from 'node:os';
import { ignoredSignalsIn, type Process, procFile, stopTree } from '../../support/command/process-tree.js';
import type { Descriptor } from './descriptor.js';

// How the processes that have a descriptor are kept from working without its lock. Each way ends in KILL, and goes on
// until none of them is left, since a script may trap TERM, and may start further processes meanwhile.

/** After a loss: TERM and then KILL, for those processes and their descendants. `isOurs` picks pathlock's own. */
export function stopHolders(
  descriptor: Descriptor,
  graceMs: number,
  isOurs: (each: Process) => boolean,
): Promise<void> {
  const findRoots = (): Process[] => descriptor.findSharers(isOurs);
  return stopTree({ findRoots, spares: isOurs }, graceMs);
}

/**
 * When the lock was never granted. There is no grace, because a script that survived TERM would go straight on to its
 * section. The oldest goes first, so that no shell sees its child end.
 */
export function killWaiters(descriptor: Descriptor, spares: (each: Process) => boolean = () => false): Promise<void> {
  const findRoots = (): Process[] => descriptor.findSharers((each) => spares(each) || isPromptingShell(each));
  return stopTree({ findRoots, sparesDescendants: true }, 0);
}

/** A shell that takes commands from a person. It controls jobs, and so ignores SIGTTOU, and it has no script to run. */
export function isPromptingShell({ pid, group }: Process): boolean {
  if (pid !== group || !ignoredSignalsIn(procFile(pid, 'status')).includes(constants.signals.SIGTTOU)) return false;
  return /^[^\0]*\0((--rcfile|--init-file)\0[^\0]*\0|-[^\0]*\0)*$/.test(procFile(pid, 'cmdline'));
}
