import type { Database } from '../db/database.js';
import { listLockUsers, type LockUser } from '../locks/holders.js';
import { type RuleBacklog, ruleBacklogs } from '../rules/backlog.js';
import { describeDisagreement, findDisagreements, isLive, listAgents, type ShareReport } from '../rules/presence.js';
import { knownRules } from '../rules/registry.js';
import { warningsOfFeeds } from './feed-warnings.js';

export interface Status {
  database: string;
  agents: { host: string; pid: number; version: string; lastSeenMs: number; missing: boolean; rules: string[] }[];
  shares: (ShareReport & { host: string; pid: number })[];
  rules: (RuleBacklog & { name: string; shareId: string; watch: string; agents: number })[];
  locks: LockUser[];
  warnings: string[];
}

export async function readStatus(database: Database): Promise<Status> {
  const [agents, rules, locks] = await Promise.all([
    listAgents(database),
    knownRules(database),
    listLockUsers(database),
  ]);
  const backlogs = await ruleBacklogs(
    database,
    rules.map(({ id }) => id),
  );
  const live = agents.filter(isLive);
  const ruleStates = rules.map(({ id, name, shareId, selection }, index) => ({
    ...{ name, shareId, watch: selection.watch || '.' },
    agents: live.filter((agent) => agent.rules.some((rule) => rule.id === id)).length,
    ...backlogs[index]!,
  }));
  const stranded = ruleStates.filter((rule) => rule.agents === 0 && rule.pending + rule.delayed + rule.running > 0);
  return {
    database: database.address.label,
    agents: agents
      .filter(({ stopped }) => !stopped)
      .map((agent) => {
        const { host, pid, version, lastSeenMs } = agent;
        return {
          host,
          pid,
          version,
          lastSeenMs,
          missing: !live.includes(agent),
          rules: agent.rules.map(({ name }) => name),
        };
      }),
    shares: live.flatMap(({ host, pid, shares }) => shares.map((share) => ({ ...share, host, pid }))),
    rules: ruleStates,
    locks,
    warnings: [
      ...findDisagreements(agents).map(describeDisagreement),
      ...(await warningsOfFeeds(database, rules, agents)),
      ...stranded.map(({ name }) => `rule ${name} has work waiting, and no agent runs it`),
    ],
  };
}
