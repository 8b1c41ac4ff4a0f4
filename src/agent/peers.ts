import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Database } from '../db/database.js';
import { absentRuleIds } from '../rules/absent-rules.js';
import {
  type AgentRecord,
  type AgentReport,
  announceAgent,
  describeDisagreement,
  findDisagreements,
  isLive,
  listAgents,
  runsRule,
  wantsRule,
  withdrawAgents,
} from '../rules/presence.js';
import { type KnownRule, knownRules, type RunBy, setRunBy } from '../rules/registry.js';
import { isRunning } from '../support/command/process-tree.js';
import type { Log } from './log.js';

/** This agent's entry among all agents, and what it learns from theirs. */
export class Peers {
  readonly #id = randomUUID();
  readonly #database: Database;
  readonly #log: Log;
  readonly #runBy: RunBy;
  #disagreements: string[] = [];
  #report: AgentReport | undefined;

  constructor(database: Database, log: Log, runBy: RunBy) {
    this.#database = database;
    this.#log = log;
    this.#runBy = runBy;
  }

  /** Resolves to the rules that other agents run, or have run lately, and the ids of those that none runs now. */
  async exchange(report: AgentReport): Promise<{ rules: KnownRule[]; absent: Set<number> }> {
    const database = this.#database;
    const [, everyone, rules] = await Promise.all([
      announceAgent(database, this.#id, report),
      listAgents(database),
      knownRules(database),
    ]);
    const replaced = everyone.filter(
      ({ id, host, config, stopped, pid }) =>
        id !== this.#id && host === hostname() && config === report.config && (stopped || !isRunning(pid)),
    );
    const others = everyone.filter((agent) => agent.id !== this.#id && !replaced.includes(agent) && isLive(agent));
    await this.#noteWhoRuns(report, { rules, replaced, others });
    this.#report = report;
    if (replaced.length > 0)
      await withdrawAgents(
        database,
        replaced.map(({ id }) => id),
      );
    const agents = everyone.filter((agent) => !replaced.includes(agent));

    const disagreements = findDisagreements(agents).map(describeDisagreement);
    for (const message of disagreements.filter((found) => !this.#disagreements.includes(found))) {
      this.#log.write(
        'warn',
        'rule.disputed',
        `${message}. Each file goes by the version of whichever host takes it; give them one config, or rename one rule`,
      );
    }
    this.#disagreements = disagreements;
    const running = new Set(agents.flatMap((agent) => (agent.id === this.#id ? [] : agent.rules.map(({ id }) => id))));
    return { rules: rules.filter(({ id }) => running.has(id)), absent: absentRuleIds(agents) };
  }

  /** Tells a rule that has been taken out of a config from one that has lost its agents. Only the second is a problem. */
  async #noteWhoRuns(
    report: AgentReport,
    { rules, replaced, others }: { rules: KnownRule[]; replaced: AgentRecord[]; others: AgentRecord[] },
  ): Promise<void> {
    const earlier = [...(this.#report ? [this.#report] : []), ...replaced].flatMap((each) => each.rules);
    const own = new Set(report.rules.map(({ id }) => id));
    const removed = earlier.filter((rule) => !own.has(rule.id) && !wantsRule(report, rule));
    const isFirst = this.#report === undefined;
    const unmarked = rules.filter(({ id, runBy }) => {
      if (!own.has(id)) return false;
      return this.#runBy === 'daemon'
        ? isFirst || runBy !== 'daemon'
        : isFirst && !others.some((agent) => runsRule(agent, id));
    });
    await setRunBy(
      this.#database,
      removed.map(({ id }) => id),
      null,
    );
    await setRunBy(
      this.#database,
      unmarked.map(({ id }) => id),
      this.#runBy,
    );
  }

  async leave(): Promise<void> {
    if (this.#report) await announceAgent(this.#database, this.#id, { ...this.#report, jobs: [], stopped: true });
  }
}
