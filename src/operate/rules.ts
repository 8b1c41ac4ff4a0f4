import type { Database } from '../db/database.js';
import { chooseRules, type RuleChoice } from '../inspect/names.js';
import { ruleBacklogs, waitingIn } from '../rules/backlog.js';
import { dropRule } from '../rules/forget.js';
import { hasIntents } from '../rules/history/queries.js';
import { type AgentRecord, describeAgent, isLive, listAgents, runsRule, wantsRule } from '../rules/presence.js';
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
  const rule = rules[0]!;
  const { id, name } = rule;
  if (name !== choice.rule)
    throw invalidArgument(
      `${choice.rule} is an earlier name of rule ${name}`,
      'They have one history, so there is nothing to tidy away.',
    );
  const agents = (await listAgents(database)).filter((agent) => !agent.stopped && wantsRule(agent, rule));
  if (agents.some(isLive)) {
    const message = `rule ${name} is in the config of the agent on ${agents.filter(isLive).map(describeAgent).join(', ')}`;
    throw invalidArgument(message, 'Take it out of the config there, and reload the agent.');
  }
  const doubts = force ? [] : await findDoubts(database, rule, agents);
  if (doubts.length > 0) {
    const hint =
      'If it runs again once it is forgotten, it handles the files that it has kept a second time. To forget it all the same, add --force.';
    throw new PathlockError('CONFLICT', `rule ${name} ${doubts.join(', and ')}`, { hint });
  }
  await dropRule(database, id);
  return [`rule ${name} is forgotten; if it is run again, every file in its folder is new to it`];
}

/** The signs that a rule is still wanted. That no agent runs it at this moment proves nothing. */
async function findDoubts(
  database: Database,
  { id, runBy }: KnownRule,
  silentAgents: AgentRecord[],
): Promise<string[]> {
  const backlog = (await ruleBacklogs(database, [id]))[0]!;
  return [
    silentAgents.length > 0 && `may still be running on ${silentAgents.map(describeAgent).join(', ')}, which is silent`,
    runBy !== null && 'was still in its config when its agent last ran',
    (await hasIntents(database, id)) && 'was cut short while it was writing or moving a file',
    waitingIn(backlog) > 0 && `has ${plural(waitingIn(backlog), 'waiting job')}`,
    backlog.failed > 0 && `has ${plural(backlog.failed, 'failure')}`,
  ].filter((doubt) => doubt !== false);
}

export async function warnOfOlderAgents(database: Database, rules: KnownRule[]): Promise<string[]> {
  return (await listAgents(database))
    .filter((agent) => isLive(agent) && !agent.jobs && rules.some(({ id }) => runsRule(agent, id)))
    .map((agent) => `the agent on ${describeAgent(agent)} is too old to obey this: stop or upgrade it`);
}

function describe(rules: KnownRule[]): string {
  return `rule ${rules[0]!.name}${rules.length > 1 ? `, on ${rules.length} shares,` : ''}`;
}
