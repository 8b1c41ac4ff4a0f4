import type { Database } from '../db/database.js';
import { sqlState } from '../db/errors.js';
import type { Session } from '../db/session.js';
import { SessionSlot } from '../db/session-slot.js';
import { type Key, keyNumber } from '../share/key.js';
import { ignore, linkedController, unlessAborted } from '../support/async.js';
import { hasCode, invalidArgument, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { type HeldKey, HeldLocks } from './held-locks.js';
import { type LocalLock, LocalLocks } from './local-locks.js';
import { LockNames } from './lock-names.js';
import { MainSession } from './main-session.js';
import { type OuterLock, outerLocks } from './nesting.js';
import type { Grant, LockObserver, LockTarget } from './types.js';
import { WaitDeadline, type WaitOptions } from './wait-deadline.js';
import { WaitPool } from './wait-pool.js';

export const MAX_LOCKS = 512;
const OVERFLOW_RETRY_MS = 50;
const SKIPPED_TRIES = 15;
const QUERY_CANCELED = '57014';

export interface AcquireOptions extends WaitOptions {
  shared?: boolean | undefined;
  /** Called once, if a lock is busy and the caller is about to wait. */
  onWait?: (() => void) | undefined;
  /** The locks around the caller, when that is not the running code. */
  outer?: OuterLock[] | undefined;
}

/** Takes a process's locks: each caller gets room, then for each key its turn in this process, then the database's lock. */
export class LockManager {
  readonly #database: Database;
  readonly #observer: LockObserver | undefined;
  readonly #local = new LocalLocks(MAX_LOCKS);
  readonly #names = new LockNames(this.#local.inUse, () => this.#main.current?.session);
  readonly #main: SessionSlot<MainSession>;
  readonly #pool: WaitPool;
  #busy = { key: '', skips: 0 };

  constructor(database: Database, observer?: LockObserver) {
    this.#database = database;
    this.#observer = observer;
    this.#main = new SessionSlot(
      async () => new MainSession(await database.connect({ leased: true }), database.address.label),
    );
    this.#pool = new WaitPool(database);
  }

  /** The main session, for quick statements. */
  async session(): Promise<Session> {
    return (await this.#main.get()).session;
  }

  async acquire(targets: LockTarget[], options: AcquireOptions = {}): Promise<HeldLocks> {
    const ordered = inLockOrder(targets);
    const deadline = new WaitDeadline(options, options.onWait);
    const outer = options.outer ?? outerLocks();
    try {
      for (;;) {
        const held = await this.#acquireInOrder(ordered, outer, deadline, options);
        // An early lock of a set may have been lost while we waited for a later one.
        if (!held.lost && !options.signal?.aborted) return held;
        await held.release();
        options.signal?.throwIfAborted();
      }
    } finally {
      deadline.stop();
    }
  }

  /** Releases locks that were passed to child processes, once no child is using them any more. */
  async releaseAfterChildren(held: HeldLocks): Promise<void> {
    const options = { outer: held.asOuterLocks(), signal: held.signal };
    const inner = held.lost ? undefined : await this.acquire(held.innerTargets(), options).catch(ignore);
    await Promise.all([held.release(), inner?.release()]);
  }

  /** Ends the sessions. Locks that are still held are lost. */
  async close(): Promise<void> {
    this.#names.stop();
    await Promise.all([this.#main.close(), this.#pool.close()]);
  }

  async #acquireInOrder(
    targets: LockTarget[],
    enclosingLocks: OuterLock[],
    deadline: WaitDeadline,
    options: AcquireOptions,
  ): Promise<HeldLocks> {
    const { shared = false, signal } = options;
    const started = this.#observer ? now() : 0;
    const outers = targets.map((target) => findOuter(target, shared, enclosingLocks));
    const retained = enclosingLocks.length === 0 ? [] : outers.map((outer) => outer?.owner?.retain());
    const heldKeys: HeldKey[] = [];
    let locals: LocalLock[] = [];

    const giveBack = async (): Promise<void> => {
      await (heldKeys.length === 1
        ? this.#unlock(heldKeys[0]!.grant, locals[0]!)
        : Promise.all(heldKeys.map(({ grant }, index) => this.#unlock(grant, locals[index]!))));
      this.#local.unreserve(locals);
      for (const release of retained) release?.();
    };

    try {
      const effective = targets.map((target, index) =>
        outers[index] ? { ...target, key: outers[index].innerKey } : target,
      );
      const reserved = this.#local.reserve(effective, enclosingLocks.length > 0, deadline);
      locals = Array.isArray(reserved) ? reserved : await reserved;
      this.#names.wake();
      for (const [index, local] of locals.entries()) {
        const turn = local.enter(shared, deadline);
        if (turn) await turn;
        try {
          const grant = await this.#lock(local, shared, deadline, signal);
          grant.connection.session.retain();
          local.since = now();
          heldKeys.push({ target: targets[index]!, outer: outers[index], grant });
        } catch (error) {
          local.leave();
          throw error;
        }
      }
    } catch (error) {
      await giveBack();
      throw error;
    }
    return this.#observe(heldKeys, shared, started, giveBack);
  }

  #observe(heldKeys: HeldKey[], shared: boolean, started: number, giveBack: () => Promise<void>): HeldLocks {
    const observer = this.#observer;
    if (!observer) return new HeldLocks(heldKeys, shared, this.#database, giveBack);
    const acquired = now();
    observer.acquired(acquired - started);
    const held: HeldLocks = new HeldLocks(heldKeys, shared, this.#database, () => {
      observer.released(now() - acquired);
      if (held.lost) observer.lost();
      return giveBack();
    });
    return held;
  }

  async #unlock(grant: Grant, local: LocalLock): Promise<void> {
    const unlocked = grant.unlock();
    // On the main session the next caller's try travels behind this unlock. On another, it could overtake it.
    if (grant.waited) await unlocked;
    local.leave();
    await unlocked;
    grant.connection.session.release();
  }

  async #lock({ key, path }: LocalLock, shared: boolean, deadline: WaitDeadline, signal?: AbortSignal): Promise<Grant> {
    for (;;) {
      const main = this.#main.current ?? (await unlessAborted(this.#main.get(), signal));
      try {
        // A try at a key that was busy a moment ago is a wasted round trip, unless the caller may not wait for long.
        const skipsTry = key === this.#busy.key && this.#busy.skips-- > 0 && deadline.isEndless && this.#pool.hasSlot;
        const grant = skipsTry ? undefined : await main.tryLock(key, shared);
        if (grant) return grant;
        if (!skipsTry) this.#busy = { key, skips: SKIPPED_TRIES };
        return await this.#wait(key, shared, main, deadline.startWaiting(path));
      } catch (error) {
        if (!hasCode(error, 'DATABASE_UNREACHABLE') && sqlState(error) !== QUERY_CANCELED) throw error;
        // The session went before it had the lock, or the server has no connection to spare for the wait.
        if (!main.session.lost) await pause(OVERFLOW_RETRY_MS * (1 + 4 * Math.random()), signal);
      }
    }
  }

  /**
   * With all waiting sessions taken, a caller stands in line for one, so that it cannot starve, and keeps trying
   * meanwhile, so that it cannot deadlock with the callers that have them.
   */
  async #wait(key: Key, shared: boolean, main: MainSession, signal?: AbortSignal): Promise<Grant> {
    if (!this.#pool.takeSlot()) {
      const standing = linkedController(signal);
      const slot = this.#pool.awaitSlot(standing.signal).then(
        () => true,
        () => false,
      );
      void slot.then(() => standing.abort());
      let grant: Grant | undefined;
      let needsSlot = false;
      try {
        while (!grant && !standing.signal.aborted) {
          await pause(OVERFLOW_RETRY_MS, standing.signal);
          grant = await main.tryLock(key, shared);
        }
        needsSlot = !grant;
      } finally {
        standing.abort();
        standing.unlink();
        if ((await slot) && !needsSlot) this.#pool.releaseSlot();
      }
      if (grant) return grant;
      if (!(await slot)) throw signal?.reason;
    }
    return this.#pool.wait(key, shared, main.session, signal);
  }
}

/** Everyone takes keys in ascending order, so sets cannot deadlock. */
function inLockOrder(targets: LockTarget[]): LockTarget[] {
  if (targets.length === 1) return targets;
  const distinct = [...new Map(targets.map((target) => [target.key, target])).values()];
  if (distinct.length === 0 || distinct.length > MAX_LOCKS) {
    throw invalidArgument(
      `cannot lock ${distinct.length} paths at once`,
      `Give 1 to ${MAX_LOCKS}, or lock a folder that stands for them all.`,
    );
  }
  return distinct.sort((a, b) => (keyNumber(a.key) < keyNumber(b.key) ? -1 : 1));
}

function findOuter({ key, path }: LockTarget, shared: boolean, enclosingLocks: OuterLock[]): OuterLock | undefined {
  const outer = enclosingLocks.find((lock) => lock.key === key);
  if (!outer?.shared || shared) return outer;
  throw new PathlockError('NESTED_LOCK', `cannot lock ${path} exclusively inside a shared lock on it`, {
    hint: 'Make the outer lock exclusive.',
    path,
  });
}
