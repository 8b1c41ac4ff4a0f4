import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Database } from '../db/database.js';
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
  #announced = false;

  constructor(database: Database, log: Log) {
    this.#database = database;
    this.#log = log;
  }

  /** Resolves to the rules that other agents run. */
  async exchange(report: AgentReport): Promise<KnownRule[]> {
    const database = this.#database;
    const [, everyone, rules] = await Promise.all([
      announceAgent(database, this.#id, report),
      listAgents(database),
      knownRules(database),
    ]);
    this.#announced = true;
    // An agent that was killed on this host need not be missed for an hour.
    const dead = everyone.filter(({ id, host, pid }) => id !== this.#id && host === hostname() && !isRunning(pid));
    if (dead.length > 0)
      await withdrawAgents(
        database,
        dead.map(({ id }) => id),
      );
    const agents = everyone.filter((agent) => !dead.includes(agent));

    const disagreements = findDisagreements(agents).map(describeDisagreement);
    for (const message of disagreements.filter((found) => !this.#disagreements.includes(found))) {
      this.#log.warn(
        `${message}. Each file goes by the version of whichever host takes it; give them one config, or rename one rule`,
      );
    }
    this.#disagreements = disagreements;
    const running = new Set(agents.flatMap((agent) => (agent.id === this.#id ? [] : agent.rules.map(({ id }) => id))));
    return rules.filter(({ id }) => running.has(id));
  }

  async leave(): Promise<void> {
    if (this.#announced) await withdrawAgents(this.#database, [this.#id]);
  }
}
