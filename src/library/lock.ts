import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import { heldEnvironment, type OuterLock, runInScope } from '../locks/nesting.js';
import type { Lock } from './types.js';

export class LockHandle implements Lock {
  readonly #held: HeldLocks;
  readonly #enclosingLocks: OuterLock[];
  readonly #manager: LockManager;
  readonly #onRelease: (() => void) | undefined;
  #hasChildren = false;
  #released: Promise<void> | undefined;

  constructor(manager: LockManager, held: HeldLocks, enclosingLocks: OuterLock[], onRelease?: () => void) {
    this.#onRelease = onRelease;
    this.#manager = manager;
    this.#held = held;
    this.#enclosingLocks = enclosingLocks;
  }

  get signal(): AbortSignal {
    // Reading `lost` checks the clock, so the signal is right even straight after a stall.
    void this.#held.lost;
    return this.#held.signal;
  }

  get slot(): number | undefined {
    return this.#held.slot;
  }

  get env(): Record<string, string> {
    this.#hasChildren = true;
    return heldEnvironment(this.#locks());
  }

  within<T>(work: () => T): T {
    return runInScope(() => this.#locks(), work);
  }

  release(): Promise<void> {
    this.#onRelease?.();
    return (this.#released ??= this.#hasChildren
      ? this.#manager.releaseAfterChildren(this.#held)
      : this.#held.release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #locks(): OuterLock[] {
    return [...this.#held.asOuterLocks(), ...this.#enclosingLocks];
  }
}
