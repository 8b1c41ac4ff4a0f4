import type { LockablePath, LockName } from '../files/path-locks.js';
import type { HeldLocks } from '../locks/held-locks.js';
import { outerLocks } from '../locks/nesting.js';
import type { Runtime } from '../runtime/runtime.js';
import { InFlight } from '../support/async.js';
import { closedError, hasCode } from '../support/errors.js';
import { LockHandle } from './lock.js';
import type { Awaitable, Lock, LockOptions, Locks, Paths } from './types.js';

/** The locks of a handle that owns a runtime, and the way that it closes. */
export abstract class LockingHandle implements Locks {
  readonly #runtime: Runtime;
  /** What messages call this handle. */
  readonly #title: string;
  readonly #calls = new InFlight();
  readonly #openLocks = new Set<HeldLocks>();
  #closing: Promise<void> | undefined;
  #isClosed = false;

  constructor(runtime: Runtime, title: string) {
    this.#runtime = runtime;
    this.#title = title;
  }

  async lock(paths: Paths, options: LockOptions = {}): Promise<Lock> {
    const enclosingLocks = outerLocks();
    const held = await this.#held(paths, options, 'handle');
    // A lock that is taken inside another belongs to a call under way.
    const open = enclosingLocks.length === 0 ? this.#openLocks.add(held) : undefined;
    if (open && this.#closing) this.#revokeLocks();
    return new LockHandle(this.#runtime.locks, held, enclosingLocks, () => open?.delete(held));
  }

  tryLock(paths: Paths, options: LockOptions = {}): Promise<Lock | undefined> {
    return this.lock(paths, { ...options, timeout: 0 }).catch((error: unknown) => {
      if (!hasCode(error, 'TIMEOUT')) throw error;
      return undefined;
    });
  }

  withLock<T>(paths: Paths, work: (lock: Lock) => Awaitable<T>, options: LockOptions = {}): Promise<T> {
    return this.track(async () => this.#runLocked(await this.#held(paths, options, 'function'), work));
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    // From inside one of this handle's locks, waiting for the close would be a deadlock.
    return this.#isInsideOwnLock() ? Promise.resolve() : this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected abstract lockable(path: string): LockablePath | LockName;

  /** Runs a call that `close` waits for. */
  protected track<T>(call: () => Promise<T>): Promise<T> {
    return this.#calls.track(() => (this.#assertOpen(), call()));
  }

  /** Like `track`, but allowed during `close`: a call under way may need this one in order to finish. */
  protected trackWhileClosing<T>(call: () => Promise<T>): Promise<T> {
    return this.#calls.track(() => (this.#isClosed ? Promise.reject(closedError(this.#title)) : call()));
  }

  async #runLocked<T>(held: HeldLocks, work: (lock: Lock) => Awaitable<T>): Promise<T> {
    const lock = new LockHandle(this.#runtime.locks, held, outerLocks());
    try {
      const result = await lock.within(() => work(lock));
      if (held.lost && !held.released) throw held.lost;
      return result;
    } finally {
      await lock.release();
    }
  }

  async #close(): Promise<void> {
    this.#revokeLocks();
    await this.#calls.idle();
    this.#isClosed = true;
    await this.#runtime.close();
  }

  /** A call that waits for a lock which nobody is going to release would keep `close` waiting for ever. */
  #revokeLocks(): void {
    for (const held of this.#openLocks) held.revoke(`${this.#title} was closed`);
    this.#openLocks.clear();
  }

  #held(
    paths: Paths,
    { shared, slots, timeout, signal }: LockOptions,
    heldFor: 'handle' | 'function',
  ): Promise<HeldLocks> {
    this.#assertOpen();
    const wanted = (Array.isArray(paths) ? (paths as string[]) : [paths as string]).map((path) => this.lockable(path));
    return this.#runtime.lock(wanted, { shared, slots, timeout, signal, heldFor });
  }

  /** A call under way may need further calls to finish. */
  #assertOpen(): void {
    if (this.#isClosed || (this.#closing && !this.#isInsideOwnLock())) throw closedError(this.#title);
  }

  #isInsideOwnLock(): boolean {
    return outerLocks().some(({ owner }) => owner?.database === this.#runtime.database);
  }
}
