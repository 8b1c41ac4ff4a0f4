import type { Database, Queryable } from '../../db/database.js';
import { type Key, keyNumber } from '../../share/key.js';

// A write under the lock on another path, as when `n.lock` guards `n`, is noted under that lock's key before the lock is
// confirmed. Whoever gets the lock next reads the note, and evicts the write. This file owns the table `guarded_writes`.

export interface GuardedWrite {
  id: string;
  shareId: string;
  /** Share-relative. */
  path: string;
  folderIno: string;
}

export async function noteGuardedWrite(database: Database, keys: Key[], write: GuardedWrite): Promise<void> {
  const text = `
    insert into pathlock.guarded_writes (lock_key, attempt, share_id, path, folder_inode)
    select unnest($1::bigint[]), $2, $3, $4, $5 on conflict do nothing`;
  const { id, shareId, path, folderIno } = write;
  await database.query({ name: 'note guarded write', text }, [keys.map(keyNumber), id, shareId, path, folderIno]);
}

export function listGuardedWrites(locks: Queryable, keys: Key[]): Promise<GuardedWrite[]> {
  const text = `
    select attempt as id, share_id as "shareId", path, folder_inode as "folderIno"
    from pathlock.guarded_writes where lock_key = any($1)`;
  return locks.query({ name: 'list guarded writes', text }, [keys.map(keyNumber)]);
}

/** A note that a crash of the server brings back only costs an eviction, so this does not wait for the disk. */
export async function dropGuardedWrite(database: Database, id: string): Promise<void> {
  const text = `
    delete from pathlock.guarded_writes where attempt = $1 returning set_config('synchronous_commit', 'off', true)`;
  await database.query({ name: 'drop guarded write', text }, [id]);
}
