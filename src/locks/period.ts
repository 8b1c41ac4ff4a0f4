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

  /** Only a run that has succeeded covers its period. `name` is for `status` and the metrics. */
  async noteRun(database: Queryable, name: string, hasSucceeded: boolean): Promise<void> {
    await database.query(
      `insert into pathlock.periodic_runs as old (key, started_at, failed_at, name, period_ms)
       values ($1, case when $5 then $2::timestamptz else '-infinity' end, case when not $5 then $2::timestamptz end, $3, $4)
       on conflict (key) do update
       set started_at = case when $5 then $2 else old.started_at end, failed_at = excluded.failed_at, name = $3, period_ms = $4`,
      [...this.#values, name, this.#lengthMs, hasSucceeded],
    );
  }
}

export interface PeriodicJob {
  name: string;
  periodMs: number;
  /** How long ago its last successful run began. */
  lastSuccessMs: number | null;
  lastRunFailed: boolean;
}

/** The jobs under `--once-per`. One that has not run for ten of its periods and a week counts as given up. */
export function listPeriodicJobs(database: Queryable): Promise<PeriodicJob[]> {
  return database.query(`
    select name, period_ms as "periodMs", (failed_at > started_at) is true as "lastRunFailed",
      case when isfinite(started_at) then 1000 * date_part('epoch', now() - started_at) end as "lastSuccessMs"
    from pathlock.periodic_runs
    where date_part('epoch', now() - greatest(started_at, failed_at)) < 10 * period_ms / 1000 + 7 * 86400 order by name limit 1000`);
}
