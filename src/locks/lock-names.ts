import { userName } from '../config/environment.js';
import type { Queryable } from '../db/database.js';
import { type Key, keyNumber } from '../share/key.js';
import { ignore } from '../support/async.js';
import { processLabel } from '../support/process-label.js';
import { now } from '../support/time.js';
import type { LocalLock } from './local-locks.js';

type Locks = Queryable & { readonly backendPid: number | undefined };

const SWEEP_MS = 50;
/** On a network share each change outlasts a sweep, and naming them all would cost more than locking them. */
const CHANGES_EVERY_MS = 1000;

const PUBLISH = {
  name: 'name locks',
  text: `
    with forgotten as (
      delete from pathlock.lock_names where client = current_setting('application_name') and key = any($1::bigint[]))
    insert into pathlock.lock_names
    select current_setting('application_name'), key, path, now() - age * interval '1 ms', $5, $6
    from unnest($2::bigint[], $3::text[], $4::float8[]) as named (key, path, age)
    on conflict (client, key) do update set path = excluded.path, since = excluded.since`,
};

const FORGET_THE_DEAD = `
  delete from pathlock.lock_names where ctid = any(array(
    select ctid from pathlock.lock_names
    where client not in (select application_name from pg_stat_activity where application_name is not null)
    for update skip locked))`;

/** Tells `pathlock status` the paths behind this process's keys. A lock that is over within a sweep costs nothing. */
export class LockNames {
  readonly #inUse: ReadonlyMap<Key, LocalLock>;
  readonly #locks: Locks;
  /** The `since` that was published for each key. */
  readonly #published = new Map<Key, number>();
  /** The backend that they were published through. Without one, others may have removed them as a dead client's. */
  #publishedOn: number | undefined;
  /** A locked table must not make statements pile up. */
  #isPublishing = false;
  #publishedAt = -Infinity;
  #promptUntil = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(inUse: ReadonlyMap<Key, LocalLock>, locks: Locks) {
    this.#inUse = inUse;
    this.#locks = locks;
  }

  /** For a lock that has been asked for or granted. */
  wake({ isForChange }: { isForChange: boolean }): void {
    if (!isForChange) this.#promptUntil = now() + CHANGES_EVERY_MS;
    this.#timer ??= setInterval(() => this.#sweep(), SWEEP_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #sweep(): void {
    const time = now();
    if (this.#isPublishing || (time > this.#promptUntil && time - this.#publishedAt < CHANGES_EVERY_MS)) return;
    if (this.#inUse.size === 0) this.stop();
    const { backendPid } = this.#locks;
    if (backendPid === undefined) return;
    const gone = [...this.#published.keys()].filter((key) => !this.#inUse.has(key));
    const fresh = [...this.#inUse.values()].filter(
      ({ key, since }) =>
        time - since > SWEEP_MS && (backendPid !== this.#publishedOn || this.#published.get(key) !== since),
    );
    if (gone.length + fresh.length === 0) return;
    for (const key of gone) this.#published.delete(key);
    for (const { key, since } of fresh) this.#published.set(key, since);
    if (backendPid !== this.#publishedOn) this.#locks.query(FORGET_THE_DEAD).catch(ignore);
    this.#publishedOn = backendPid;
    const columns = [
      fresh.map(({ key }) => keyNumber(key)),
      fresh.map(({ path }) => path),
      fresh.map(({ since }) => time - since),
    ];
    [this.#isPublishing, this.#publishedAt] = [true, time];
    void this.#locks
      .query(PUBLISH, [gone.map(keyNumber), ...columns, userName(), processLabel()])
      .catch(ignore)
      .then(() => (this.#isPublishing = false));
  }
}
