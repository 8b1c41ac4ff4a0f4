import type { Database } from '../db/database.js';
import { chooseRules, type RuleChoice } from '../inspect/names.js';
import { dismissFailures, narrowPlaces, retryFailures, type RulePlace } from '../rules/failures.js';
import type { KnownRule } from '../rules/registry.js';
import { PathlockError } from '../support/errors.js';
import { plural } from '../support/text.js';

// The verbs in this folder resolve to the sentences that tell what they have done. The commands and the page show them.

/** Rules, and within them what is at or below a share-relative path. */
export interface Target extends RuleChoice {
  path?: string | undefined;
  /** Nothing is at that path now. If nothing has failed there either, it has been mistyped. */
  isAbsent?: boolean;
}

export async function retry(database: Database, target: Target, { force = false } = {}): Promise<string[]> {
  const results = await Promise.all(
    (await placesOf(database, target)).map(async (place) => ({
      ...place,
      ...(await retryFailures(database, place, force)),
    })),
  );
  const total = (what: 'queued' | 'withdrawn' | 'left'): number => results.reduce((sum, each) => sum + each[what], 0);
  const why = 'because of a dismissal, or because a later delivery of the same name has succeeded';
  const told = [
    total('queued') > 0 && `${plural(total('queued'), 'job')} queued again`,
    total('withdrawn') > 0 && `${plural(total('withdrawn'), 'cancellation')} withdrawn`,
    total('left') > 0 && `${plural(total('left'), 'file')} left, ${why}; --force retries those too`,
    ...results.map(
      ({ rule, queued }) => queued > 0 && rule.pausedMs !== null && `rule ${rule.name} is paused, so its jobs wait`,
    ),
  ].filter((line) => line !== false);
  return told.length > 0 ? told : nothingAt(target);
}

export async function dismiss(database: Database, target: Target): Promise<string[]> {
  const counts = await Promise.all((await placesOf(database, target)).map((place) => dismissFailures(database, place)));
  const count = counts.reduce((sum, each) => sum + each, 0);
  if (count === 0) return nothingAt(target);
  return [`${plural(count, 'failure')} dismissed; no file was touched, and pathlock retry --force still tries again`];
}

async function placesOf(
  database: Database,
  { path = '', ...choice }: Target,
): Promise<(RulePlace & { rule: KnownRule })[]> {
  const rules = await chooseRules(database, choice);
  return narrowPlaces(
    database,
    rules.map((rule) => ({ rule, ruleId: rule.id, watch: rule.selection.watch, path })),
  );
}

function nothingAt({ path, isAbsent }: Target): string[] {
  if (!isAbsent) return ['nothing has failed there'];
  throw new PathlockError('CANNOT_OPEN', `${path} is not in the share, and is no failure`, {
    hint: 'pathlock failed lists the paths.',
  });
}
