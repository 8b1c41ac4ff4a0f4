import { onAbort } from '../support/async.js';

interface Waiter {
  tryEnter: () => boolean;
  admit: () => void;
  gone: boolean;
}

/** Callers waiting, first come first served, for something that `tryEnter` takes. */
export class WaiterQueue {
  #waiters: Waiter[] = [];
  #head = 0;

  get isEmpty(): boolean {
    return this.#head === this.#waiters.length;
  }

  wait(tryEnter: () => boolean, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const waiter: Waiter = { tryEnter, admit: resolve, gone: false };
      this.#waiters.push(waiter);
      const stop = onAbort(signal, () => {
        waiter.gone = true;
        reject(signal?.reason);
        this.advance();
      });
      waiter.admit = () => {
        stop();
        resolve();
      };
    });
  }

  /** Admits waiters from the front. Call it whenever one of them may now be able to enter. */
  advance(): void {
    for (let next; (next = this.#waiters[this.#head]) && (next.gone || next.tryEnter()); this.#head++) {
      if (!next.gone) next.admit();
    }
    if (this.#head * 2 > this.#waiters.length) {
      this.#waiters = this.#waiters.slice(this.#head);
      this.#head = 0;
    }
  }
}
