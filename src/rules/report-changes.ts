import type { FileChange } from '../watch/protocol.js';
import type { RuleContext } from './context.js';
import { recordChanges } from './history/file-changes.js';

/** Has new versions handled: each by a job of its own, or in its turn. With `skip`, they are only noted. */
export async function reportChanges(
  { database, id, rule, turns }: RuleContext,
  changes: FileChange[],
  skip = false,
): Promise<void> {
  const takesTurns = turns !== undefined && !skip;
  // The turns come first, since a signature that has been recorded is not reported again.
  if (takesTurns) await turns.enter(changes);
  const files = turns ? changes.filter(([path]) => !rule.placeHeldBy(path)) : changes;
  await recordChanges(database, id, files, { skip, takesTurns });
}
