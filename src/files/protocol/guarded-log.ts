import type { Queryable } from '../../db/database.js';
import { type Key, keyNumber } from '../../share/key.js';

// Which files have been written under a lock on another path. A trigger lists each write that guarded-writes.ts notes.
// This file owns the tables `guarded_paths` and `guarded_refreshes`.

/** What one mount has cached of the files that one lock guards in a share. */
export interface GuardedView {
  key: Key;
  shareId: string;
  mount: string;
}

/**
 * The files of this many writes are refreshed at every grant, which also shows what plain programs have done to them.
 * Earlier ones are refreshed once on each mount, so that a job which writes a new file each time does not grow slower.
 */
const LATEST_WRITES = 8;

/** `offset 0` keeps PostgreSQL from turning the test into a join, which would read every row of the lock. */
export async function listGuardedShares(locks: Queryable, keys: Key[]): Promise<{ key: Key; shareId: string }[]> {
  const text = `
    select ($2::text[])[position] as key, shares.share_id as "shareId"
    from unnest($1::bigint[]) with ordinality as keys (key, position),
      (select distinct share_id from pathlock.share_folders) shares
    where exists (select from pathlock.guarded_paths where (lock_key, share_id) = (keys.key, shares.share_id) offset 0)`;
  return locks.query({ name: 'list guarded shares', text }, [keys.map(keyNumber), keys]);
}

/** `through` is what to note once the paths have been refreshed. It is missing if a note would save nothing. */
export async function listUnrefreshed(
  locks: Queryable,
  { key, shareId, mount }: GuardedView,
): Promise<{ paths: string[]; through: string | undefined }> {
  const text = `
    with bounds as (
      select (select max(serial) from pathlock.guarded_paths where lock_key = $1 and share_id = $2) as latest,
        (select coalesce(max(serial), 0) from pathlock.guarded_refreshes
         where (lock_key, share_id, mount) = ($1, $2, $3)) as seen)
    select path, latest::text, bool_or(serial <= latest - ${LATEST_WRITES}) as "isEarlier"
    from bounds, pathlock.guarded_paths
    where lock_key = $1 and share_id = $2 and serial > least(seen, latest - ${LATEST_WRITES}) group by path, latest`;
  const rows = await locks.query<{ path: string; latest: string; isEarlier: boolean }>(
    { name: 'list unrefreshed', text },
    [keyNumber(key), shareId, mount],
  );
  return { paths: rows.map(({ path }) => path), through: rows.find(({ isEarlier }) => isEarlier)?.latest };
}

/** A note that a crash of the server loses only costs a refresh, so this does not wait for the disk. */
export async function noteRefreshed(locks: Queryable, view: GuardedView, through: string): Promise<void> {
  const text = `
    with pruned as (
      delete from pathlock.guarded_refreshes
      where at < now() - interval '40 days' and (lock_key, share_id, mount) <> ($1, $2, $3))
    insert into pathlock.guarded_refreshes values ($1, $2, $3, $4)
    on conflict (lock_key, share_id, mount) do update set serial = $4, at = now()
    returning set_config('synchronous_commit', 'off', true)`;
  await locks.query({ name: 'note refreshed', text }, [keyNumber(view.key), view.shareId, view.mount, through]);
}
