import type { Database } from '../db/database.js';
import { chooseRules, type RuleChoice } from '../inspect/names.js';
import { dismissFailures, retryFailures, type RulePlace, narrowPlaces } from '../rules/failures.js';
import { plural } from '../support/text.js';

// Each verb in this folder resolves to the sentences that tell what it has done. The commands and the page show them.

/** Rules, and within them what is at or below a share-relative path. */
export interface Target extends RuleChoice {
  path?: string | undefined;
}

export async function retry(database: Database, target: Target, { force = false } = {}): Promise<string[]> {
  const counts = await Promise.all(
    (await placesOf(database, target)).map((place) => retryFailures(database, place, force)),
  );
  const [queued, left] = [sum(counts.map((each) => each.queued)), sum(counts.map((each) => each.left))];
  if (queued + left === 0) return ['nothing has failed there'];
  const why = 'because of a dismissal, or because a later delivery of the same name has succeeded';
  return [
    ...(queued > 0 ? [`${plural(queued, 'job')} queued again; an agent takes it from here`] : []),
    ...(left > 0 ? [`${plural(left, 'file')} left, ${why}; --force retries those too`] : []),
  ];
}

export async function dismiss(database: Database, target: Target): Promise<string[]> {
  const count = sum(
    await Promise.all((await placesOf(database, target)).map((place) => dismissFailures(database, place))),
  );
  if (count === 0) return ['nothing has failed there'];
  return [`${plural(count, 'failure')} dismissed; no file was touched, and pathlock retry --force still tries again`];
}

async function placesOf(database: Database, { path = '', ...choice }: Target): Promise<RulePlace[]> {
  const places = (await chooseRules(database, choice)).map(({ id, selection }) => ({
    ruleId: id,
    watch: selection.watch,
    path,
  }));
  return narrowPlaces(database, places);
}

const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);
