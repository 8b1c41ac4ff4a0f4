import type { Key } from '../share/key.js';
import { now } from '../support/time.js';
import type { LockTarget } from './types.js';
import type { WaitDeadline } from './wait-deadline.js';
import { WaiterQueue } from './waiter-queue.js';

/** A key that some caller in this process holds or wants. */
export class LocalLock {
  readonly key: Key;
  readonly path: string;
  /** The level that it is counted on: the shallowest of its callers'. */
  depth: number;
  /** When it was first wanted or last granted. */
  since = now();
  callers = 0;
  /** The number of readers inside, or -1 for a writer. */
  #inside = 0;
  #waiters: WaiterQueue | undefined;

  constructor({ key, path }: LockTarget, depth: number) {
    this.key = key;
    this.path = path;
    this.depth = depth;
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

/** The keys that each level may take even when the others have filled the cap. */
const RESERVE = 16;

interface Level {
  waiters: WaiterQueue;
  /** The keys that are counted on it. */
  keys: number;
}

/**
 * The keys in use in this process. Their number is capped, because a full lock table takes the whole server down.
 * Callers that have filled the cap may be waiting for calls of their own, which are on a deeper level. So each level
 * queues apart, and has a small reserve: the deepest can always go on, and then the one above it.
 */
export class LocalLocks {
  readonly inUse = new Map<Key, LocalLock>();
  readonly #capacity: number;
  readonly #levels = new Map<number, Level>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Reserves room for all of a caller's keys at once. */
  reserve(targets: LockTarget[], depth: number, deadline: WaitDeadline): LocalLock[] | Promise<LocalLock[]> {
    if (!this.#levels.has(depth)) this.#levels.set(depth, { waiters: new WaiterQueue(), keys: 0 });
    const level = this.#levels.get(depth)!;
    const fits = (): boolean => (depth > 0 && level.keys < RESERVE) || this.#fitsCap(targets, depth);
    if (level.waiters.isEmpty && fits()) return this.#take(targets, depth);
    let taken: LocalLock[] = [];
    const tryTake = (): boolean => fits() && (taken = this.#take(targets, depth)).length > 0;
    return level.waiters.wait(tryTake, deadline.startWaiting(targets[0]!.path)).then(() => taken);
  }

  unreserve(locks: LocalLock[]): void {
    for (const lock of locks) {
      if (--lock.callers > 0) continue;
      this.inUse.delete(lock.key);
      this.#levels.get(lock.depth)!.keys--;
    }
    for (const { waiters } of this.#levels.values()) if (!waiters.isEmpty) waiters.advance();
  }

  #fitsCap(targets: LockTarget[], depth: number): boolean {
    const room = Math.max(this.#capacity - this.inUse.size, 0);
    // A caller that held a key on the reserve of a deeper level could leave its own calls without one.
    const needsRoom = ({ key }: LockTarget): boolean => (this.inUse.get(key)?.depth ?? Infinity) > depth;
    return targets.length <= room || targets.filter(needsRoom).length <= room;
  }

  #take(targets: LockTarget[], depth: number): LocalLock[] {
    return targets.map((target) => {
      let lock = this.inUse.get(target.key);
      if (lock) this.#levels.get(lock.depth)!.keys--;
      else this.inUse.set(target.key, (lock = new LocalLock(target, depth)));
      lock.depth = Math.min(lock.depth, depth);
      this.#levels.get(lock.depth)!.keys++;
      lock.callers++;
      return lock;
    });
  }
}
