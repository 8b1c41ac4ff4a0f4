import { setMaxListeners } from 'node:events';

export interface Deferred<T> {
  promise: Promise<T>;
  resolve: (value: T) => void;
  reject: (reason: unknown) => void;
}

export function deferred<T = void>(): Deferred<T> {
  const result = {} as Deferred<T>;
  result.promise = new Promise<T>((resolve, reject) => {
    result.resolve = resolve;
    result.reject = reject;
  });
  return result;
}

export function ignore(): void {}

/** Runs `work` after the promise jobs that are due, so that all callers woken by one event have queued their requests. */
export function atEndOfTick(work: () => void): void {
  queueMicrotask(() => process.nextTick(work));
}

/** Calls `listener` when `signal` aborts, at once if it has. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (!signal) return ignore;
  if (signal.aborted) listener();
  else signal.addEventListener('abort', listener, { once: true });
  return () => signal.removeEventListener('abort', listener);
}

/** A controller whose signal may have any number of listeners, without a warning of a leak. */
export function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

/** A controller that follows other signals until `unlink`. Node 20's `AbortSignal.any` leaks on long-lived ones. */
export function linkedController(...signals: (AbortSignal | undefined)[]): AbortController & { unlink: () => void } {
  const controller = new AbortController();
  const stops = signals.map((signal) => onAbort(signal, () => controller.abort(signal?.reason)));
  return Object.assign(controller, { unlink: () => stops.forEach((stop) => stop()) });
}

/** The promise's outcome, or the signal's reason if that comes first. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise<T>((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason));
    promise.then(resolve, reject).finally(stop);
  });
}

/** Whether `work` succeeds in time. It is left to go on otherwise. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    void work
      .then(
        () => resolve(true),
        () => resolve(false),
      )
      .finally(() => clearTimeout(timer));
  });
}

/** Wakes a loop. A wake-up while nobody waits is kept for the next wait, so none is missed. */
export class WakeSignal {
  #pending = false;
  #wake: (() => void) | undefined;

  wake(): void {
    this.#pending = true;
    this.#wake?.();
  }

  async wait(atMostMs: number): Promise<void> {
    if (!this.#pending) {
      const { promise, resolve } = deferred();
      const timer = setTimeout(resolve, Math.max(atMostMs, 0));
      this.#wake = resolve;
      await promise;
      clearTimeout(timer);
    }
    this.#pending = false;
  }
}

/** Counts calls in flight, so that closing can wait for them. */
export class InFlight {
  #count = 0;
  #idle: Deferred<void> | undefined;

  async track<T>(call: () => Promise<T>): Promise<T> {
    this.#count++;
    try {
      return await call();
    } finally {
      if (--this.#count === 0) {
        this.#idle?.resolve();
        this.#idle = undefined;
      }
    }
  }

  async idle(): Promise<void> {
    if (this.#count > 0) await (this.#idle ??= deferred()).promise;
  }
}

/** Yields what `source` does, but does not wait for it once `signal` has aborted. */
export async function* untilAborted<T>(source: AsyncIterable<T>, signal: AbortSignal | undefined): AsyncGenerator<T> {
  const iterator = source[Symbol.asyncIterator]();
  try {
    for (let next; !(next = await unlessAborted(iterator.next(), signal)).done;) yield next.value;
  } finally {
    iterator.return?.().catch(ignore);
  }
}

/** Like `Promise.all`, but it fails only once all have ended, so that nothing is under way when the caller cleans up. */
export function together<const T extends readonly unknown[]>(
  work: T,
): Promise<{ -readonly [I in keyof T]: Awaited<T[I]> }> {
  return Promise.all(work).catch((error: unknown) => Promise.allSettled(work).then(() => Promise.reject(error)));
}
