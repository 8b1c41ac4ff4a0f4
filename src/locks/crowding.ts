import type { Session } from '../db/session.js';

// A waiter in PostgreSQL's queue takes up connections, and the holder that it waits for may need another to finish.
// So waiters leave a part of the server's connections free. One that finds no room disconnects, and tries again later.

const USABLE_PART = 0.8;
const MIN_RETRY_MS = 50;
const MAX_RETRY_MS = 400;
const MS_PER_QUEUED_WAITER = 100;

const CROWDING = `
  select count(*) > ${USABLE_PART} * (current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int)
      or count(*) filter (where usename = session_user) >
         ${USABLE_PART} * (select nullif(rolconnlimit, -1) from pg_roles where rolname = session_user)
      or count(*) filter (where datname = current_database()) >
         ${USABLE_PART} * (select nullif(datconnlimit, -1) from pg_database where datname = current_database()) as "isCrowded",
    count(*) filter (where wait_event = 'advisory')::int as queued
  from pg_stat_activity where datid is not null`;

export interface Crowd {
  /** How many are waiting in PostgreSQL's queue, for any lock. */
  queued: number;
}

/** Gives nothing if there is room to wait. */
export async function findCrowd(session: Session): Promise<Crowd | undefined> {
  const [row] = await session.query<Crowd & { isCrowded: boolean | null }>(CROWDING);
  return row?.isCrowded ? row : undefined;
}

/** The longer the queue, the less is lost by coming back late, and the more others are likely to be coming back too. */
export function retryDelayMs({ queued }: Crowd, tries: number): number {
  return Math.min(MIN_RETRY_MS * 2 ** tries, MAX_RETRY_MS + MS_PER_QUEUED_WAITER * queued) * (0.5 + Math.random());
}
