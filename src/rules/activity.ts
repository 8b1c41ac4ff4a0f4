import type { Database } from '../db/database.js';
import { noteSuccessSql } from './registry.js';

// How many jobs have ended in each minute. This file owns the table `activity`. The counts are for people to look at:
// an agent that crashes loses those of its last moments.

export interface Counts {
  succeeded: number;
  failed: number;
}

/** Adds up an agent's jobs between two writes, so that counting costs a job no statement. */
export class ActivityCounter {
  readonly #database: Database;
  #unwritten = new Map<number, Counts>();

  constructor(database: Database) {
    this.#database = database;
  }

  count(ruleId: number, outcome: keyof Counts, jobs = 1): void {
    const counts = this.#unwritten.get(ruleId) ?? { succeeded: 0, failed: 0 };
    counts[outcome] += jobs;
    this.#unwritten.set(ruleId, counts);
  }

  async write(): Promise<void> {
    const rows = [...this.#unwritten].map(([id, counts]) => ({ id, ...counts }));
    if (rows.length === 0) return;
    this.#unwritten = new Map();
    const text = `
      with given as (select * from json_to_recordset($1) as given (id int, succeeded int, failed int)),
        noted as (${noteSuccessSql('select id from given where succeeded > 0')})
      insert into pathlock.activity as old select date_trunc('minute', now()), id, succeeded, failed from given order by id
      on conflict (minute, rule_id) do update set succeeded = old.succeeded + excluded.succeeded, failed = old.failed + excluded.failed
      returning set_config('synchronous_commit', 'off', true)`;
    try {
      await this.#database.query({ name: 'write activity', text }, [JSON.stringify(rows)]);
    } catch (error) {
      for (const row of rows)
        for (const outcome of ['succeeded', 'failed'] as const) this.count(row.id, outcome, row[outcome]);
      throw error;
    }
  }
}

/** The counts of `steps` periods of `stepMinutes`, the oldest first. The last one includes this minute. */
export async function readActivity(
  database: Database,
  { ruleId, steps, stepMinutes }: { ruleId?: number | undefined; steps: number; stepMinutes: number },
): Promise<Counts[]> {
  const rows = await database.query<Counts & { stepsAgo: number }>(
    `select date_part('epoch', date_trunc('minute', now()) - minute)::int / 60 / $2 as "stepsAgo",
       sum(succeeded)::float8 as succeeded, sum(failed)::float8 as failed
     from (select minute, sum(succeeded) as succeeded, sum(failed) as failed from pathlock.activity
           where minute > now() - $1::int * $2::int * interval '1 min' and ($3::int is null or rule_id = $3) group by minute) as minutes
     group by 1`,
    [steps, stepMinutes, ruleId],
  );
  return Array.from({ length: steps }, (_, index) => {
    const { succeeded = 0, failed = 0 } = rows.find(({ stepsAgo }) => stepsAgo === steps - 1 - index) ?? {};
    return { succeeded, failed };
  });
}

export async function pruneActivity(database: Database): Promise<void> {
  await database.query(`delete from pathlock.activity where minute < now() - interval '1 day'`);
}
