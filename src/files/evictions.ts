import type { Database } from '../db/database.js';
import type { IoThreadPool } from './io-thread-pool.js';
import type { Eviction } from './io/eviction.js';
import type { Attempt } from './io/names.js';

const RECORD = `
  with pruned as (
    delete from pathlock.evictions
    where at < now() - interval '30 days' and attempt not in (select intent->>'id' from pathlock.history where intent is not null))
  insert into pathlock.evictions (attempt, linked) values ($1, $2) on conflict do nothing`;

/** The durable record of which staged files were evicted. See io/eviction.ts for the three steps. */
export class Evictions {
  readonly #database: Database;
  readonly #io: IoThreadPool;

  constructor(database: Database, io: IoThreadPool) {
    this.#database = database;
    this.#io = io;
  }

  /** The evidence goes only after its verdict is safe. */
  async record(attempt: Attempt, eviction: Eviction): Promise<void> {
    if (eviction === 'gone') return;
    await this.#database.query(RECORD, [attempt.id, eviction === 'linked']);
    await this.#io.call('erase', attempt);
  }

  /** What an earlier evictor recorded. Ask only after `evict` has said `gone`: a record comes before the erasure. */
  async recall({ id }: Attempt): Promise<Eviction> {
    const [row] = await this.#database.query<{ linked: boolean }>(
      'select linked from pathlock.evictions where attempt = $1',
      [id],
    );
    if (!row) return 'gone';
    return row.linked ? 'linked' : 'evicted';
  }

  /** Ends an attempt, whoever made it. `gone` now means that nobody evicted it. */
  async settle(attempt: Attempt): Promise<Eviction> {
    const eviction = await this.#io.call('evict', attempt);
    await this.record(attempt, eviction);
    return eviction === 'gone' ? this.recall(attempt) : eviction;
  }
}
