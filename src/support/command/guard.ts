import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { ignore } from '../async.js';
import type { PathlockError } from '../errors.js';
import { bundledProgram } from '../package.js';
import { now } from '../time.js';
import { sendSignal } from './process-tree.js';

/** A claim on the database that a command must not outlive. */
export interface Lease {
  readonly leaseMs: number;
  /** When, on the `now` clock, the claim can no longer be trusted unless it is renewed. */
  validUntil(): number;
  /** What to report if that time has passed. */
  whyLost(): PathlockError;
  /** The connections that hold it. */
  sockets(): number[];
}

/** Between TERM and KILL once a lease is lost. See db/session.ts for the whole timeline. */
export function lossGraceMs({ leaseMs }: Lease): number {
  return leaseMs * 0.1;
}

/** Short enough that a killed holder is replaced within a second. */
const ORPHAN_GRACE_MS = 400;
const RESTART_MS = 100;

/** Where a guard has the open file that it was given. */
export const GUARDED_DESCRIPTOR = 3;

/** What a guard stops: a command by the mark that its descendants bear, or every process that has an open file. */
export type Guarded = { run: string } | { descriptor: number; env: Record<string, string> };

// Each line is the seconds that the lease has left, and the command's pid. End of input means that the owner died,
// and a timer that runs out means that it froze. A shell costs a millisecond to start; Node is started only to kill.
// A timer has the sockets too, and no "pathlock" in its arguments, so it outlives a `pkill -f` of the owner and the guard.
const SCRIPT = `
while read -r seconds next; do
  pid=$next earlier=$timer
  /bin/sh -c 'sleep "$1" && shift && exec "$GUARD_NODE" "$GUARD_REAPER" "$@"' timer "$seconds" "$@" $pid & timer=$!
  [ -z "$earlier" ] || kill "$earlier"
done
exec "$GUARD_NODE" "$GUARD_REAPER" "$@" $pid`;

/**
 * A process that stops a command when this one cannot, because it was killed or frozen. It holds copies of the lease's
 * sockets, so the server does not free the lock before the command is gone. If it is killed itself, it is replaced.
 */
export class Guard {
  readonly #lease: Lease;
  readonly #guarded: Guarded;
  #shell: ChildProcess;
  #commandPid: number | undefined;
  #renewing: NodeJS.Timeout | undefined;
  #restarting: NodeJS.Timeout | undefined;
  #firesAt = Infinity;

  constructor(lease: Lease, guarded: Guarded) {
    this.#lease = lease;
    this.#guarded = guarded;
    this.#shell = this.#start();
  }

  /** If its shell could not be started, a promise that rejects with the cause. */
  get startFailure(): Promise<unknown> | undefined {
    return this.#shell.pid === undefined ? once(this.#shell, 'spawn') : undefined;
  }

  /** Whether its timer has run out. That can be before the lease does, if a renewal was held up. */
  get hasFired(): boolean {
    return now() >= this.#firesAt;
  }

  /** The process group of its shell and timers. */
  get group(): number | undefined {
    return this.#shell.pid;
  }

  /** Starts its timer. `commandPid` is the process to stop, with its descendants. */
  watch(commandPid?: number): void {
    this.#commandPid = commandPid;
    this.#renew();
    this.#renewing = setInterval(() => this.#renew(), this.#lease.leaseMs / 10);
  }

  dismiss(): void {
    clearInterval(this.#renewing);
    clearTimeout(this.#restarting);
    this.#shell.removeAllListeners('exit').unref();
    this.#killGroup();
  }

  #start(): ChildProcess {
    const [lease, guarded, startedAt] = [this.#lease, this.#guarded, now()];
    const graceMs = String(Math.min(lossGraceMs(lease), ORPHAN_GRACE_MS));
    const { reaper, args, descriptors, env } =
      'run' in guarded
        ? { reaper: bundledProgram('reaper'), args: [guarded.run, graceMs], descriptors: [], env: {} }
        : {
            reaper: bundledProgram('descriptor-reaper'),
            args: [graceMs, String(process.pid)],
            descriptors: [guarded.descriptor],
            env: guarded.env,
          };
    const shell = spawn('/bin/sh', ['-c', SCRIPT, 'pathlock-guard', ...args], {
      detached: true,
      cwd: '/',
      env: {
        ...env,
        PATH: `/usr/bin:/bin:${process.env.PATH ?? ''}`,
        GUARD_NODE: process.execPath,
        GUARD_REAPER: reaper,
      },
      stdio: ['pipe', 'ignore', 'ignore', ...descriptors, ...lease.sockets()],
    });
    shell.on('error', ignore).stdin?.on('error', ignore);
    // The pause keeps a shell that cannot fork from being started over and over.
    return shell.on(
      'exit',
      () => (this.#restarting = setTimeout(() => this.#restart(), Math.max(startedAt + RESTART_MS - now(), 0))),
    );
  }

  #restart(): void {
    if (this.hasFired) return;
    this.#killGroup();
    this.#shell = this.#start();
    this.#renew();
  }

  #renew(): void {
    if (this.hasFired) return;
    this.#firesAt = this.#lease.validUntil();
    const seconds = Math.max(this.#firesAt - now(), 0) / 1000;
    this.#shell.stdin?.write(`${seconds.toFixed(3)} ${this.#commandPid ?? ''}\n`);
  }

  #killGroup(): void {
    if (this.group !== undefined) sendSignal(-this.group, 'SIGKILL');
  }
}
