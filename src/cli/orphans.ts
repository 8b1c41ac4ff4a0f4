import { zombieChildren } from '../support/command/process-tree.js';
import { messageOf } from '../support/errors.js';
import { loadLibc } from './libc.js';
import { note } from './output.js';

const WNOHANG = 1;
const SWEEP_MS = 100;

/**
 * PID 1 inherits every process whose parent has gone, and has to collect it when it exits. Node collects only the
 * children that it has started, and has no call for others, so this goes to the C library.
 */
export async function collectOrphans(): Promise<void> {
  let waitpid: (pid: number, status: null, options: number) => unknown;
  try {
    waitpid = (await loadLibc()).func('int waitpid(int, void *, int)');
  } catch (error) {
    return note(
      `cannot collect orphans as PID 1, so start this under an init, as docker run --init does: ${messageOf(error)}`,
    );
  }
  let seen = new Set<number>();
  let timer: NodeJS.Timeout | undefined;
  const schedule = (): void => void (timer ??= setTimeout(sweep, SWEEP_MS).unref());
  // Node collects its own within a turn of the event loop, and would wait for ever for one that we had taken from it.
  const sweep = (): void => {
    const zombies = zombieChildren();
    for (const pid of zombies) if (seen.has(pid)) waitpid(pid, null, WNOHANG);
    seen = new Set(zombies.filter((pid) => !seen.has(pid)));
    timer = undefined;
    if (seen.size > 0) schedule();
  };
  process.on('SIGCHLD', schedule);
  schedule();
}
