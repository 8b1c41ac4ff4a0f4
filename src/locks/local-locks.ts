import type { Key } from '../share/key.js';
import { now } from '../support/time.js';
import type { LockTarget } from './types.js';
import type { WaitDeadline } from './wait-deadline.js';
import { WaiterQueue } from './waiter-queue.js';

/** A key that some caller in this process holds or wants. */
export class LocalLock {
  readonly key: Key;
  readonly path: string;
  /** When it was first wanted or last granted. */
  since = now();
  callers = 0;
  /** The number of readers inside, or -1 for a writer. */
  #inside = 0;
  #waiters: WaiterQueue | undefined;

  constructor({ key, path }: LockTarget) {
    this.key = key;
    this.path = path;
  }

  /** Callers of one key take turns here, because PostgreSQL grants a session the same lock twice. */
  enter(shared: boolean, deadline: WaitDeadline): Promise<void> | undefined {
    if ((this.#waiters?.isEmpty ?? true) && this.#tryEnter(shared)) return undefined;
    return (this.#waiters ??= new WaiterQueue()).wait(() => this.#tryEnter(shared), deadline.startWaiting(this.path));
  }

  leave(): void {
    this.#inside = Math.max(this.#inside - 1, 0);
    this.#waiters?.advance();
  }

  #tryEnter(shared: boolean): boolean {
    if (shared ? this.#inside < 0 : this.#inside !== 0) return false;
    this.#inside = shared ? this.#inside + 1 : -1;
    return true;
  }
}

/** The keys in use in this process. Their number is capped, because a full lock table takes the whole server down. */
export class LocalLocks {
  readonly inUse = new Map<Key, LocalLock>();
  readonly #capacity: number;
  readonly #waiters = new WaiterQueue();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Reserves room for all of a caller's keys at once. A caller that already holds locks may exceed the cap, since waiting could deadlock. */
  reserve(targets: LockTarget[], overdraw: boolean, deadline: WaitDeadline): LocalLock[] | Promise<LocalLock[]> {
    if (overdraw || (this.#waiters.isEmpty && this.#fits(targets))) return this.#take(targets);
    let taken: LocalLock[] = [];
    const tryTake = (): boolean => this.#fits(targets) && (taken = this.#take(targets)).length > 0;
    return this.#waiters.wait(tryTake, deadline.startWaiting(targets[0]!.path)).then(() => taken);
  }

  unreserve(locks: LocalLock[]): void {
    for (const lock of locks) if (--lock.callers === 0) this.inUse.delete(lock.key);
    this.#waiters.advance();
  }

  #fits(targets: LockTarget[]): boolean {
    const room = this.#capacity - this.inUse.size;
    return targets.length <= room || targets.filter(({ key }) => !this.inUse.has(key)).length <= room;
  }

  #take(targets: LockTarget[]): LocalLock[] {
    return targets.map((target) => {
      let lock = this.inUse.get(target.key);
      if (!lock) this.inUse.set(target.key, (lock = new LocalLock(target)));
      lock.callers++;
      return lock;
    });
  }
}
