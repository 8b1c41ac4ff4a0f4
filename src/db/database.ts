import { setMaxListeners } from 'node:events';
import type { DatabaseChoice } from '../config/database-setting.js';
import { leaseMs } from '../config/environment.js';
import { onAbort } from '../support/async.js';
import { closedError, type ErrorCode, hasCode, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { type Address, findAddress, HOW_TO_NAME_A_DATABASE, type Server } from './address.js';
import { beginEpoch, EPOCH_AGE_SQL } from './epoch.js';
import { sqlState, TOO_MANY_CONNECTIONS } from './errors.js';
import { migrate, SCHEMA_VERSION } from './migrations.js';
import { readServerFacts, refuseUnsafePooler, refuseUnsafeServer } from './safety.js';
import { SERVER_TIMEOUT, Session, type Statement } from './session.js';
import { SessionSlot } from './session-slot.js';

export interface DatabaseOptions extends DatabaseChoice {
  /** How long a frozen or cut-off process keeps its locks and claims, in milliseconds. */
  lease?: number | undefined;
}

/** Whatever can run a statement. */
export type Queryable = Pick<Database, 'query'>;

export interface Connection {
  session: Session;
  /** Until when, on the `now` clock, holders from before a restart or promotion may not have heard of it. */
  unsettledUntil: number;
}

/** The database that a share's marker names. */
export interface Binding {
  root: string;
  databaseId: string;
}

interface Identity {
  id: string;
  version: number;
  oldestClient: number;
  /** Unknown after a restart or a failover that nobody has noticed yet. */
  epochAgeMs: number | null;
}

/** A session that holds nothing may run slow statements, so it is given longer to answer. */
const UNLEASED_TIMEOUT_MS = 30_000;
/** Its statements time out and are repeated while a table is locked, so that a wait does not look like silence. */
const TABLE_WAIT_MS = 5000;

/** Makes sessions that have been checked to be safe, and to reach the same database as every one before. */
export class Database {
  readonly address: Address;
  readonly leaseMs: number;
  readonly #binding: Binding | undefined;
  readonly #closed = new AbortController();
  readonly #shared = new SessionSlot(() => this.connect({ leased: false }));
  #id: string | undefined;
  readonly #probedPoolers = new Set<Server>();
  /** The server that answered last comes first. */
  #servers: Server[];
  /** Why the latest try at connecting failed, if it did. */
  outage: PathlockError | undefined;

  constructor(address: Address, lease: number, binding?: Binding) {
    this.address = address;
    this.leaseMs = lease;
    this.#binding = binding;
    this.#servers = address.servers;
    setMaxListeners(0, this.#closed.signal);
  }

  /** Finds the database. Nothing connects until a session is asked for. */
  static async find(options: DatabaseOptions, binding?: Binding): Promise<Database> {
    return new Database(await findAddress(options), leaseMs(options.lease), binding);
  }

  async id(): Promise<string> {
    if (this.#id === undefined) await this.#shared.get();
    return this.#id!;
  }

  /** Tells this database from others in a few characters, once it has been connected to. */
  get tag(): string | undefined {
    return this.#id?.slice(0, 8);
  }

  async assertBound({ root, databaseId }: Binding): Promise<void> {
    if ((await this.id()) !== databaseId) throw wrongDatabase(this.address, root);
  }

  /** Runs a statement on the session that everything without locks or claims shares. */
  async query<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    return (await this.session()).queryPatiently<Row>(statement, values);
  }

  /** The server's time, in milliseconds. It is the one clock that all hosts have in common. */
  async clock(): Promise<number> {
    const text = `select 1000 * date_part('epoch', clock_timestamp()) as ms`;
    return (await this.query<{ ms: number }>({ name: 'clock', text }))[0]!.ms;
  }

  async session(): Promise<Session> {
    return (await this.#shared.get()).session;
  }

  /** A new session. It waits up to one lease for a full server, or for one that we have reached before. */
  async connect({ leased, patient = true }: { leased: boolean; patient?: boolean }): Promise<Connection> {
    const deadline = now() + (patient ? this.leaseMs : 0);
    for (let delay = 20; ; delay = Math.min(delay * 2, 500)) {
      this.#closed.signal.throwIfAborted();
      try {
        const connection = await this.#connectToAny(leased);
        this.outage = undefined;
        return connection;
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE')) this.outage = error;
        const mayPass = this.#id !== undefined || sqlState(error) === TOO_MANY_CONNECTIONS;
        if (!hasCode(error, 'DATABASE_UNREACHABLE') || !mayPass || now() >= deadline) throw error;
      }
      await pause(delay * (0.5 + Math.random()), this.#closed.signal);
    }
  }

  async close(): Promise<void> {
    this.#closed.abort(closedError('the database'));
    await this.#shared.close();
  }

  /** Of several servers, the first that is fit to use. One that is a standby or read-only is passed over. */
  async #connectToAny(leased: boolean): Promise<Connection> {
    await this.#wakePrivateServer();
    const failures: unknown[] = [];
    for (const server of this.#servers) {
      try {
        const connection = await this.#connectTo(server, leased);
        this.#servers = [server, ...this.address.servers.filter((other) => other !== server)];
        return connection;
      } catch (error) {
        failures.push(error);
      }
    }
    const firstWith = (...codes: ErrorCode[]): unknown => failures.find((error) => hasCode(error, ...codes));
    throw firstWith('BAD_CONFIG', 'WRONG_DATABASE') ?? firstWith('DATABASE_UNREACHABLE') ?? failures[0];
  }

  async #connectTo(server: Server, leased: boolean): Promise<Connection> {
    const session = await Session.connect(this.address, server, this.#closed.signal);
    const stopListening = onAbort(this.#closed.signal, () => session.destroy());
    try {
      const facts = await readServerFacts(session);
      session.pid = facts.pid;
      session.holdsLocks = leased;
      refuseUnsafeServer(facts, this.address);
      if (session.announcedPid !== facts.pid && !this.#probedPoolers.has(server)) {
        await refuseUnsafePooler(session, this.address, server);
        this.#probedPoolers.add(server);
      }
      const [, epochAgeMs] = await Promise.all([
        this.#configure(session, leased),
        this.#identify(session, facts.installed),
      ]);
      session.expectAnswersWithin(leased ? this.leaseMs : Math.max(this.leaseMs, UNLEASED_TIMEOUT_MS));
      return { session, unsettledUntil: this.address.privateServer ? 0 : now() + this.leaseMs - epochAgeMs };
    } catch (error) {
      session.destroy();
      throw error;
    } finally {
      stopListening();
    }
  }

  async #wakePrivateServer(): Promise<void> {
    const server = this.address.privateServer;
    if (!server) return;
    if (server.exists) return server.start();
    const cure = this.#binding
      ? 'Cron, sudo and systemd do not pass on the variables of your shell. A private server serves only the user and host that made it.'
      : 'For one user on one host, pathlock db start makes a private one.';
    throw new PathlockError('BAD_CONFIG', 'no database is configured', { hint: `${HOW_TO_NAME_A_DATABASE} ${cure}` });
  }

  /** Overrides whatever an administrator has set that would cut a hold or a wait short, or weaken a commit. */
  async #configure(session: Session, leased: boolean): Promise<void> {
    const timeout = Math.round(this.leaseMs * SERVER_TIMEOUT);
    await session.query(`
      set idle_session_timeout = ${leased ? timeout : 0}; set idle_in_transaction_session_timeout = ${timeout};
      set statement_timeout = 0; set lock_timeout = ${leased ? 0 : TABLE_WAIT_MS}; set datestyle = iso;
      set default_transaction_isolation = 'read committed';
      -- Our tables go from empty to huge between two ANALYZEs, and a prepared plan must not count on their size.
      set enable_seqscan = off; set enable_bitmapscan = off; set jit = off;
      select set_config('transaction_timeout', '0', false) where current_setting('transaction_timeout', true) <> '0';
      select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') in ('off', 'local')`);
  }

  /** Checks that this is our database, with a schema that we know. Resolves to the age of its lock table. */
  async #identify(session: Session, installed: boolean): Promise<number> {
    const expectedId = this.#binding?.databaseId ?? this.#id;
    const identity = installed ? await readIdentity(session) : undefined;
    if (expectedId !== undefined && identity?.id !== expectedId) throw wrongDatabase(this.address, this.#binding?.root);
    if (!identity || identity.version < SCHEMA_VERSION) {
      await migrate(session);
      return this.#identify(session, true);
    }
    if (identity.oldestClient > SCHEMA_VERSION) {
      throw new PathlockError('UNSAFE_DATABASE', `the database ${this.address.label} is set up for a later pathlock`, {
        hint: 'Upgrade pathlock on this host.',
      });
    }
    if (identity.epochAgeMs === null) await beginEpoch(session);
    this.#id = identity.id;
    return identity.epochAgeMs ?? 0;
  }
}

async function readIdentity(session: Session): Promise<Identity | undefined> {
  const [identity] = await session.queryPatiently<Identity>(
    `select id, version, oldest_client as "oldestClient", ${EPOCH_AGE_SQL} as "epochAgeMs" from pathlock.meta`,
  );
  return identity;
}

export function wrongDatabase({ label, isFirstChoice }: Address, root: string | undefined): PathlockError {
  const whose = root === undefined ? 'this process started with' : `the share ${root} belongs to`;
  const rebind = isFirstChoice ? ' If the old one is gone for good, run pathlock init --rebind.' : '';
  return new PathlockError('WRONG_DATABASE', `the database ${label} is not the one that ${whose}`, {
    hint: `Two databases would both grant a lock. ${HOW_TO_NAME_A_DATABASE}${rebind}`,
    path: root,
  });
}
