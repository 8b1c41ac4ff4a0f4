import net from 'node:net';
import { hostname } from 'node:os';
import pg from 'pg';
import { atEndOfTick, ignore } from '../support/async.js';
import { closedError, type PathlockError } from '../support/errors.js';
import { now } from '../support/time.js';
import type { Address } from './address.js';
import { connectError, endsSession, statementError, unreachable } from './errors.js';

// The timeline of a lease, in parts of it, from the last statement that was answered:
//   0.1  heartbeat    0.6  we give up; commands get TERM, and KILL 0.1 later    0.9  the server ends the session
const HEARTBEAT = 0.1;
const GIVE_UP = 0.6;
export const SERVER_TIMEOUT = 0.9;

const CONNECT_TIMEOUT_MS = 8000;
const GOODBYE_TIMEOUT_MS = 1000;

/** A statement with a name is prepared once per session. */
export type Statement = string | { name: string; text: string };

/** The empty statement is the cheapest that a server answers. */
const PING = '';

/** One connection. Once lost it stays lost, and so do its locks. */
export class Session {
  readonly #client: pg.Client;
  readonly #socket = new net.Socket();
  readonly #label: string;
  readonly #listeners = new Set<(reason: PathlockError) => void>();
  #leaseMs = Infinity;
  #lastSent = now();
  /** When the latest answered statement was sent. The server's idle timer started no earlier. */
  #confirmed = now();
  #nextPing: Promise<void> | undefined;
  #blocked = false;
  #users = 0;
  #watchdog: NodeJS.Timeout | undefined;
  #lost: PathlockError | undefined;
  /** The backend's process id. */
  pid = 0;

  private constructor({ client, label }: Address) {
    this.#label = label;
    this.#client = new pg.Client({
      ...client,
      application_name: `pathlock:${process.pid}:${hostname()}`,
      stream: () => this.#socket,
      pipeline: true,
      keepAlive: true,
      keepAliveInitialDelayMillis: 10_000,
      connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    });
    this.#client.on('error', (error) => this.destroy(unreachable(label, error)));
  }

  static async connect(address: Address): Promise<Session> {
    const session = new Session(address);
    try {
      await session.#client.connect();
    } catch (error) {
      session.#socket.destroy();
      throw connectError(address.label, error);
    }
    session.expectAnswersWithin(CONNECT_TIMEOUT_MS / GIVE_UP);
    return session;
  }

  /** The pid that the other end announced. A pooler makes one up. */
  get announcedPid(): number {
    return (this.#client as unknown as { processID: number }).processID;
  }

  get validUntil(): number {
    if (this.#lost) return 0;
    return this.#blocked ? Infinity : this.#confirmed + this.#leaseMs * GIVE_UP;
  }

  /** Why the session is over, if it is. This reads the clock: after a freeze it knows before any timer has fired. */
  get lost(): PathlockError | undefined {
    if (!this.#lost && now() > this.validUntil) {
      this.destroy(unreachable(this.#label, 'no heartbeat was answered in time (a stall here, or the network)'));
    }
    return this.#lost;
  }

  get socketDescriptor(): number | undefined {
    return (this.#socket as unknown as { _handle: { fd: number } | null })._handle?.fd;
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
    this.retain();
    try {
      const { rows } = await this.#client.query(statement, values);
      this.#confirmed = sent;
      return rows as Row[];
    } catch (error) {
      if (endsSession(error)) this.destroy(unreachable(this.#label, error));
      throw this.#lost ?? statementError(this.#label, error);
    } finally {
      this.release();
    }
  }

  /** Runs a statement that may block for any length of time. */
  async block(statement: Statement, values?: unknown[]): Promise<void> {
    const sent = now();
    if (!this.lost) this.#blocked = true;
    try {
      await this.query(statement, values);
    } finally {
      this.#blocked = false;
      this.#confirmed = now();
    }
    // This process may have been frozen since the answer arrived, so after a long wait we check that the session is still alive.
    if (now() - sent > this.#leaseMs * HEARTBEAT) await this.query('select');
    else this.#confirmed = sent;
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

  async close(): Promise<void> {
    if (this.#lost) return;
    this.#end(closedError('the connection'));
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

  #beat(): void {
    if (this.lost || this.#blocked || now() - this.#lastSent < this.#leaseMs * HEARTBEAT) return;
    this.query('select').catch(ignore);
  }
}
