import type { Problem } from '../../inspect/problems.js';
import { readStatus, type RuleStatus, type Status, type StatusOptions } from '../../inspect/status.js';
import { plural } from '../../support/text.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { age, sayAll, sayJson, table } from '../output.js';

type Row = (string | number)[];

/** A job that has only just started is of no interest, and is over before the table has been read. */
const NOTABLE_JOB_MS = 1000;

export async function status(
  flags: DatabaseFlags & StatusOptions & { json?: boolean; check?: boolean },
): Promise<number> {
  const current = await withDatabase(flags, (database) => readStatus(database, flags));
  const serious = current.warnings.length;
  const verdict = serious > 0 ? plural(serious, 'problem') : 'ok';
  if (flags.json) await sayJson(current);
  else await sayAll(flags.check ? [verdict, ...current.problems.map(describe)] : render(current));
  return flags.check && serious > 0 ? 1 : 0;
}

function describe({ isSerious, text, cure }: Problem): string {
  return `${isSerious ? 'WARNING' : 'note'}: ${text.replace(/\.$/, '')}. ${cure}`;
}

function render({
  database,
  problems,
  agents,
  rules,
  hiddenRules,
  jobs,
  queues,
  periodicJobs,
  locks,
}: Status): string[] {
  const isOneShare = rules.every(({ shareId }) => shareId === rules[0]?.shareId);
  return [
    `database ${database}`,
    ...problems.map(describe),
    ...section(
      ['AGENT', 'PID', 'VERSION', 'LAST SEEN', 'RULES'],
      agents.map((agent) => [
        agent.host,
        agent.pid,
        agent.version,
        `${age(agent.lastSeenMs)} ago${agent.missing ? ' (missing)' : ''}`,
        agent.rules.join(', '),
      ]),
      'No agents are running.',
    ),
    ...section(
      ['RULE', 'FOLDER', 'AGENTS', 'PENDING', 'DELAYED', 'RUNNING', 'FAILED', 'OLDEST WAIT', 'LAST SUCCESS'],
      rules.map((rule) => ruleRow(rule, isOneShare)),
      hiddenRules > 0 ? 'No rule is in use.' : 'No rule has run yet.',
    ),
    ...(hiddenRules > 0 ? [`Add --all for ${plural(hiddenRules, 'rule')} that no config has any more.`] : []),
    ...section(
      ['RUNNING JOB', 'RULE', 'HOST', 'FOR'],
      jobs.filter(({ ageMs }) => ageMs > NOTABLE_JOB_MS).map((job) => [job.path, job.rule, job.host, age(job.ageMs)]),
    ),
    ...section(
      ['QUEUE', 'PENDING', 'DELAYED', 'RUNNING', 'FAILED', 'OLDEST WAIT'],
      queues.map(({ queue, pending, delayed, running, failed, oldestMs }) => [
        queue,
        pending,
        delayed,
        running,
        failed,
        age(oldestMs),
      ]),
    ),
    ...section(
      ['PERIODIC JOB', 'ONCE PER', 'LAST SUCCESS'],
      periodicJobs.map((job) => [job.name, age(job.periodMs), ago(job.lastSuccessMs)]),
    ),
    ...section(
      ['LOCK', 'STATE', 'HOST', 'PID', 'FOR', 'USER', 'COMMAND'],
      locks.map((lock) => [
        lock.path ?? `key ${lock.key}`,
        lock.state + (lock.shared ? ' (shared)' : ''),
        lock.host,
        lock.pid ?? `backend ${lock.backendPid}`,
        age(lock.ageMs),
        lock.user ?? '-',
        lock.command ?? '-',
      ]),
      'No locks are held.',
    ),
  ];
}

function ruleRow(rule: RuleStatus, isOneShare: boolean): Row {
  return [
    rule.name + (rule.pausedMs === null ? '' : ' (paused)'),
    isOneShare ? rule.watch : `${rule.watch} (share ${rule.shareId.slice(0, 8)})`,
    ...[rule.agents, rule.pending, rule.delayed, rule.running, rule.failed],
    age(rule.oldestWaitMs),
    ago(rule.lastSuccessMs),
  ];
}

/** Without `none`, an empty section is left out. */
function section(heading: string[], rows: Row[], none?: string): string[] {
  if (rows.length > 0) return ['', ...table([heading, ...rows])];
  return none === undefined ? [] : ['', none];
}

const ago = (ms: number | null): string => (ms === null ? 'never' : `${age(ms)} ago`);
