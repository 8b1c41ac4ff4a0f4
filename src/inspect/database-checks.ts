import type { Database } from '../db/database.js';
import { MAX_LOCKS } from '../locks/lock-manager.js';
import { fail, type Finding, ok, warn } from './finding.js';

interface Settings {
  version: string;
  fsync: boolean;
  replicas: number;
  synchronous: boolean;
  lockSlots: number;
  locksUsed: number;
  connectionSlots: number;
  connectionsUsed: number;
}

/** What a busy agent uses: three of its own, and usually up to eight to wait on. */
const CONNECTIONS_PER_PROCESS = 11;

/** Connecting has ruled out a standby, an old server and an unsafe pooler. */
export async function checkDatabase(database: Database): Promise<Finding[]> {
  const session = await database.session();
  const setting = (name: string): string => `current_setting('${name}')::int`;
  const [settings] = await session.query<Settings>(`
    select split_part(current_setting('server_version'), ' ', 1) as version, current_setting('fsync')::boolean as fsync,
      (select count(*)::int from pg_stat_replication) as replicas, current_setting('synchronous_standby_names') <> '' as synchronous,
      ${setting('max_locks_per_transaction')} * (${setting('max_connections')} + ${setting('max_prepared_transactions')}) as "lockSlots",
      (select count(*)::int from pg_locks where not fastpath) as "locksUsed",
      least(${setting('max_connections')} - ${setting('superuser_reserved_connections')},
            (select nullif(rolconnlimit, -1) from pg_roles where rolname = current_user),
            (select nullif(datconnlimit, -1) from pg_database where datname = current_database())) as "connectionSlots",
      (select sum(numbackends)::int from pg_stat_database) as "connectionsUsed"`);
  const { version, fsync, replicas, synchronous, lockSlots, locksUsed, connectionSlots, connectionsUsed } = settings!;
  const locks = `${locksUsed} of ${lockSlots} lock slots in use`;
  const connections = `${connectionsUsed} of ${connectionSlots} connections in use`;

  let durability = ok('durability', 'commits are synced to disk');
  if (!fsync)
    durability = warn(
      'durability',
      "fsync is off, so a power cut can make rules repeat a file's effects",
      'Set fsync = on.',
    );
  else if (replicas > 0 && !synchronous) {
    durability = warn(
      'durability',
      "replication is asynchronous, so a failover can make rules repeat a file's effects",
      'Set synchronous_standby_names. Updates and locks are safe either way.',
    );
  }
  return [
    ok('database', `PostgreSQL ${version} at ${database.address.label}`),
    ok('standby', 'this is a primary'),
    ok('pooler', session.announcedPid === session.pid ? 'none' : 'in session mode'),
    durability,
    lockSlots - locksUsed >= 2 * MAX_LOCKS
      ? ok('locks', locks)
      : fail('locks', locks, `Raise max_locks_per_transaction: each process may hold ${MAX_LOCKS}.`),
    connectionSlots - connectionsUsed >= CONNECTIONS_PER_PROCESS
      ? ok('connections', connections)
      : fail(
          'connections',
          connections,
          `Raise max_connections, or the role's limit: a busy process usually needs up to ${CONNECTIONS_PER_PROCESS}.`,
        ),
  ];
}
