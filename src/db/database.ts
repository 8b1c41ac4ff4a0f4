import type { DatabaseChoice } from '../config/database-setting.js';
import { leaseMs } from '../config/environment.js';
import { closedError, hasCode, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { type Address, findAddress, HOW_TO_NAME_A_DATABASE } from './address.js';
import { sqlState, TOO_MANY_CONNECTIONS } from './errors.js';
import { migrate, SCHEMA_VERSION } from './migrations.js';
import { readServerFacts, refuseSharedBackends, refuseUnsafeServer } from './safety.js';
import { SERVER_TIMEOUT, Session, type Statement } from './session.js';
import { SessionSlot } from './session-slot.js';

export interface DatabaseOptions extends DatabaseChoice {
  /** How long a frozen or cut-off process keeps its locks and claims, in milliseconds. */
  lease?: number | undefined;
}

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
  /** Unknown after a crash or promotion that nobody has noticed yet. */
  epochAgeMs: number | null;
}

const DEADLOCK = '40P01';
/** A session that holds nothing may run slow statements, so it is given longer to answer. */
const UNLEASED_TIMEOUT_MS = 30_000;

/** Makes sessions that have been checked to be safe, and to reach the same database as every one before. */
export class Database {
  readonly address: Address;
  readonly leaseMs: number;
  readonly #binding: Binding | undefined;
  readonly #closed = new AbortController();
  readonly #shared = new SessionSlot(() => this.connect({ leased: false }));
  #id: string | undefined;
  #poolerProbed = false;

  constructor(address: Address, lease: number, binding?: Binding) {
    this.address = address;
    this.leaseMs = lease;
    this.#binding = binding;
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
    if ((await this.id()) !== databaseId) throw wrongDatabase(this.address.label, root);
  }

  /** Runs a statement on the session that everything without locks or claims shares. */
  async query<Row = never>(statement: Statement, values?: unknown[]): Promise<Row[]> {
    for (;;) {
      try {
        return await (await this.session()).query<Row>(statement, values);
      } catch (error) {
        if (sqlState(error) !== DEADLOCK) throw error;
      }
    }
  }

  async session(): Promise<Session> {
    return (await this.#shared.get()).session;
  }

  /** A new session. It waits up to one lease for a full server, or for one that we have reached before. */
  async connect({ leased, patient = true }: { leased: boolean; patient?: boolean }): Promise<Connection> {
    const deadline = now() + (patient ? this.leaseMs : 0);
    for (let delay = 20; ; delay = Math.min(delay * 2, 500)) {
      if (this.#closed.signal.aborted) throw closedError('the database');
      try {
        return await this.#connectOnce(leased);
      } catch (error) {
        const mayPass = this.#id !== undefined || sqlState(error) === TOO_MANY_CONNECTIONS;
        if (!hasCode(error, 'DATABASE_UNREACHABLE') || !mayPass || now() >= deadline) throw error;
      }
      await pause(delay * (0.5 + Math.random()), this.#closed.signal);
    }
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await this.#shared.close();
  }

  async #connectOnce(leased: boolean): Promise<Connection> {
    await this.#wakePrivateServer();
    const session = await Session.connect(this.address);
    try {
      const facts = await readServerFacts(session);
      session.pid = facts.pid;
      refuseUnsafeServer(facts, this.address.label);
      if (session.announcedPid !== facts.pid && !this.#poolerProbed) {
        await refuseSharedBackends(session, this.address);
        this.#poolerProbed = true;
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
    }
  }

  async #wakePrivateServer(): Promise<void> {
    const server = this.address.privateServer;
    if (!server) return;
    if (server.exists) return server.start();
    const cure = this.#binding
      ? 'A private server serves only the user and host that made it: move the share to a common one with pathlock init --rebind.'
      : 'For one user on one host, pathlock db start makes a private one.';
    throw new PathlockError('BAD_CONFIG', 'no database is configured', { hint: `${HOW_TO_NAME_A_DATABASE} ${cure}` });
  }

  /** Overrides whatever an administrator has set that would cut a hold or a wait short, or weaken a commit. */
  async #configure(session: Session, leased: boolean): Promise<void> {
    const timeout = Math.round(this.leaseMs * SERVER_TIMEOUT);
    await session.query(`
      set idle_session_timeout = ${leased ? timeout : 0}; set idle_in_transaction_session_timeout = ${timeout};
      set statement_timeout = 0; set lock_timeout = 0;
      set default_transaction_isolation = 'read committed'; set default_transaction_read_only = off;
      -- Our tables go from empty to huge between two ANALYZEs, and a prepared plan must not count on their size.
      set enable_seqscan = off; set enable_bitmapscan = off; set jit = off;
      select set_config('transaction_timeout', '0', false) where current_setting('transaction_timeout', true) <> '0';
      select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'`);
  }

  /** Checks that this is our database, with a schema that we know. Resolves to the age of its lock table. */
  async #identify(session: Session, installed: boolean): Promise<number> {
    const expectedId = this.#binding?.databaseId ?? this.#id;
    const identity = installed ? await readIdentity(session) : undefined;
    if (expectedId !== undefined && identity?.id !== expectedId)
      throw wrongDatabase(this.address.label, this.#binding?.root);
    if (!identity || identity.version < SCHEMA_VERSION) {
      await migrate(session);
      return this.#identify(session, true);
    }
    if (identity.oldestClient > SCHEMA_VERSION) {
      throw new PathlockError('UNSAFE_DATABASE', `the database ${this.address.label} is set up for a later pathlock`, {
        hint: 'Upgrade pathlock on this host.',
      });
    }
    if (identity.epochAgeMs === null)
      await session.query('insert into pathlock.epoch default values on conflict do nothing');
    this.#id = identity.id;
    return identity.epochAgeMs ?? 0;
  }
}

async function readIdentity(session: Session): Promise<Identity | undefined> {
  const [identity] = await session.query<Identity>(
    `select id, version, oldest_client as "oldestClient",
       (select 1000 * date_part('epoch', now() - case when server_started = pg_postmaster_start_time()
                                                      then since else pg_postmaster_start_time() end)
        from pathlock.epoch) as "epochAgeMs"
     from pathlock.meta`,
  );
  return identity;
}

export function wrongDatabase(label: string, root: string | undefined): PathlockError {
  const whose = root === undefined ? 'this process started with' : `the share ${root} belongs to`;
  return new PathlockError('WRONG_DATABASE', `the database ${label} is not the one that ${whose}`, {
    hint: `Two databases would both grant a lock. ${HOW_TO_NAME_A_DATABASE} If the old one is gone for good, run pathlock init --rebind.`,
    path: root,
  });
}
