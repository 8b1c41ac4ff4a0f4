import { suggest } from '../../config/suggest.js';
import type { Database } from '../../db/database.js';
import { retryFailed } from '../../queue/admin.js';
import { checkQueueName } from '../../queue/limits.js';
import { type KnownRule, knownRules } from '../../rules/registry.js';
import { retryRule } from '../../rules/retry.js';
import { findShare } from '../../share/find.js';
import { Locator } from '../../share/locate.js';
import { absoluteFrom } from '../../share/paths.js';
import { invalidArgument } from '../../support/errors.js';
import { plural } from '../../support/text.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';

export async function retry(
  path: string | undefined,
  flags: DatabaseFlags & { rule?: string; queue?: string; force?: boolean },
): Promise<void> {
  const { rule, queue } = flags;
  if ((queue === undefined) === (path === undefined && rule === undefined))
    throw invalidArgument('say what to retry', 'Give a PATH, --rule NAME, or --queue NAME alone.');
  if (queue !== undefined) {
    checkQueueName(queue);
    return say(
      `${plural(await withDatabase(flags, (database) => retryFailed(database, queue)), 'message')} queued again`,
    );
  }

  const given = path === undefined ? undefined : absoluteFrom(process.cwd(), path);
  const share = given === undefined ? undefined : findShare(given);
  const relative = share && new Locator(share).locate(given!);
  const retryAll = async (database: Database): Promise<void> => {
    let [queued, superseded] = [0, 0];
    for (const { id } of named(await knownRules(database, share?.id), rule)) {
      const counts = await retryRule(database, id, relative, flags.force);
      queued += counts.queued;
      superseded += counts.superseded;
    }
    if (queued > 0) await say(`${plural(queued, 'job')} queued again; an agent takes it from here`);
    if (superseded > 0)
      await say(
        `${plural(superseded, 'file')} left, because a later delivery of the same name has succeeded; --force retries those too`,
      );
    if (queued + superseded === 0) await say('nothing has failed there');
  };
  await withDatabase(flags, retryAll, share);
}

function named(rules: KnownRule[], name: string | undefined): KnownRule[] {
  const chosen = rules.filter((rule) => name === undefined || rule.names.includes(name));
  if (name === undefined || chosen.length > 0) return chosen;
  throw invalidArgument(
    `no agent has run a rule named ${name}`,
    rules.length > 0 ? suggest(name, [...new Set(rules.map((rule) => rule.name))]) : 'Is this the right database?',
  );
}
