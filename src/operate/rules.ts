import type { Database } from '../db/database.js';
import { chooseRules, type RuleChoice } from '../inspect/names.js';
import { ruleBacklogs, waitingIn } from '../rules/backlog.js';
import { dropRule } from '../rules/forget.js';
import { hasIntents } from '../rules/history/queries.js';
import { describeAgent, isLive, listAgents, runsRule } from '../rules/presence.js';
import { type KnownRule, setPaused } from '../rules/registry.js';
import { invalidArgument, PathlockError } from '../support/errors.js';
import { plural } from '../support/text.js';

type NamedRule = RuleChoice & { rule: string };

export async function pauseRule(database: Database, choice: NamedRule): Promise<string[]> {
  const rules = await chooseRules(database, choice);
  await setPaused(
    database,
    rules.map(({ id }) => id),
    true,
  );
  const told = `${describe(rules)} is paused: running jobs will finish, and new files wait`;
  return [told, ...(await warnOfOlderAgents(database, rules))];
}

export async function resumeRule(database: Database, choice: NamedRule): Promise<string[]> {
  const rules = await chooseRules(database, choice);
  await setPaused(
    database,
    rules.map(({ id }) => id),
    false,
  );
  return [
    `${describe(rules)} ${rules.some(({ pausedMs }) => pausedMs !== null) ? 'has been resumed' : 'was not paused'}`,
  ];
}

/** Drops a rule's history, failures and waiting jobs. It touches no file. */
export async function forgetRule(database: Database, choice: NamedRule, { force = false } = {}): Promise<string[]> {
  const rules = await chooseRules(database, choice);
  if (rules.length > 1) {
    const ids = rules.map(({ shareId }) => shareId.slice(0, 8)).join(', ');
    throw invalidArgument(`${rules.length} shares have a rule named ${choice.rule}`, `Add --share with one of ${ids}.`);
  }
  const { id, name } = rules[0]!;
  const agents = (await listAgents(database)).filter((agent) => !agent.stopped && runsRule(agent, id));
  const refuse = (why: string, hint: string): never => {
    throw new PathlockError('CONFLICT', `rule ${name} ${why}`, { hint });
  };
  if (agents.some(isLive))
    refuse(
      `is running on ${agents.filter(isLive).map(describeAgent).join(', ')}`,
      'Take it out of the config there, and reload the agent.',
    );
  if (!force) {
    const backlog = (await ruleBacklogs(database, [id]))[0]!;
    const anyway = 'To forget it all the same, add --force.';
    if (agents.length > 0)
      refuse(
        `may still be running on ${agents.map(describeAgent).join(', ')}, which is silent`,
        `If that comes back, it will handle kept files again. ${anyway}`,
      );
    if (await hasIntents(database, id))
      refuse('was cut short while it was writing or moving a file', `Run it once more, so that it finishes. ${anyway}`);
    if (waitingIn(backlog) + backlog.failed > 0)
      refuse(
        `has ${plural(waitingIn(backlog), 'waiting job')} and ${plural(backlog.failed, 'failure')}`,
        `Their files would stay where they are. ${anyway}`,
      );
  }
  await dropRule(database, id);
  return [`rule ${name} is forgotten; if it is run again, every file in its folder is new to it`];
}

export async function warnOfOlderAgents(database: Database, rules: KnownRule[]): Promise<string[]> {
  return (await listAgents(database))
    .filter((agent) => isLive(agent) && !agent.jobs && rules.some(({ id }) => runsRule(agent, id)))
    .map((agent) => `the agent on ${describeAgent(agent)} is too old to obey this: stop or upgrade it`);
}

function describe(rules: KnownRule[]): string {
  return `rule ${rules[0]!.name}${rules.length > 1 ? `, on ${rules.length} shares,` : ''}`;
}
