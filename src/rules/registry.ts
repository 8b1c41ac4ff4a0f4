import type { Database } from '../db/database.js';
import { RESERVED_PREFIX } from '../queue/limits.js';
import type { PublicRule } from './rule.js';

export interface KnownRule {
  id: number;
  shareId: string;
  name: string;
  selection: PublicRule;
  /** Whether a first scan has completed. */
  scanned: boolean;
}

const COLUMNS = 'id, share_id as "shareId", name, selection, scanned';

export const RULE_QUEUE_PREFIX = `${RESERVED_PREFIX}rule:`;

export function queueOf(ruleId: number): string {
  return RULE_QUEUE_PREFIX + ruleId;
}

export async function registerRule(
  database: Database,
  shareId: string,
  name: string,
  selection: PublicRule,
): Promise<KnownRule> {
  const [rule] = await database.query<KnownRule>(
    `insert into pathlock.rules (share_id, name, selection) values ($1, $2, $3)
     on conflict (share_id, name) do update set selection = excluded.selection returning ${COLUMNS}`,
    [shareId, name, selection],
  );
  return rule!;
}

export async function markScanned(database: Database, ruleId: number): Promise<void> {
  await database.query('update pathlock.rules set scanned = true where id = $1', [ruleId]);
}

/** Every rule that an agent has ever run, on one share or on all. */
export function knownRules(database: Database, shareId?: string): Promise<KnownRule[]> {
  return database.query<KnownRule>(
    `select ${COLUMNS} from pathlock.rules where $1::uuid is null or share_id = $1 order by name, id`,
    [shareId],
  );
}
