import { randomInt } from 'node:crypto';
import { PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import type { Address, Server } from './address.js';
import { LOCK_CLASS } from './migrations.js';
import { OLDEST_POSTGRES } from './postgres-binaries.js';
import { Session } from './session.js';

export interface ServerFacts {
  pid: number;
  version: number;
  standby: boolean;
  readOnly: boolean;
  encoding: string;
  installed: boolean;
}

const PROBE_ROUNDS = 20;
const RESET_TIMEOUT_MS = 3000;

export async function readServerFacts(session: Session): Promise<ServerFacts> {
  const [facts] = await session.query<ServerFacts>(
    `select pg_backend_pid() as pid, current_setting('server_version_num')::int / 10000 as version,
       pg_is_in_recovery() as standby, current_setting('transaction_read_only')::boolean as "readOnly",
       current_setting('server_encoding') as encoding,
       to_regclass('pathlock.meta') is not null as installed`,
  );
  return facts!;
}

export function refuseUnsafeServer({ version, standby, readOnly, encoding }: ServerFacts, { label }: Address): void {
  if (version < OLDEST_POSTGRES) {
    throw unsafe(
      label,
      `is PostgreSQL ${version}, which cannot evict a frozen client`,
      `Use PostgreSQL ${OLDEST_POSTGRES} or later.`,
    );
  }
  if (standby) {
    throw unsafe(
      label,
      'is a standby, which would grant locks that the primary has granted too',
      'Connect to the primary.',
    );
  }
  if (readOnly) {
    throw unsafe(
      label,
      'is read-only, as a retired primary is, and would grant locks that its successor has granted too',
      'Connect to the primary. If this is the primary, turn default_transaction_read_only off where it was turned on.',
    );
  }
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII') {
    throw unsafe(
      label,
      `has the encoding ${encoding}, which cannot hold every file name`,
      'Create it with ENCODING UTF8.',
    );
  }
}

/** A pooler is safe only if each client has a backend to itself, and leaves nothing behind in it. */
export async function refuseUnsafePooler(session: Session, address: Address, server: Server): Promise<void> {
  const probe = [LOCK_CLASS.poolerProbe, randomInt(2 ** 31)];
  const other = await Session.connect(address, server);
  try {
    await refuseSharedBackends(session, other, address.label);
    // Where nothing is reset, the locks of earlier probes would otherwise pile up.
    await other.query('select pg_advisory_unlock_all()');
    await other.query('select pg_advisory_lock($1, $2)', probe);
  } finally {
    await other.close();
  }
  const text = 'select where pg_try_advisory_xact_lock($1, $2) and not exists (select from pg_prepared_statements)';
  for (const end = now() + RESET_TIMEOUT_MS; (await session.query(text, probe)).length === 0; await pause(10)) {
    if (now() < end) continue;
    throw unsafe(
      address.label,
      "is behind a pooler that does not reset sessions, where a dead holder's lock would stay for ever",
      'Connect to PostgreSQL directly, or set server_reset_query = DISCARD ALL.',
    );
  }
}

/** An idle pool keeps handing back the same backend, so a second client opens a transaction to occupy it. */
async function refuseSharedBackends(session: Session, competitor: Session, label: string): Promise<void> {
  const pidOf = async (of: Session): Promise<number | undefined> =>
    (await of.query<{ pid: number }>('select pg_backend_pid() as pid'))[0]?.pid;
  try {
    for (let round = 0; round < PROBE_ROUNDS; round++) {
      await competitor.query('begin');
      if ((await pidOf(competitor)) === session.pid || (await pidOf(session)) !== session.pid)
        throw sharedBackends(label);
      await competitor.query('rollback');
      if ((await pidOf(session)) !== session.pid) throw sharedBackends(label);
    }
  } catch (error) {
    throw /transaction blocks not allowed/.test(String(error)) ? sharedBackends(label) : error;
  }
}

export function sharedBackends(label: string): PathlockError {
  return unsafe(
    label,
    'is behind a pooler in transaction or statement mode, where two clients can both win one lock',
    'Connect to PostgreSQL directly, or set pool_mode = session.',
  );
}

function unsafe(label: string, why: string, hint: string): PathlockError {
  return new PathlockError('UNSAFE_DATABASE', `the database ${label} ${why}`, { hint });
}
