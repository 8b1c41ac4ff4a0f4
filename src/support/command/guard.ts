import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { ignore } from '../async.js';
import { bundledProgram } from '../package.js';
import { now } from '../time.js';
import { sendSignal } from './process-tree.js';

/** A claim on the database that a command must not outlive. */
export interface Lease {
  readonly leaseMs: number;
  /** When, on the `now` clock, the claim can no longer be trusted unless it is renewed. */
  validUntil(): number;
  /** The connections that hold it. */
  sockets(): number[];
}

/** Between TERM and KILL once a lease is lost. See db/session.ts for the whole timeline. */
export function lossGraceMs({ leaseMs }: Lease): number {
  return leaseMs * 0.1;
}

/** Short enough that a killed holder is replaced within a second. */
const ORPHAN_GRACE_MS = 400;

// Each line is the command's pid and the seconds that the lease has left. End of input means that the owner died,
// and a timer that runs out means that it froze. A shell costs a millisecond to start; Node is started only to kill.
const SCRIPT = `
trap 'exec "$1" "$2" "$3" "$4" $pid' USR1
while read -r next seconds; do
  pid=$next
  [ -z "$timer" ] || kill "$timer"
  (sleep "$seconds" && kill -USR1 $$) & timer=$!
done
kill -USR1 $$`;

/**
 * A process that stops a command when this one cannot, because it was killed or frozen. It holds copies of the lease's
 * sockets, so the server does not free the lock before the command is gone.
 */
export class Guard {
  readonly #lease: Lease;
  readonly #shell;
  #timer: NodeJS.Timeout | undefined;
  #firesAt = Infinity;

  constructor(lease: Lease, run: string) {
    const graceMs = Math.min(lossGraceMs(lease), ORPHAN_GRACE_MS);
    const args = [process.execPath, bundledProgram('reaper'), run, String(graceMs)];
    this.#lease = lease;
    this.#shell = spawn('/bin/sh', ['-c', SCRIPT, 'pathlock-guard', ...args], {
      detached: true,
      cwd: '/',
      env: { PATH: `/usr/bin:/bin:${process.env.PATH ?? ''}` },
      stdio: ['pipe', 'ignore', 'ignore', ...lease.sockets()],
    });
    this.#shell.on('error', ignore).stdin?.on('error', ignore);
  }

  /** If its shell could not be started, a promise that rejects with the cause. */
  get startFailure(): Promise<unknown> | undefined {
    return this.#shell.pid === undefined ? once(this.#shell, 'spawn') : undefined;
  }

  /** Whether its timer has run out. That can be before the lease does, if a renewal was held up. */
  get hasFired(): boolean {
    return now() >= this.#firesAt;
  }

  /** `pid` gives the process to stop, with its descendants. */
  watch(pid: () => number): void {
    const renew = (): void => {
      if (this.hasFired) return;
      this.#firesAt = this.#lease.validUntil();
      const seconds = Math.max(this.#firesAt - now(), 0) / 1000;
      this.#shell.stdin?.write(`${pid()} ${seconds.toFixed(3)}\n`);
    };
    renew();
    this.#timer = setInterval(renew, this.#lease.leaseMs / 10);
  }

  dismiss(): void {
    clearInterval(this.#timer);
    if (this.#shell.pid !== undefined) sendSignal(-this.#shell.pid, 'SIGKILL');
    this.#shell.unref();
  }
}
