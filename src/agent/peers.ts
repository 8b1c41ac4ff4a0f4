import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Database } from '../db/database.js';
import { absentRuleIds } from '../rules/absent-rules.js';
import {
  type AgentReport,
  announceAgent,
  describeDisagreement,
  findDisagreements,
  listAgents,
  withdrawAgents,
} from '../rules/presence.js';
import { type KnownRule, knownRules } from '../rules/registry.js';
import { isRunning } from '../support/command/process-tree.js';
import type { Log } from './log.js';

/** This agent's entry among all agents, and what it learns from theirs. */
export class Peers {
  readonly #id = randomUUID();
  readonly #database: Database;
  readonly #log: Log;
  #disagreements: string[] = [];
  #report: AgentReport | undefined;

  constructor(database: Database, log: Log) {
    this.#database = database;
    this.#log = log;
  }

  /** Resolves to the rules that other agents run, or have run lately, and the ids of those that none runs now. */
  async exchange(report: AgentReport): Promise<{ rules: KnownRule[]; absent: Set<number> }> {
    const database = this.#database;
    const [, everyone, rules] = await Promise.all([
      announceAgent(database, this.#id, report),
      listAgents(database),
      knownRules(database),
    ]);
    this.#report = report;
    const replaced = everyone.filter(
      ({ id, host, config, stopped, pid }) =>
        id !== this.#id && host === hostname() && config === report.config && (stopped || !isRunning(pid)),
    );
    if (replaced.length > 0)
      await withdrawAgents(
        database,
        replaced.map(({ id }) => id),
      );
    const agents = everyone.filter((agent) => !replaced.includes(agent));

    const disagreements = findDisagreements(agents).map(describeDisagreement);
    for (const message of disagreements.filter((found) => !this.#disagreements.includes(found))) {
      this.#log.warn(
        `${message}. Each file goes by the version of whichever host takes it; give them one config, or rename one rule`,
      );
    }
    this.#disagreements = disagreements;
    const running = new Set(agents.flatMap((agent) => (agent.id === this.#id ? [] : agent.rules.map(({ id }) => id))));
    return { rules: rules.filter(({ id }) => running.has(id)), absent: absentRuleIds(agents) };
  }

  async leave(): Promise<void> {
    if (this.#report) await announceAgent(this.#database, this.#id, { ...this.#report, stopped: true });
  }
}
