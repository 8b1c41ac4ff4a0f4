import type { Queryable } from '../db/database.js';
import { type Key, keyNumber } from '../share/key.js';

/** A run counts for this much of its period, so that a tick that fires a little early is not skipped. */
const COVERED_PART = 0.9;

/**
 * One tick of a job that is to succeed once per period, on the database's clock. Ticks are compared by when they fired,
 * not by when they got the lock, so waiting behind a long or failed run shifts nothing.
 */
export class Period {
  readonly #values: [key: bigint, firedAt: string];
  readonly #lengthMs: number;

  private constructor(key: Key, firedAt: string, lengthMs: number) {
    this.#values = [keyNumber(key), firedAt];
    this.#lengthMs = lengthMs;
  }

  static async begin(database: Queryable, key: Key, lengthMs: number): Promise<Period> {
    const [row] = await database.query<{ now: string }>(`select to_json(now()) as now`);
    return new Period(key, row!.now, lengthMs);
  }

  /** Ask under the lock. */
  async isCovered(database: Queryable): Promise<boolean> {
    const text = `select from pathlock.periodic_runs where key = $1 and started_at > $2::timestamptz - $3 * interval '1 ms'`;
    return (await database.query(text, [...this.#values, this.#lengthMs * COVERED_PART])).length > 0;
  }

  async cover(database: Queryable): Promise<void> {
    await database.query(
      'insert into pathlock.periodic_runs values ($1, $2) on conflict (key) do update set started_at = excluded.started_at',
      this.#values,
    );
  }
}
