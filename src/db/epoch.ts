import type { Session } from './session.js';

// A restart, a crash or a failover empties the server's lock table, and the old holders may not have heard of it yet. The
// one row of `epoch` says since when the lock table has been continuous, and which run of which server that is true of.
// Most servers lose the row with the lock table, since it is unlogged. Some managed ones keep it, so it is checked too.

const THIS_RUN = '(pg_postmaster_start_time(), (select stats_reset from pg_stat_bgwriter))';

/** An expression for the epoch's age in milliseconds, or null if it is over. It runs before a migration can add a column. */
export const EPOCH_AGE_SQL = `(
  select 1000 * date_part('epoch', now() - since) from pathlock.epoch
  where (server_started, (to_jsonb(epoch)->>'stats_reset')::timestamptz) is not distinct from ${THIS_RUN})`;

/** It starts now, and not when the server did: a promoted standby may have been running for months. */
export async function beginEpoch(session: Session): Promise<void> {
  await session.query(`
    insert into pathlock.epoch (server_started, stats_reset) values ${THIS_RUN}
    on conflict (only_row) do update set (server_started, stats_reset) = ${THIS_RUN}, since = now()
    where (epoch.server_started, epoch.stats_reset) is distinct from ${THIS_RUN}`);
}
