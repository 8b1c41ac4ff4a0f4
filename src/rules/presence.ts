import { hostname } from 'node:os';
import type { Database, Queryable } from '../db/database.js';
import { packageVersion } from '../support/package.js';

export const PRESENCE_EVERY_MS = 2000;
/** An agent that has been silent for longer is shown as missing. */
const MISSING_AFTER_MS = 15_000;
/** Until then, the rules of a silent or stopped agent still count: others do not take away files that it has yet to see. */
const FORGOTTEN_AFTER_MS = 3_600_000;

export interface ShareReport {
  /** The mount point, or the watched folder while its share has never been found. */
  root: string;
  state: 'up' | 'down' | 'hung';
  detail?: string | undefined;
}

export interface JobReport {
  ruleId: number;
  /** Share-relative. */
  path: string;
  ageMs: number;
}

export interface AgentReport {
  /** Its config file. The next agent with that file on its host takes its place. */
  config: string;
  /** The latest that it knows. The first release does not say. */
  shareFormat?: number;
  stopped?: true;
  shares: ShareReport[];
  rules: { id: number; name: string; fingerprint: string; settingsFingerprint?: string }[];
  /** The names of the rules in its config whose shares it has yet to find. */
  unplaced?: string[];
  /** Some of the jobs that it is running. The first release does not say, and can neither pause nor cancel. */
  jobs?: JobReport[];
}

export interface AgentRecord extends AgentReport {
  id: string;
  host: string;
  pid: number;
  version: string;
  lastSeenMs: number;
}

export function isLive({ lastSeenMs, stopped }: AgentRecord): boolean {
  return !stopped && lastSeenMs < MISSING_AFTER_MS;
}

export const runsRule = (agent: AgentReport, ruleId: number): boolean => agent.rules.some(({ id }) => id === ruleId);

/** Whether it runs a rule, or will once its share is there. */
export const wantsRule = (agent: AgentReport, { id, name }: { id: number; name: string }): boolean =>
  runsRule(agent, id) || (agent.unplaced ?? []).includes(name);

/** A condition that holds if an agent has lately said that a job has its lock and is at work. */
export const isAtWorkSql = (ruleId: string, path: string): string =>
  `exists (select from pathlock.agents where report->'jobs' @> jsonb_build_array(jsonb_build_object('ruleId', ${ruleId}, 'path', ${path})))`;

export const describeAgent = ({ host, pid }: Pick<AgentRecord, 'host' | 'pid'>): string => `${host} (pid ${pid})`;

export async function announceAgent(database: Database, id: string, report: AgentReport): Promise<void> {
  const text = `
    with forgotten as (delete from pathlock.agents where id <> $1 and seen_at < now() - ${FORGOTTEN_AFTER_MS} * interval '1 ms')
    insert into pathlock.agents (id, host, pid, version, report) values ($1, $2, $3, $4, $5)
    on conflict (id) do update set seen_at = now(), report = excluded.report
    returning set_config('synchronous_commit', 'off', true)`;
  await database.query({ name: 'announce agent', text }, [id, hostname(), process.pid, packageVersion(), report]);
}

export async function withdrawAgents(database: Database, ids: string[]): Promise<void> {
  await database.query('delete from pathlock.agents where id = any($1::uuid[])', [ids]);
}

export async function listAgents(database: Queryable): Promise<AgentRecord[]> {
  const rows = await database.query<Omit<AgentRecord, keyof AgentReport> & { report: AgentReport }>({
    name: 'list agents',
    text: `select id, host, pid, version, 1000 * date_part('epoch', now() - seen_at) as "lastSeenMs", report from pathlock.agents order by host, pid`,
  });
  return rows.map(({ report, ...agent }) => ({ ...agent, ...report }));
}

/** The rules that live agents define in more than one way, each with the hosts of every variant. */
export function findDisagreements(agents: AgentRecord[]): { id: number; name: string; hosts: string[][] }[] {
  const reported = agents.filter(isLive).flatMap((agent) => agent.rules.map((rule) => ({ ...rule, agent })));
  // An earlier release does not report the other settings, so beside it nobody's count.
  const withoutSettings = new Set(reported.flatMap((rule) => (rule.settingsFingerprint ? [] : rule.id)));
  const variants = new Map<number, { id: number; name: string; hosts: Map<string, string[]> }>();
  for (const { id, name, fingerprint, settingsFingerprint, agent } of reported) {
    const rule = variants.get(id) ?? { id, name, hosts: new Map<string, string[]>() };
    const variant = withoutSettings.has(id) ? fingerprint : fingerprint + settingsFingerprint!;
    rule.hosts.set(variant, [...(rule.hosts.get(variant) ?? []), describeAgent(agent)]);
    variants.set(id, rule);
  }
  return [...variants.values()]
    .filter(({ hosts }) => hosts.size > 1)
    .map(({ id, name, hosts }) => ({ id, name, hosts: [...hosts.values()] }));
}

export function describeDisagreement({ name, hosts }: { name: string; hosts: string[][] }): string {
  return `hosts disagree about rule ${name}: ${hosts.map((group) => group.join(', ')).join(' versus ')}`;
}
