import { procFile } from '../../support/command/process-tree.js';
import type { LockFlags } from './flags.js';

/** What `ps` shows for a keeper. */
export function keeperTitle({ shared, slots }: LockFlags): string {
  return `pathlock-keeper ${shared ? 'shared' : slots ? 'slot' : 'exclusive'}`;
}

/** Gives nothing unless the process is a live keeper. */
export function titleOf(pid: number): string | undefined {
  const [title] = procFile(pid, 'cmdline').split('\0');
  return title!.startsWith('pathlock-keeper ') ? title : undefined;
}
