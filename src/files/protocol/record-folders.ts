import type { Database, Queryable } from '../../db/database.js';
import { ignore } from '../../support/async.js';
import { now } from '../../support/time.js';
import type { CommitServices } from './types.js';

// Writers note the folders in which they commit, so that an agent knows where to look for what a dead one has left. A
// note that is lost only leaves that to the file's next user. This file owns the table `record_folders`.

const RENEW_MS = 1000;
const LOOK_EVERY = `interval '1 s'`;
const NOTE = {
  name: 'note record folder',
  text: `
    insert into pathlock.record_folders values ($1, $2, now() + ${LOOK_EVERY}, now() + $3 * interval '1 ms')
    on conflict (share_id, path) do update set until = excluded.until
    returning set_config('synchronous_commit', 'off', true)`,
};

export class RecordFolders {
  readonly #share: CommitServices & { locks: Queryable };
  #noted = { since: 0, folders: new Map<string, Promise<unknown>>() };

  constructor(share: CommitServices & { locks: Queryable }) {
    this.#share = share;
  }

  /** `folder` is share-relative. */
  note(folder: string): Promise<unknown> {
    if (now() - this.#noted.since > RENEW_MS) this.#noted = { since: now(), folders: new Map() };
    const [{ folders }, { locks, info, database }] = [this.#noted, this.#share];
    if (!folders.has(folder))
      folders.set(folder, locks.query(NOTE, [info.id, folder, RENEW_MS + database.leaseMs]).catch(ignore));
    return folders.get(folder)!;
  }
}

export async function takeDueFolders(
  database: Database,
  shareId: string,
  { all }: { all: boolean },
): Promise<string[]> {
  const text = `
    update pathlock.record_folders set look_at = now() + ${LOOK_EVERY}
    where ctid = any(array(
      select ctid from pathlock.record_folders where share_id = $1 and look_at <= now() + $2::interval order by look_at limit 200 for update skip locked))
    returning path, set_config('synchronous_commit', 'off', true)`;
  return (await database.query<{ path: string }>({ name: 'take due folders', text }, [shareId, all ? '1 h' : '0'])).map(
    ({ path }) => path,
  );
}

/** For folders in which nothing is under way. One that a writer has noted lately stays. */
export async function forgetFolders(database: Database, shareId: string, paths: string[]): Promise<void> {
  const text = 'delete from pathlock.record_folders where share_id = $1 and path = any($2) and until < now()';
  if (paths.length > 0) await database.query({ name: 'forget folders', text }, [shareId, paths]);
}
