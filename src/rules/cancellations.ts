import type { Database } from '../db/database.js';
import { underSql } from './history/under.js';

// This file owns the table `cancellations`. A row stays until a job has ended because of it, so a cancellation holds
// whichever agent has the job, and through a crash of that agent.

/** Names one job. Paths are share-relative. */
export interface JobIdentity {
  /** For a batch rule, its folder. */
  path: string;
  /** The file's signature, or the id of a batch rule's job. */
  version: string | null;
  /** The try that has claimed the file's history. It is the one to stop even if the file has changed under it. */
  owner: string | null;
}

export interface Cancellation extends JobIdentity {
  ruleId: number;
  reason: string;
}

export async function addCancellation(
  database: Database,
  { ruleId, path, version, owner, reason }: Cancellation,
): Promise<void> {
  await database.query(
    `insert into pathlock.cancellations values ($1, $2, $3, $4, $5)
     on conflict (rule_id, path) do update set version = $3, owner = $4, reason = $5`,
    [ruleId, path, version, owner, reason],
  );
}

/** A subquery that gives a rule's cancellations as JSON, or only the one at a path. */
export const cancellationsSql = (ruleId: string, path = 'cancelled.path'): string => `(
  select json_agg(json_build_object('ruleId', rule_id, 'path', path, 'version', version, 'owner', owner, 'reason', reason))
  from pathlock.cancellations as cancelled where cancelled.rule_id = ${ruleId} and cancelled.path = ${path})`;

export async function hasCancellation(database: Database, ruleId: number, path: string): Promise<boolean> {
  const text = 'select from pathlock.cancellations where rule_id = $1 and path = $2';
  return (await database.query(text, [ruleId, path])).length > 0;
}

/** A later one for another version of the file stays. */
export async function removeCancellation(database: Database, { ruleId, path, version }: Cancellation): Promise<void> {
  const text =
    'delete from pathlock.cancellations where rule_id = $1 and path = $2 and version is not distinct from $3';
  await database.query(text, [ruleId, path, version]);
}

/** Resolves to the number of those that were at or below a path. */
export async function withdrawCancellations(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `delete from pathlock.cancellations where rule_id = $1 and ${underSql('path')} returning 1`;
  return (await database.query(text, [ruleId, path])).length;
}
