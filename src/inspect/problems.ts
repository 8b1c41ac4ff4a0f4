import type { Database } from '../db/database.js';
import type { PeriodicJob } from '../locks/period.js';
import { absentRuleIds, alsoTakes } from '../rules/absent-rules.js';
import { waitingIn } from '../rules/backlog.js';
import { listHeld } from '../rules/history/across-rules.js';
import { listUndeletable } from '../rules/late-writes/retired-files.js';
import { listBlockingTurns } from '../rules/order/turns.js';
import {
  type AgentRecord,
  describeAgent,
  describeDisagreement,
  findDisagreements,
  isLive,
  wantsRule,
} from '../rules/presence.js';
import type { KnownRule } from '../rules/registry.js';
import { plural, shellWord } from '../support/text.js';
import { childOf, relativeTo, STAMP_FILE } from '../share/paths.js';
import { formatDuration } from '../support/format-duration.js';
import type { JobStatus, QueueBacklog, RuleStatus } from './status.js';

export const USUAL_MAX_WAIT_MS = 900_000;

/** The worst first. From `paused` on they are worth knowing, but work goes on as it was meant to. */
const KINDS = [
  ...['restored', 'share', 'no agent', 'blocked', 'overdue', 'failures', 'old backlog', 'absent rule'],
  ...['disagreement', 'undeletable'],
  ...['paused', 'slow job', 'missing agent', 'periodic job'],
] as const;

export interface Problem {
  kind: (typeof KINDS)[number];
  /** Whether it fails `status --check`. */
  isSerious: boolean;
  text: string;
  cure: string;
  ruleId?: number;
  queue?: string;
}

type Found = Omit<Problem, 'isSerious'>;

interface Facts {
  agents: AgentRecord[];
  known: KnownRule[];
  rules: RuleStatus[];
  jobs: JobStatus[];
  queues: QueueBacklog[];
  periodicJobs: PeriodicJob[];
  maxWaitMs: number;
}

export async function findProblems(database: Database, facts: Facts): Promise<Problem[]> {
  const { agents, known, rules, jobs, queues, periodicJobs, maxWaitMs } = facts;
  const byId = new Map(known.map((rule) => [rule.id, rule]));
  const ofFiles = await Promise.all([
    ofBlockedGroups(database, rules),
    ofAbsentRules(database, byId, agents),
    ofUndeletable(database, rules),
  ]);
  const found: Found[] = [
    ...ofAgents(agents),
    ...rules.flatMap((rule) =>
      ofRule(rule, byId.get(rule.id)!, facts).map((problem) => ({ ...problem, ruleId: rule.id })),
    ),
    ...queues.flatMap((stats) => ofQueue(stats, maxWaitMs).map((problem) => ({ ...problem, queue: stats.queue }))),
    ...periodicJobs.filter(({ lastRunFailed }) => lastRunFailed).map(ofFailedPeriodicJob),
    ...jobs.filter(({ ageMs }) => ageMs > maxWaitMs).map(ofSlowJob),
    ...ofFiles.flat(),
  ];
  return found
    .sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind))
    .map((problem) => ({ ...problem, isSerious: KINDS.indexOf(problem.kind) < KINDS.indexOf('paused') }));
}

export function describeOverdue({ name, selection: { expectEveryMs }, silentMs }: KnownRule): string | undefined {
  if (expectEveryMs === undefined || silentMs === null || silentMs <= expectEveryMs) return undefined;
  return `rule ${name} is overdue: it expects a file every ${formatDuration(expectEveryMs)}, and has had none for ${formatDuration(silentMs)}`;
}

function ofAgents(agents: AgentRecord[]): Found[] {
  const found: Found[] = findDisagreements(agents).map((disagreement) => ({
    kind: 'disagreement',
    text: describeDisagreement(disagreement),
    cure: 'Give them one config, or rename one of the rules.',
    ruleId: disagreement.id,
  }));
  for (const agent of agents.filter(({ stopped }) => !stopped)) {
    if (!isLive(agent)) {
      const text = `the agent on ${describeAgent(agent)} has been silent for ${formatDuration(agent.lastSeenMs)}`;
      found.push({ kind: 'missing agent', text, cure: 'Look at its log. It leaves this list after an hour.' });
      continue;
    }
    for (const { root, state, detail } of agent.shares.filter(({ state }) => state !== 'up')) {
      const text = `${root} is ${state} on ${agent.host}: ${detail}`;
      found.push({ kind: 'share', text, cure: `On that host, run: pathlock doctor ${shellWord(root)}` });
    }
  }
  return found;
}

