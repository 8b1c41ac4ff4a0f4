import type { Queryable } from '../db/database.js';
import type { Session } from '../db/session.js';
import { type Key, keyNumber } from '../share/key.js';
import { formatDuration } from '../support/format-duration.js';
import { LOCK_KEY_SQL, PATH_LOCKS_SQL } from './main-session.js';

/** A process that holds or awaits a lock. A client other than pathlock is known by its address and backend only. */
export interface LockUser {
  key: string;
  /** Missing for a lock that is only moments old, or that another program has taken. */
  path: string | null;
  state: 'holding' | 'waiting';
  shared: boolean;
  host: string;
  pid: number | null;
  /** Like `path`, these are known only of pathlock's own locks, after a moment. */
  user: string | null;
  command: string | null;
  backendPid: number;
  ageMs: number | null;
}

/** Everyone at the given locks, or at all locks. Holders come first, and then waiters in order. */
export function listLockUsers(database: Queryable, keys?: Key[]): Promise<LockUser[]> {
  return database.query<LockUser>(
    `with locks as materialized (select ${LOCK_KEY_SQL} as key, pid, granted, mode, waitstart from ${PATH_LOCKS_SQL})
     select locks.key::text, names.path, case when granted then 'holding' else 'waiting' end as state,
       mode = 'ShareLock' as shared, coalesce(who[2], host(client_addr), 'unknown') as host,
       who[1]::int as pid, own.user_name as "user", own.command, pid as "backendPid",
       1000 * date_part('epoch', now() - coalesce(waitstart, own.since)) as "ageMs"
     from locks
       left join pg_stat_activity using (pid)
       cross join regexp_match(application_name, '^pathlock:(\\d{1,9}):(\\S*)') as who
       left join pathlock.lock_names as own on (own.client, own.key) = (application_name, locks.key)
       left join (select key, min(path) as any_path from pathlock.lock_names group by key) as others on others.key = locks.key
       cross join lateral (select coalesce(own.path, any_path) as path) as names
     where $1::bigint[] is null or locks.key = any($1)
     order by names.path, locks.key, granted desc, waitstart`,
    [keys?.map(keyNumber)],
  );
}

export function describeUser({ host, pid, backendPid }: LockUser): string {
  return pid === null ? `PostgreSQL backend ${backendPid} (client ${host})` : `pid ${pid} on ${host}`;
}

export function describeUse(user: LockUser): string {
  const age = user.ageMs === null ? '' : ` for ${formatDuration(user.ageMs)}`;
  return describeUser(user) + age + (user.command === null ? '' : ` (${user.user}: ${user.command})`);
}

/** Without `backendPid`, any holder counts. */
export async function isHeldBy(session: Session, key: Key, backendPid?: number): Promise<boolean> {
  const text = `select from ${PATH_LOCKS_SQL} and granted and pid = coalesce($2, pid) and ${LOCK_KEY_SQL} = $1`;
  return (await session.query({ name: 'is held by', text }, [keyNumber(key), backendPid])).length > 0;
}
