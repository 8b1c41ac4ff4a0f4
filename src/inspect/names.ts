import { suggest } from '../config/suggest.js';
import type { Database } from '../db/database.js';
import { queueNames } from '../queue/admin.js';
import { checkQueueName } from '../queue/limits.js';
import { type KnownRule, knownRules } from '../rules/registry.js';
import { invalidArgument } from '../support/errors.js';

// Turns the names that an operator gives into what they stand for. An unknown name is an error, because a verb that
// quietly did nothing would look like one that had worked.

export interface RuleChoice {
  rule?: string | undefined;
  /** A share's id, or its start. */
  shareId?: string | undefined;
}

/** The rules with a name, or all of them, on one share or on all. */
export async function chooseRules(database: Database, { rule: name, shareId = '' }: RuleChoice): Promise<KnownRule[]> {
  const rules = (await knownRules(database)).filter((rule) => rule.shareId.startsWith(shareId.toLowerCase()));
  const chosen = rules.filter(({ names }) => name === undefined || names.includes(name));
  if (name === undefined || chosen.length > 0) return chosen;
  const names = [...new Set(rules.map((rule) => rule.name))];
  throw invalidArgument(`no agent has run a rule named ${name}${shareId && ' on that share'}`, hintFor(name, names));
}

/** A queue exists for as long as it has a message, whether waiting or finished. */
export async function assertQueueExists(database: Database, name: string): Promise<void> {
  checkQueueName(name);
  const names = await queueNames(database);
  if (!names.includes(name)) throw invalidArgument(`no queue named ${name} has any message`, hintFor(name, names));
}

function hintFor(name: string, names: string[]): string {
  return names.length > 0 ? suggest(name, names) : 'This database has none at all. Is it the right one?';
}
