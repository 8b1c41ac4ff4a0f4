import type { RuleConfig } from '../../config/config.js';
import type { Database } from '../../db/database.js';
import { pushSql } from '../../queue/embedded.js';
import { RESERVED_PREFIX } from '../../queue/limits.js';
import type { RuleContext } from '../context.js';

// What a rule does besides handling files has a queue of its own, so that a backlog cannot hold up an alert.

/** This is a format. Paths are share-relative. */
export type Chore =
  /** Without a path, a batch has failed. */
  | { kind: 'failure'; path: string | undefined; error: string; mtimeMs: number | undefined }
  | { kind: 'overdue'; since: string }
  /** `ctimeMs` is the folder's at the last look, if it was empty then. */
  | { kind: 'tidy'; path: string; inode: string; ctimeMs?: number; looks: number };

export const CHORE_QUEUE_PREFIX = `${RESERVED_PREFIX}chores:`;

export const choresOf = (ruleId: number): string => CHORE_QUEUE_PREFIX + ruleId;

/** The alert for a failure, if the rule has one. */
export function failureAlert(
  { onFailureRun }: RuleConfig,
  error: string,
  path?: string,
  mtimeMs?: number,
): Chore | undefined {
  return onFailureRun && { kind: 'failure', error, path, mtimeMs };
}

/** A chore is dropped if one with the same `key` is waiting. */
export async function queueChore(
  database: Database,
  ruleId: number,
  chore: Chore,
  { key, inMs = 0, reason }: { key: string; inMs?: number; reason?: string | undefined },
): Promise<void> {
  const text = pushSql({
    queue: '$1',
    message: '$2::json',
    dedupKey: '$3::text',
    runAt: `now() + nullif($4::float8, 0) * interval '1 ms'`,
    reason: '$5::text',
    from: '(select) as one',
  });
  await database.query({ name: 'queue chore', text }, [choresOf(ruleId), JSON.stringify(chore), key, inMs, reason]);
}

/** For a job that is about to fail for good, with no history to record that in. */
export async function alertOfFailedJob(
  { database, id, rule }: RuleContext,
  jobId: number,
  error: string,
  path?: string,
): Promise<void> {
  const alert = failureAlert(rule.config, error, path);
  if (alert) await queueChore(database, id, alert, { key: String(jobId) });
}
