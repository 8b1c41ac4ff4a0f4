import { linkedController } from '../support/async.js';
import { invalidArgument, PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';
import { MAX_TIMER_MS, now } from '../support/time.js';

export interface WaitOptions {
  /** Milliseconds to wait for a busy lock or an absent database. 0 does not wait for a lock; the default is for ever. */
  timeout?: number | undefined;
  signal?: AbortSignal | undefined;
  /** Called once, if a lock is busy and the caller is about to wait. */
  onWait?: (() => void) | undefined;
}

const RECHECK_MS = 100;

/** How long one caller waits. It gives up only while the lock is busy or the database is away, so a free lock never times out. */
export class WaitDeadline {
  readonly #options: WaitOptions;
  readonly #locks: { readonly outage: PathlockError | undefined };
  #controller: ReturnType<typeof linkedController> | undefined;
  /** The lock that has proved busy. */
  #busyPath: string | undefined;
  #isDue = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(options: WaitOptions, locks: { readonly outage: PathlockError | undefined }) {
    const { timeout = 0, signal } = options;
    if (typeof timeout !== 'number' || !(timeout >= 0)) {
      throw invalidArgument(`the timeout ${timeout} is not valid`, 'Give a number of milliseconds, 0 or more.');
    }
    signal?.throwIfAborted();
    this.#options = options;
    this.#locks = locks;
  }

  get isEndless(): boolean {
    return this.#options.timeout === undefined && !this.#options.signal;
  }

  /** Starts the clock, unless it runs already. Throws if the caller has given up, and gives the signal for that, if any. */
  start(): AbortSignal | undefined {
    if (this.isEndless) return undefined;
    const { timeout = Infinity, signal } = this.#options;
    if (!this.#controller) {
      this.#controller = linkedController(signal);
      this.#isDue = timeout === 0;
      if (timeout > 0 && timeout <= MAX_TIMER_MS) this.#checkAfter(timeout);
    }
    this.#controller.signal.throwIfAborted();
    return this.#controller.signal;
  }

  /** Like `start`, for a caller that has found `path` busy. */
  startWaiting(path: string): AbortSignal | undefined {
    const isFirstWait = this.#busyPath === undefined;
    this.start();
    this.#busyPath = path;
    if (this.#isDue) this.#controller?.abort(timedOut(path, this.#options.timeout!));
    else if (isFirstWait) this.#options.onWait?.();
    return this.start();
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#controller?.unlink();
    this.#controller = this.#busyPath = undefined;
  }

  #checkAfter(ms: number): void {
    const controller = this.#controller!;
    const check = (): void => {
      if (controller !== this.#controller) return;
      this.#isDue = true;
      const reason = this.#locks.outage ?? (this.#busyPath && timedOut(this.#busyPath, this.#options.timeout!));
      if (reason) controller.abort(reason);
      else this.#checkAfter(RECHECK_MS);
    };
    // After a stall of this process, timers fire before the answers that came meanwhile are read.
    this.#timer = setTimeout(() => setImmediate(check), ms);
  }
}

/** What is left of a timeout for the next step. It never falls to 0, which would mean not to wait at all. */
export function timeLeft(timeout: number | undefined, startedAt: number): number | undefined {
  return timeout && Math.max(timeout - (now() - startedAt), 1);
}

function timedOut(path: string, timeout: number): PathlockError {
  const message = timeout === 0 ? `${path} is locked` : `${path} is still locked after ${formatDuration(timeout)}`;
  return new PathlockError('TIMEOUT', message, {
    hint: 'Wait longer, or see who holds it with pathlock status.',
    path,
  });
}
