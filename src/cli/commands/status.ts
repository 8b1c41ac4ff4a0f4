import { readStatus, type Status } from '../../inspect/status.js';
import { formatDuration } from '../../support/time.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { say, sayJson, table } from '../output.js';

export async function status(flags: DatabaseFlags & { json?: boolean }): Promise<void> {
  const current = await withDatabase(flags, readStatus);
  return flags.json ? sayJson(current) : say(...render(current));
}

function render({ database, agents, shares, rules, locks, warnings }: Status): string[] {
  const age = (ms: number | null): string => (ms === null ? '-' : formatDuration(Math.max(ms, 0)));
  const section = (none: string, heading: string[], rows: (string | number)[][]): string[] => [
    '',
    ...(rows.length === 0 ? [none] : table([heading, ...rows])),
  ];
  const isOneShare = rules.every(({ shareId }) => shareId === rules[0]?.shareId);
  const troubles = shares
    .filter(({ state }) => state !== 'up')
    .map(({ root, state, host, detail }) => `${root} is ${state} on ${host}: ${detail}`);
  return [
    `database ${database}`,
    ...[...troubles, ...warnings].map((warning) => `WARNING: ${warning}`),
    ...section(
      'No agents are running.',
      ['AGENT', 'PID', 'VERSION', 'LAST SEEN', 'RULES'],
      agents.map((agent) => [
        agent.host,
        agent.pid,
        agent.version,
        `${age(agent.lastSeenMs)} ago${agent.missing ? ' (missing)' : ''}`,
        agent.rules.join(', '),
      ]),
    ),
    ...section(
      'No rule has run yet.',
      ['RULE', 'FOLDER', 'AGENTS', 'PENDING', 'DELAYED', 'RUNNING', 'FAILED', 'OLDEST WAIT'],
      rules.map((rule) => [
        rule.name,
        isOneShare ? rule.watch : `${rule.watch} (share ${rule.shareId.slice(0, 8)})`,
        rule.agents,
        rule.pending,
        rule.delayed,
        rule.running,
        rule.failed,
        age(rule.oldestWaitMs),
      ]),
    ),
    ...section(
      'No locks are held.',
      ['LOCK', 'STATE', 'HOST', 'PID', 'FOR'],
      locks.map((lock) => [
        lock.path ?? `key ${lock.key}`,
        lock.state + (lock.shared ? ' (shared)' : ''),
        lock.host,
        lock.pid ?? `backend ${lock.backendPid}`,
        age(lock.ageMs),
      ]),
    ),
  ];
}
