import { PathlockError } from '../support/errors.js';
import type { Address } from './address.js';
import { OLDEST_POSTGRES } from './postgres-binaries.js';
import { Session } from './session.js';

export interface ServerFacts {
  pid: number;
  version: number;
  standby: boolean;
  encoding: string;
  installed: boolean;
}

const PROBE_ROUNDS = 20;

export async function readServerFacts(session: Session): Promise<ServerFacts> {
  const [facts] = await session.query<ServerFacts>(
    `select pg_backend_pid() as pid, current_setting('server_version_num')::int / 10000 as version,
       pg_is_in_recovery() as standby, current_setting('server_encoding') as encoding,
       to_regclass('pathlock.meta') is not null as installed`,
  );
  return facts!;
}

export function refuseUnsafeServer({ version, standby, encoding }: ServerFacts, label: string): void {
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
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII') {
    throw unsafe(
      label,
      `has the encoding ${encoding}, which cannot hold every file name`,
      'Create it with ENCODING UTF8.',
    );
  }
}

/**
 * Refuses a pooler that lends one backend to several clients. An idle pool keeps handing back the same backend, so a
 * second client opens a transaction to occupy it.
 */
export async function refuseSharedBackends(session: Session, address: Address): Promise<void> {
  const pidOf = async (of: Session): Promise<number | undefined> =>
    (await of.query<{ pid: number }>('select pg_backend_pid() as pid'))[0]?.pid;
  const competitor = await Session.connect(address);
  try {
    for (let round = 0; round < PROBE_ROUNDS; round++) {
      await competitor.query('begin');
      if ((await pidOf(competitor)) === session.pid || (await pidOf(session)) !== session.pid)
        throw sharedBackends(address.label);
      await competitor.query('rollback');
      if ((await pidOf(session)) !== session.pid) throw sharedBackends(address.label);
    }
  } catch (error) {
    throw /transaction blocks not allowed/.test(String(error)) ? sharedBackends(address.label) : error;
  } finally {
    await competitor.close();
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
