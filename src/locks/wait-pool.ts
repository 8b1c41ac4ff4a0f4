import type { Connection, Database } from '../db/database.js';
import type { Session } from '../db/session.js';
import { type Key, keyNumber } from '../share/key.js';
import { ignore, unlessAborted } from '../support/async.js';
import { pause } from '../support/time.js';
import { type Crowd, findCrowd } from './crowding.js';
import type { Grant } from './types.js';
import { WaiterQueue } from './waiter-queue.js';

const GUARDED = 'pathlock.may_guard_paths(array[$1::bigint]) as guarded';
const WAIT = { name: 'wait', text: `select pg_advisory_lock($1::bigint), ${GUARDED}` };
const WAIT_SHARED = { name: 'wait shared', text: `select pg_advisory_lock_shared($1::bigint), ${GUARDED}` };
const UNLOCK = { name: 'unlock', text: 'select pg_advisory_unlock_all()' };

const MAX_WAITING = 8;
/** The cap on waiting and holding sessions together: a session keeps the lock that it waited for. */
const MAX_SESSIONS = 32;
const IDLE_MS = 5000;
const CANCEL_RETRY_MS = 20;
const CANCEL_TIMEOUT_MS = 500;

/**
 * Sessions that each block on one lock, in PostgreSQL's own fair queue. They hold nothing else, because a blocked
 * session has no lease: the server's idle timer does not run.
 */
export class WaitPool {
  readonly #database: Database;
  readonly #waiters = new WaiterQueue();
  readonly #idle: { connection: Connection; timer: NodeJS.Timeout }[] = [];
  readonly #all = new Set<Session>();
  #waiting = 0;
  #holding = 0;

  constructor(database: Database) {
    this.#database = database;
  }

  get hasSlot(): boolean {
    return this.#waiters.isEmpty && this.#idle.length > 0 && this.#waiting < MAX_WAITING;
  }

  get isIdle(): boolean {
    return this.#waiting + this.#holding === 0;
  }

  /** A slot is the right to one session. Either `wait` or `releaseSlot` must follow. */
  takeSlot(): boolean {
    return this.#waiters.isEmpty && this.#trySlot();
  }

  awaitSlot(signal: AbortSignal): Promise<void> {
    return this.#waiters.wait(() => this.#trySlot(), signal);
  }

  releaseSlot(): void {
    this.#waiting--;
    this.#waiters.advance();
  }

  /**
   * Blocks until the lock is granted, unless the server has no room for a waiter. `main` carries the cancel, and its
   * heartbeat notices a silent network.
   */
  async wait(key: Key, shared: boolean, main: Session, signal?: AbortSignal): Promise<Grant | Crowd> {
    const connection = this.#takeIdle() ?? (await this.#connect(main, signal));
    if ('queued' in connection) return connection;
    const { session } = connection;
    const unlock = (): Promise<void> => this.#recycle(connection);
    const stopFollowing = main.onLoss((reason) => session.destroy(reason));
    const waiting = session.block<{ guarded?: boolean }>(shared ? WAIT_SHARED : WAIT, [keyNumber(key)]);
    try {
      const [reply] = await unlessAborted(waiting, signal);
      return { connection, waited: true, mayGuardPaths: reply?.guarded !== false, unlock };
    } catch (error) {
      const timer = setTimeout(() => session.destroy(), CANCEL_TIMEOUT_MS);
      await cancel(waiting, session, main);
      // A wait that was cancelled may have been granted all the same.
      await unlock();
      clearTimeout(timer);
      throw error;
    } finally {
      stopFollowing();
      this.#holding++;
      this.releaseSlot();
    }
  }

  async close(): Promise<void> {
    for (const { timer } of this.#idle.splice(0)) clearTimeout(timer);
    await Promise.all([...this.#all].map((session) => session.close()));
  }

  #trySlot(): boolean {
    const isFree = this.#waiting < MAX_WAITING && this.#waiting + this.#holding < MAX_SESSIONS;
    if (isFree) this.#waiting++;
    return isFree;
  }

  #takeIdle(): Connection | undefined {
    for (let idle; (idle = this.#idle.pop());) {
      clearTimeout(idle.timer);
      if (!idle.connection.session.lost) return idle.connection;
    }
    return undefined;
  }

  /** Gives up the slot unless it resolves to a connection. */
  async #connect(main: Session, signal: AbortSignal | undefined): Promise<Connection | Crowd> {
    const opening = this.#open(main);
    try {
      const opened = await unlessAborted(opening, signal);
      if ('queued' in opened) this.releaseSlot();
      return opened;
    } catch (error) {
      opening.then((late) => ('session' in late ? this.#keepIdle(late) : undefined), ignore);
      this.releaseSlot();
      throw error;
    }
  }

  async #open(main: Session): Promise<Connection | Crowd> {
    const crowdBefore = await findCrowd(main);
    if (crowdBefore) return crowdBefore;
    const connection = await this.#database.connect({ leased: true, patient: false });
    const { session } = connection;
    this.#all.add(session);
    session.onLoss(() => this.#all.delete(session));
    // Drops a killed waiter from the queue. Servers on some platforms lack it, and drop the waiter at its turn.
    session.query('set client_connection_check_interval = 250').catch(ignore);
    // Many waiters may have seen the same room at once.
    const crowd = await findCrowd(session);
    if (crowd) await session.close();
    return crowd ?? connection;
  }

  #keepIdle(connection: Connection): void {
    this.#idle.push({ connection, timer: setTimeout(() => void connection.session.close(), IDLE_MS).unref() });
  }

  async #recycle(connection: Connection): Promise<void> {
    try {
      await connection.session.query(UNLOCK);
      this.#keepIdle(connection);
    } catch {
      connection.session.destroy();
    }
    this.#holding--;
    this.#waiters.advance();
  }
}

/** A cancel that arrives before its statement is ignored, so repeat it until the wait ends. */
async function cancel(waiting: Promise<unknown>, session: Session, main: Session): Promise<void> {
  const ended = new AbortController();
  const settled = waiting.catch(ignore).then(() => ended.abort());
  while (!ended.signal.aborted && !session.lost) {
    const sent = main.query('select pg_cancel_backend($1)', [session.pid]).catch(() => session.destroy());
    // The signal must have been sent before the session is used again.
    await Promise.race([sent, settled.then(() => (session.lost ? undefined : sent))]);
    await pause(CANCEL_RETRY_MS, ended.signal);
  }
}
