import type { Database } from '../db/database.js';
import { listFailures, type RuleFailure } from '../rules/failures.js';
import { shareRoots } from '../runtime/share-folders.js';
import { childOf } from '../share/paths.js';
import { chooseRules, type RuleChoice } from './names.js';

/** `path` and `movedTo` are absolute, under the root that `shareRoots` gives. */
export interface Failure extends Omit<RuleFailure, 'ruleId'> {
  rule: string;
  shareId: string;
  /** For a failure that is about no one file, the rule's folder. */
  path: string;
  /** Where its file is now, within the share. */
  sharePath: string | null;
}

/** The newest first. */
export async function readFailures(database: Database, choice: RuleChoice, limit?: number): Promise<Failure[]> {
  const [rules, roots] = await Promise.all([chooseRules(database, choice), shareRoots(database)]);
  const byId = new Map(rules.map((rule) => [rule.id, rule]));
  return (await listFailures(database, [...byId.keys()], limit)).map(({ ruleId, path, movedTo, ...rest }) => {
    const { name, shareId, selection } = byId.get(ruleId)!;
    const root = roots.get(shareId) ?? '';
    return {
      rule: name,
      shareId,
      path: childOf(root, path ?? selection.watch),
      sharePath: movedTo ?? path,
      movedTo: movedTo && childOf(root, movedTo),
      ...rest,
    };
  });
}
