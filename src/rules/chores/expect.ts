import type { Database } from '../../db/database.js';
import { pushSql } from '../../queue/embedded.js';
import { choresOf } from './chores.js';

export async function noteArrival(database: Database, ruleId: number): Promise<void> {
  const text = 'update pathlock.rules set arrived_at = now(), overdue_at = null where id = $1';
  await database.query({ name: 'note arrival', text }, [ruleId]);
}

/**
 * Queues one alert for each `everyMs` that a rule goes without a file, whichever hosts ask. Call it after a scan, with
 * the time at which that began: a file that came before then has been noted.
 */
export async function alertIfOverdue(
  database: Database,
  ruleId: number,
  everyMs: number,
  scannedFrom: number,
): Promise<void> {
  const text = `
    with overdue as (
      update pathlock.rules set overdue_at = now()
      where id = $1 and coalesce(overdue_at, arrived_at) < to_timestamp($4::float8 / 1000) - $3 * interval '1 ms' returning arrived_at)
    ${pushSql({ queue: '$2', message: `json_build_object('kind', 'overdue', 'since', arrived_at)`, from: 'overdue' })}`;
  await database.query({ name: 'alert if overdue', text }, [ruleId, choresOf(ruleId), everyMs, scannedFrom]);
}
