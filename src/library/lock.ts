import type { Hold } from '../locks/hold.js';
import type { LockManager } from '../locks/lock-manager.js';
import { heldEnvironment, type OuterLock, runInScope } from '../locks/nesting.js';
import type { Lock } from './types.js';

export class LockHandle implements Lock {
  readonly #hold: Hold;
  readonly #around: OuterLock[];
  readonly #manager: LockManager;
  #hasChildren = false;
  #released: Promise<void> | undefined;

  constructor(manager: LockManager, hold: Hold, around: OuterLock[]) {
    this.#manager = manager;
    this.#hold = hold;
    this.#around = around;
  }

  get signal(): AbortSignal {
    // Reading `lost` checks the clock, so the signal is right even straight after a stall.
    void this.#hold.lost;
    return this.#hold.signal;
  }

  get env(): Record<string, string> {
    this.#hasChildren = true;
    return heldEnvironment(this.#locks());
  }

  within<T>(work: () => T): T {
    return runInScope(() => this.#locks(), work);
  }

  release(): Promise<void> {
    return (this.#released ??= this.#hasChildren
      ? this.#manager.releaseAfterChildren(this.#hold)
      : this.#hold.release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #locks(): OuterLock[] {
    return [...this.#hold.asOuterLocks(), ...this.#around];
  }
}
