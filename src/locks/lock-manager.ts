import type { Database } from '../db/database.js';
import { sqlState, TOO_MANY_CONNECTIONS, unreachable } from '../db/errors.js';
import type { Statement } from '../db/session.js';
import { SessionSlot } from '../db/session-slot.js';
import { type Key, keyNumber } from '../share/key.js';
import { ignore, linkedController, unlessAborted } from '../support/async.js';
import { hasCode, invalidArgument, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { type Crowd, retryDelayMs } from './crowding.js';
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

/** A database that takes longer than this to answer counts as away, for a caller whose time is up. */
const SILENCE_MS = 1000;
/**
 * A holder of one kind may be waiting for a call of a later kind that is outside its async context, so each kind is a
 * level.
 */
const HOLD_KINDS = ['handle', 'function', 'change'] as const;

export interface AcquireOptions extends WaitOptions {
  shared?: boolean | undefined;
  /** When the lock is released: when the caller chooses, when its function ends, or once a change is made. */
  heldFor?: (typeof HOLD_KINDS)[number];
  /** The locks that the caller is inside of. The default is those of the current async context. */
  outer?: OuterLock[] | undefined;
}

/** Takes a process's locks: each caller gets room, then for each key its turn in this process, then the database's lock. */
export class LockManager {
  readonly #database: Database;
  readonly #observer: LockObserver | undefined;
  readonly #local = new LocalLocks(MAX_LOCKS);
  readonly #names = new LockNames(this.#local.inUse, this);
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

  /** What keeps locks from being granted at the moment, if that is the database. */
  get outage(): PathlockError | undefined {
    const { outage, address } = this.#database;
    if (outage && !this.#main.current) return outage;
    return this.#main.silentMs > SILENCE_MS ? unreachable(address.label, 'it does not answer') : undefined;
  }

  /** Connects. With `wait`, it waits for the database as a caller of `acquire` would. */
  async connect(wait?: WaitOptions): Promise<void> {
    if (!wait) return void (await this.#main.get());
    const deadline = new WaitDeadline(wait, this);
    await this.#connected(deadline, wait).finally(() => deadline.stop());
  }

  /**
   * Runs a quick statement on the main session, which saves most processes a second connection. That session must never
   * wait, so a statement that meets a locked table goes to the database's shared session instead.
   */
  async query<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    const { session } = this.#main.current ?? (await this.#main.get());
    return session.queryAtOnce<Row>(statement, values).catch((error: unknown) => {
      if (session.lost) throw error;
      return this.#database.query<Row>(statement, values);
    });
  }

  /** Differs each time that the main session is replaced, and is missing while there is none. */
  get backendPid(): number | undefined {
    return this.#main.current?.session.pid;
  }

  async acquire(targets: LockTarget[], options: AcquireOptions = {}): Promise<HeldLocks> {
    const ordered = inLockOrder(targets);
    const deadline = new WaitDeadline(options, this);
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

  /** Releases locks that were passed to child processes, once no child is using them any more. `proof` goes just before. */
  async releaseAfterChildren(held: HeldLocks, proof?: HeldLocks): Promise<void> {
    const options = { outer: held.asOuterLocks(), signal: held.signal };
    const inner = held.lost ? undefined : await this.acquire(held.innerTargets(), options).catch(ignore);
    await proof?.release();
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
    const { shared = false } = options;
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
      const reserved = this.#local.reserve(effective, depthOf(enclosingLocks, options), deadline);
      locals = Array.isArray(reserved) ? reserved : await reserved;
      const isForChange = options.heldFor === 'change';
      this.#names.wake({ isForChange });
      for (const [index, local] of locals.entries()) {
        const mode = shared && targets[index]!.slot !== undefined ? { ...options, shared: false } : options;
        const turn = local.enter(mode.shared ?? false, deadline);
        if (turn) await turn;
        try {
          const grant = await this.#lock(local, deadline, mode);
          local.since = now();
          if (grant.waited) this.#names.wake({ isForChange });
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

  /** A full server is waited for like a busy lock: its connections may all be those of other waiters. */
  async #connected(deadline: WaitDeadline, { timeout }: AcquireOptions): Promise<MainSession> {
    for (; ; await pause(OVERFLOW_RETRY_MS, deadline.start())) {
      const signal = deadline.start();
      try {
        return await unlessAborted(this.#main.get(), signal);
      } catch (error) {
        const isFull = sqlState(error) === TOO_MANY_CONNECTIONS && timeout !== 0;
        if (!hasCode(error, 'DATABASE_UNREACHABLE') || !(isFull || timeout)) throw error;
      }
    }
  }

  async #lock({ key, path }: LocalLock, deadline: WaitDeadline, options: AcquireOptions): Promise<Grant> {
    const { shared = false } = options;
    for (let crowdedTries = 0; ;) {
      const main = this.#main.current ?? (await this.#connected(deadline, options));
      const signal = deadline.start();
      let crowd: Crowd = { queued: 0 };
      main.session.retain();
      try {
        // A try at a key that was busy a moment ago is a wasted round trip, unless the caller may not wait for long.
        const skipsTry = key === this.#busy.key && this.#busy.skips-- > 0 && deadline.isEndless && this.#pool.hasSlot;
        const grant = skipsTry ? undefined : await main.tryLock(key, shared, signal);
        if (!grant && !skipsTry) this.#busy = { key, skips: SKIPPED_TRIES };
        const outcome = grant ?? (await this.#wait(key, shared, main, deadline.startWaiting(path)));
        if ('unlock' in outcome) return (outcome.connection.session.retain(), outcome);
        crowd = outcome;
      } catch (error) {
        // The session went before it had the lock, or the server has no connection to spare for the wait.
        if (!hasCode(error, 'DATABASE_UNREACHABLE') && sqlState(error) !== QUERY_CANCELED) throw error;
        if (main.session.lost) continue;
      } finally {
        main.session.release();
      }
      if (main.session.isIdle && this.#pool.isIdle)
        void main.session.close(unreachable(this.#database.address.label, 'it has few connections to spare'));
      await pause(retryDelayMs(crowd, crowdedTries++), deadline.start());
    }
  }

  /**
   * With all waiting sessions taken, a caller stands in line for one, so that it cannot starve, and keeps trying
   * meanwhile, so that it cannot deadlock with the callers that have them.
   */
  async #wait(key: Key, shared: boolean, main: MainSession, signal?: AbortSignal): Promise<Grant | Crowd> {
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
          grant = await main.tryLock(key, shared, signal);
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

function depthOf(enclosingLocks: OuterLock[], { heldFor = 'handle' }: AcquireOptions): number {
  const holders = enclosingLocks.length && new Set(enclosingLocks.map(({ owner, ownerPid }) => owner ?? ownerPid)).size;
  return holders * HOLD_KINDS.length + HOLD_KINDS.indexOf(heldFor);
}

function findOuter({ key, path }: LockTarget, shared: boolean, enclosingLocks: OuterLock[]): OuterLock | undefined {
  const outer = enclosingLocks.find((lock) => lock.key === key);
  if (!outer?.shared || shared) return outer;
  throw new PathlockError('NESTED_LOCK', `cannot lock ${path} exclusively inside a shared lock on it`, {
    hint: 'Make the outer lock exclusive.',
    path,
  });
}
