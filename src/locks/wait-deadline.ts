import { linkedController } from '../support/async.js';
import { invalidArgument, PathlockError } from '../support/errors.js';
import { formatDuration, MAX_TIMER_MS } from '../support/time.js';

export interface WaitOptions {
  /** Milliseconds to wait for a busy lock. 0 does not wait; the default is to wait for ever. */
  timeout?: number | undefined;
  signal?: AbortSignal | undefined;
}

/** How long one caller waits. The clock starts only when a lock proves busy, so a free lock never times out. */
export class WaitDeadline {
  readonly #options: WaitOptions;
  readonly #onWait: (() => void) | undefined;
  #controller: ReturnType<typeof linkedController> | undefined;
  #isWaiting = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(options: WaitOptions, onWait?: () => void) {
    const { timeout = 0, signal } = options;
    if (typeof timeout !== 'number' || !(timeout >= 0)) {
      throw invalidArgument(`the timeout ${timeout} is not valid`, 'Give a number of milliseconds, 0 or more.');
    }
    signal?.throwIfAborted();
    this.#options = options;
    this.#onWait = onWait;
  }

  get isEndless(): boolean {
    return this.#options.timeout === undefined && !this.#options.signal;
  }

  /** Call before waiting for `path`. Throws if the caller will not wait, and gives the signal that ends the wait, if any. */
  startWaiting(path: string): AbortSignal | undefined {
    if (!this.#isWaiting) {
      this.#isWaiting = true;
      if (!this.isEndless) this.#startClock(path);
      if (!this.#controller?.signal.aborted) this.#onWait?.();
    }
    this.#controller?.signal.throwIfAborted();
    return this.#controller?.signal;
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#controller?.unlink();
    this.#controller = undefined;
    this.#isWaiting = false;
  }

  #startClock(path: string): void {
    const { timeout = Infinity, signal } = this.#options;
    const controller = (this.#controller = linkedController(signal));
    const expire = (): void => controller.abort(timedOut(path, timeout));
    if (timeout === 0) expire();
    else if (timeout <= MAX_TIMER_MS) this.#timer = setTimeout(expire, timeout);
  }
}

function timedOut(path: string, timeout: number): PathlockError {
  const message = timeout === 0 ? `${path} is locked` : `${path} is still locked after ${formatDuration(timeout)}`;
  return new PathlockError('TIMEOUT', message, {
    hint: 'Wait longer, or see who holds it with pathlock status.',
    path,
  });
}
