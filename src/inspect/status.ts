import type { Database } from '../db/database.js';
import { listLockUsers, type LockUser } from '../locks/holders.js';
import { listPeriodicJobs, type PeriodicJob } from '../locks/period.js';
import { queueNames, type QueueStats, queueStats } from '../queue/admin.js';
import { type RuleBacklog, ruleBacklogs, waitingIn } from '../rules/backlog.js';
import { type AgentRecord, isLive, listAgents, type ShareReport } from '../rules/presence.js';
import { type KnownRule, knownRules } from '../rules/registry.js';
import { shareRoots } from '../runtime/share-folders.js';
import { childOf } from '../share/paths.js';
import { findProblems, type Problem, USUAL_MAX_WAIT_MS } from './problems.js';

export interface RuleStatus
  extends RuleBacklog, Pick<KnownRule, 'id' | 'name' | 'shareId' | 'pausedMs' | 'lastSuccessMs' | 'runBy'> {
  /** Share-relative. */
  watch: string;
  folder: string;
  agents: number;
}

export interface JobStatus {
  ruleId: number;
  rule: string;
  shareId: string;
  path: string;
  sharePath: string;
  host: string;
  pid: number;
  ageMs: number;
}

export type QueueBacklog = Omit<QueueStats, 'done'>;

export interface Status {
  database: string;
  /** The worst first. */
  problems: Problem[];
  /** The texts of the serious ones. */
  warnings: string[];
  agents: { host: string; pid: number; version: string; lastSeenMs: number; missing: boolean; rules: string[] }[];
  shares: (ShareReport & { host: string; pid: number })[];
  rules: RuleStatus[];
  /** How many rules have been left out, because no config has them any more and they have nothing left to do. */
  hiddenRules: number;
  /** The oldest first. */
  jobs: JobStatus[];
  queues: QueueBacklog[];
  periodicJobs: PeriodicJob[];
  locks: LockUser[];
}

export interface StatusOptions {
  /** Leave no rule out. */
  all?: boolean | undefined;
  /** A backlog that is older than this is a problem. */
  maxWait?: number | undefined;
}

export async function readStatus(
  database: Database,
  { all, maxWait = USUAL_MAX_WAIT_MS }: StatusOptions = {},
): Promise<Status> {
  const [agents, known, locks, queues, periodicJobs, roots] = await Promise.all([
    listAgents(database),
    knownRules(database),
    listLockUsers(database),
    readQueues(database),
    listPeriodicJobs(database),
    shareRoots(database),
  ]);
  const backlogs = await ruleBacklogs(
    database,
    known.map(({ id }) => id),
  );
  const live = agents.filter(isLive);
  const ruleIdsOfAgents = live.map((agent) => new Set(agent.rules.map(({ id }) => id)));
  const everyRule = known.map(({ id, name, shareId, selection: { watch }, pausedMs, lastSuccessMs, runBy }, index) => ({
    ...{ id, name, shareId, pausedMs, lastSuccessMs, runBy },
    watch: watch || '.',
    folder: childOf(roots.get(shareId) ?? '', watch),
    agents: ruleIdsOfAgents.filter((ids) => ids.has(id)).length,
    ...backlogs[index]!,
  }));
  const rules = everyRule.filter(
    (rule) => all || rule.agents > 0 || rule.runBy !== null || waitingIn(rule) + rule.failed > 0,
  );
  const jobs = runningJobs(live, known, roots);
  const problems = await findProblems(database, {
    agents,
    known,
    rules,
    jobs,
    queues,
    periodicJobs,
    maxWaitMs: maxWait,
  });
  return {
    database: database.address.label,
    problems,
    warnings: problems.flatMap(({ isSerious, text }) => (isSerious ? text : [])),
    agents: agents.filter(({ stopped }) => !stopped).map(toAgentStatus),
    shares: live.flatMap(({ host, pid, shares }) => shares.map((share) => ({ ...share, host, pid }))),
    rules,
    hiddenRules: everyRule.length - rules.length,
    jobs,
    queues,
    periodicJobs,
    locks,
  };
}

/** The users' queues. Finished messages are not counted, since there may be millions. */
export async function readQueues(database: Database): Promise<QueueBacklog[]> {
  const queues = await queueStats(database, await queueNames(database), { countDone: false });
  return queues.map(({ queue, pending, delayed, running, failed, oldestMs }) => ({
    queue,
    pending,
    delayed,
    running,
    failed,
    oldestMs,
  }));
}

function toAgentStatus(agent: AgentRecord): Status['agents'][number] {
  const { host, pid, version, lastSeenMs, rules } = agent;
  return { host, pid, version, lastSeenMs, missing: !isLive(agent), rules: rules.map(({ name }) => name) };
}

function runningJobs(agents: AgentRecord[], rules: KnownRule[], roots: Map<string, string>): JobStatus[] {
  const byId = new Map(rules.map((rule) => [rule.id, rule]));
  const all = agents.flatMap(({ host, pid, lastSeenMs, jobs = [] }) =>
    jobs.flatMap(({ ruleId, path: sharePath, ageMs }) => {
      const rule = byId.get(ruleId);
      if (!rule) return [];
      const path = childOf(roots.get(rule.shareId) ?? '', sharePath);
      return { ruleId, rule: rule.name, shareId: rule.shareId, path, sharePath, host, pid, ageMs: ageMs + lastSeenMs };
    }),
  );
  return all.sort((a, b) => b.ageMs - a.ageMs);
}
