import type net from 'node:net';
import type pg from 'pg';
import { atEndOfTick, ignore } from '../support/async.js';
import { closedError, missingInternal, type PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';
import { now } from '../support/time.js';
import type { Address, Server } from './address.js';
import { CONNECT_TIMEOUT_MS, type Link, openLink } from './client.js';
import {
  endsSession,
  LOCK_NOT_AVAILABLE,
  sqlState,
  stalled,
  statementError,
  turnedReadOnly,
  unreachable,
} from './errors.js';

// The timeline of a lease, in parts of it, from the last statement that was answered:
//   0.1  heartbeat    0.6  we give up; commands get TERM, and KILL 0.1 later    0.9  the server ends the session
const HEARTBEAT = 0.1;
const GIVE_UP = 0.6;
export const SERVER_TIMEOUT = 0.9;
/** A gap of this part of the lease between two ticks of the watchdog means that the process was not running. */
const STALL = 0.25;

const GOODBYE_TIMEOUT_MS = 1000;

/** A statement with a name is prepared once per session. */
export type Statement = string | { name: string; text: string };

/** The empty statement is the cheapest that a server answers. */
const PING = '';
const NEVER_WAIT = 'set lock_timeout = 1';
const WAIT_AGAIN = 'set lock_timeout = 0';
const DEADLOCK = '40P01';
/** If a statement times out while it is being prepared, its next uses can find it missing, or prepare it twice. */
const AFTER_LOCK_TIMEOUT = [LOCK_NOT_AVAILABLE, '26000', '42P05'];

interface ParameterStatus {
  parameterName: string;
  parameterValue: string;
}

/** One connection. Once lost it stays lost, and so do its locks. */
export class Session {
  readonly #client: pg.Client;
  readonly #socket: net.Socket;
  readonly #label: string;
  readonly #listeners = new Set<(reason: PathlockError) => void>();
  #leaseMs = Infinity;
  #lastSent = now();
  /** When the latest answered statement was sent. The server's idle timer started no earlier. */
  #confirmed = now();
  #nextPing: Promise<void> | undefined;
  #blocked = false;
  #hasMetLockedTable = false;
  #unanswered = 0;
  #answeredAt = 0;
  #users = 0;
  #tickedAt = now();
  #stall: { ms: number; until: number } | undefined;
  #watchdog: NodeJS.Timeout | undefined;
  #lost: PathlockError | undefined;
  /** The backend's process id. */
  pid = 0;
  /** False for a session that is only for statements, and that nobody else waits for. */
  holdsLocks = true;

  private constructor({ client, socket }: Link, label: string) {
    this.#label = label;
    this.#socket = socket;
    this.#client = client.on('error', (error) => this.#fail(error));
    // A primary that is retired keeps its sessions. It reports the new setting before the end of its next answer.
    client.connection.on('parameterStatus', ({ parameterName, parameterValue }: ParameterStatus) => {
      if (parameterName === 'default_transaction_read_only' && parameterValue === 'on')
        this.destroy(turnedReadOnly(label));
    });
  }

  static async connect(address: Address, server: Server, signal?: AbortSignal): Promise<Session> {
    const session = new Session(await openLink(address, server, signal), address.label);
    session.expectAnswersWithin(CONNECT_TIMEOUT_MS / GIVE_UP);
    return session;
  }

  /** The pid that the other end announced. A pooler makes one up. */
  get announcedPid(): number {
    const { processID } = this.#client as unknown as { processID?: unknown };
    if (typeof processID !== 'number') throw missingInternal("pg's processID");
    return processID;
  }

  /** Whether it holds nothing for anyone, and has no statement under way. */
  get isIdle(): boolean {
    return this.#users === 0;
  }

  /** For how long it has been waiting for any answer at all. */
  get silentMs(): number {
    return this.#unanswered > 0 ? now() - this.#answeredAt : 0;
  }

  get validUntil(): number {
    if (this.#lost) return 0;
    return this.#blocked ? Infinity : this.#confirmed + this.#leaseMs * GIVE_UP;
  }

  /** Why the session is over, if it is. This reads the clock: after a freeze it knows before any timer has fired. */
  get lost(): PathlockError | undefined {
    if (!this.#lost && now() > this.validUntil) this.destroy(this.whyOverdue());
    return this.#lost;
  }

  /** Why a renewal has not come in time: the session is over, this process was stalled, or the database is silent. */
  whyOverdue(): PathlockError {
    if (this.#lost) return this.#lost;
    this.#tick();
    if (this.#stall && now() - this.#stall.until < this.#leaseMs * STALL) return stalled(this.#label, this.#stall.ms);
    const silence = this.silentMs > this.#leaseMs * STALL ? `for ${formatDuration(this.silentMs)}` : 'in time';
    return unreachable(this.#label, `it has not answered ${silence}`);
  }

  /** For a guard to hold, so that the server keeps the session until the guard has stopped its command. */
  get socketDescriptor(): number | undefined {
    if (this.#socket.destroyed) return undefined;
    const descriptor = (this.#socket as unknown as { _handle?: { fd?: number } })._handle?.fd ?? -1;
    if (descriptor < 0) throw missingInternal("the descriptor of Node's socket");
    return descriptor;
  }

  expectAnswersWithin(leaseMs: number): void {
    this.#leaseMs = leaseMs;
    clearInterval(this.#watchdog);
    this.#watchdog = setInterval(() => this.#beat(), (leaseMs * HEARTBEAT) / 2).unref();
  }

  async query<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    const lost = this.lost;
    if (lost) throw lost;
    const sent = (this.#lastSent = now());
    if (this.#unanswered++ === 0) this.#answeredAt = sent;
    this.retain();
    try {
      const { rows } = await this.#client.query(statement, values);
      this.#confirmed = Math.max(this.#confirmed, sent);
      return rows as Row[];
    } catch (error) {
      if (endsSession(error)) this.#fail(error);
      // Statements that wait for a table in turn are answered long after they were sent, by a server that is well.
      else if (sqlState(error) === LOCK_NOT_AVAILABLE && !this.holdsLocks) this.#confirmed = now();
      throw this.#lost ?? statementError(this.#label, error);
    } finally {
      this.#unanswered--;
      this.#answeredAt = now();
      this.release();
    }
  }

  /** Runs a statement that is repeated for as long as a table is locked, or it loses a deadlock. */
  async queryPatiently<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    for (;;) {
      try {
        return await this.query<Row>(statement, values);
      } catch (error) {
        const state = sqlState(error) ?? '';
        this.#hasMetLockedTable ||= state === LOCK_NOT_AVAILABLE;
        if (state !== DEADLOCK && !(this.#hasMetLockedTable && AFTER_LOCK_TIMEOUT.includes(state))) throw error;
      }
    }
  }

  /** Runs a statement that fails if a table is locked. A session that waited could neither renew nor lose its lease. */
  queryAtOnce<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    this.#socket.cork();
    this.query(NEVER_WAIT).catch(ignore);
    const rows = this.query<Row>(statement, values);
    this.query(WAIT_AGAIN).catch(ignore);
    this.#socket.uncork();
    return rows;
  }

  /** Runs a statement that may block for any length of time. */
  async block<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    let rows: Row[];
    const sent = now();
    if (!this.lost) this.#blocked = true;
    try {
      rows = await this.query<Row>(statement, values);
    } finally {
      this.#blocked = false;
      this.#confirmed = now();
    }
    // This process may have been frozen since the answer arrived, so after a long wait we check that the session is still alive.
    if (now() - sent > this.#leaseMs * HEARTBEAT) await this.query('select');
    else this.#confirmed = sent;
    return rows;
  }

  /** Resolves once the server has answered something sent after this call. Callers in one tick share a round trip. */
  confirmAlive(): Promise<void> {
    return (this.#nextPing ??= new Promise<void>(atEndOfTick).then(async () => {
      this.#nextPing = undefined;
      await this.query(PING);
    }));
  }

  /** Keeps the process alive until the matching `release`. An idle session does not. */
  retain(): void {
    if (this.#users++ === 0) this.#socket.ref();
  }

  release(): void {
    if (--this.#users === 0) this.#socket.unref();
  }

  onLoss(listener: (reason: PathlockError) => void): () => void {
    if (this.#lost) listener(this.#lost);
    else this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async listen(channel: string, listener: (payload: string) => void): Promise<void> {
    this.#client.on('notification', (note) => note.channel === channel && listener(note.payload ?? ''));
    await this.query(`listen ${channel}`);
  }

  destroy(reason: PathlockError = closedError('the connection')): void {
    this.#end(reason);
    this.#socket.destroy();
  }

  async close(reason: PathlockError = closedError('the connection')): Promise<void> {
    if (this.#lost) return;
    this.#end(reason);
    const timer = setTimeout(() => this.#socket.destroy(), GOODBYE_TIMEOUT_MS);
    await this.#client.end().catch(ignore);
    clearTimeout(timer);
  }

  #end(reason: PathlockError): void {
    if (this.#lost) return;
    this.#lost = reason;
    clearInterval(this.#watchdog);
    for (const listener of this.#listeners) listener(reason);
    this.#listeners.clear();
  }

  /** A server that has ended the session of a stalled process is not the cause. */
  #fail(error: unknown): void {
    this.destroy(this.lost ?? unreachable(this.#label, error));
  }

  #tick(): void {
    const ms = now() - this.#tickedAt;
    this.#tickedAt = now();
    if (ms > this.#leaseMs * STALL) this.#stall = { ms, until: now() };
  }

  #beat(): void {
    this.#tick();
    if (this.lost || this.#blocked || now() - this.#lastSent < this.#leaseMs * HEARTBEAT) return;
    this.query('select').catch(ignore);
  }
}