function ofRule(rule: RuleStatus, known: KnownRule, { maxWaitMs, agents: everyone }: Facts): Found[] {
  const { name, agents, runBy, failed, oldestWaitMs, pausedMs } = rule;
  const word = shellWord(name);
  const found: Found[] = [];
  // A rule of single passes has no agent between them, and its work waits for the next.
  const awaitsItsShare = agents === 0 && everyone.some((agent) => isLive(agent) && wantsRule(agent, rule));
  if (agents === 0 && !awaitsItsShare && (runBy === 'daemon' || (runBy === null && waitingIn(rule) > 0))) {
    const text =
      waitingIn(rule) > 0 ? `rule ${name} has work waiting, and no agent runs it` : `no agent runs rule ${name}`;
    found.push({
      kind: 'no agent',
      text,
      cure: `Start one. If the rule is gone for good, run: pathlock rule forget ${word}`,
    });
  }
  const overdue = (agents > 0 || runBy === 'once') && describeOverdue(known);
  if (overdue) found.push({ kind: 'overdue', text: overdue, cure: 'Ask whoever sends its files.' });
  if (failed > 0) {
    const cure = `Mend the cause, and then retry or dismiss them. To see them, run: pathlock failed --rule ${word}`;
    found.push({ kind: 'failures', text: `rule ${name} has ${plural(failed, 'failure')}`, cure });
  }
  if (oldestWaitMs !== null && oldestWaitMs > maxWaitMs) {
    const text = `rule ${name} has a file that has waited for ${formatDuration(oldestWaitMs)}`;
    const isHeldUp = agents === 0 || pausedMs !== null || failed > 0;
    const cure = isHeldUp
      ? 'See to its other problems first.'
      : `Cancel a job that hangs, or raise its concurrency. To see what its files wait for, run: pathlock why ${shellWord(rule.folder)}`;
    found.push({ kind: 'old backlog', text, cure });
  }
  if (known.restored) {
    const other = known.restored === 'share' ? 'database' : 'share';
    const orMissing = known.restored === 'share' ? `, or has lost its ${STAMP_FILE}` : '';
    const text = `rule ${name} is paused, because its ${known.restored} has been restored to an earlier state than its ${other}${orMissing}`;
    const cure = `It may repeat or skip the work that came after the backup. Compare its files with its results, and then run: pathlock rule resume ${word}`;
    found.push({ kind: 'restored', text, cure });
  } else if (pausedMs !== null) {
    const text = `rule ${name} has been paused for ${formatDuration(pausedMs)}`;
    found.push({ kind: 'paused', text, cure: `To go on, run: pathlock rule resume ${word}` });
  }
  return found;
}

function ofQueue({ queue, failed, oldestMs }: QueueBacklog, maxWaitMs: number): Found[] {
  const found: Found[] = [];
  if (failed > 0) {
    const cure = `Retry or purge them. To see them, run: pathlock queue list ${shellWord(queue)} --status failed`;
    found.push({ kind: 'failures', text: `queue ${queue} has ${plural(failed, 'failed message')}`, cure });
  }
  if (oldestMs !== null && oldestMs > maxWaitMs) {
    const text = `queue ${queue} has a message that has waited for ${formatDuration(oldestMs)}`;
    found.push({ kind: 'old backlog', text, cure: 'Start a consumer, or more of them.' });
  }
  return found;
}

function ofSlowJob({ ruleId, path, ageMs }: JobStatus): Found {
  const text = `the job for ${path} has been running for ${formatDuration(ageMs)}`;
  return { kind: 'slow job', text, cure: `If it hangs, run: pathlock cancel ${shellWord(path)}`, ruleId };
}

function ofFailedPeriodicJob({ name }: PeriodicJob): Found {
  return { kind: 'periodic job', text: `the last run under ${name} has failed`, cure: 'Its next tick runs it again.' };
}

async function ofBlockedGroups(database: Database, rules: RuleStatus[]): Promise<Found[]> {
  const byId = new Map(rules.map((rule) => [rule.id, rule]));
  return (await listBlockingTurns(database, [...byId.keys()])).map(({ ruleId, path, isFailed, behind }) => {
    const { name, watch, folder } = byId.get(ruleId)!;
    const file = childOf(folder, relativeTo(watch, path) ?? path);
    return {
      kind: 'blocked',
      text: `rule ${name} is blocked by the ${isFailed ? 'failed' : 'incomplete'} ${file}, with ${plural(behind, 'file')} behind it`,
      cure: isFailed ? 'Mend that file, retry it or dismiss it.' : 'Have its upload finished, or delete it.',
      ruleId,
    };
  });
}

async function ofUndeletable(database: Database, rules: RuleStatus[]): Promise<Found[]> {
  return (await listUndeletable(database)).flatMap(({ ruleId, count, place, failure }) => {
    const rule = rules.find(({ id }) => id === ruleId);
    if (!rule) return [];
    const path = childOf(rule.folder, relativeTo(rule.watch === '.' ? '' : rule.watch, place) ?? place);
    const text = `rule ${rule.name} cannot get rid of ${plural(count, 'retired file')}, such as ${path}: ${failure}`;
    return {
      kind: 'undeletable',
      text,
      cure: "Give the agent's user the right to delete them, or delete them.",
      ruleId,
    };
  });
}

async function ofAbsentRules(
  database: Database,
  byId: Map<number, KnownRule>,
  agents: AgentRecord[],
): Promise<Found[]> {
  const absent = [...absentRuleIds(agents)].flatMap((id) => byId.get(id) ?? []);
  if (absent.length === 0) return [];
  const counting = new Set(agents.flatMap((agent) => agent.rules.map(({ id }) => id)));
  const found = new Map<string, Found>();
  for (const { ruleId, path } of await listHeld(database, [...counting])) {
    const own = byId.get(ruleId);
    for (const { name } of own ? absent.filter((other) => alsoTakes(own, other, path)) : []) {
      const text = `rule ${own!.name} keeps finished files in place for rule ${name}, which no agent runs`;
      const cure = `If that is its old name, add renamedFrom. If it is gone for good, run: pathlock rule forget ${shellWord(name)}`;
      found.set(text, { kind: 'absent rule', text, cure, ruleId });
    }
  }
  return [...found.values()];
}
