import { Gauge, Registry } from 'prom-client';
import type { Database } from '../db/database.js';
import { describeOverdue } from '../inspect/problems.js';
import { readQueues } from '../inspect/status.js';
import { listPeriodicJobs } from '../locks/period.js';
import { ruleBacklogs } from '../rules/backlog.js';
import { knownRules } from '../rules/registry.js';

type Sample = [labels: Record<string, string>, value: number | null];

const STATES = ['pending', 'delayed', 'running', 'failed'] as const;

const seconds = (ms: number | null): number | null => (ms === null ? null : ms / 1000);

/** The figures that come from the database, and so are the same on every agent: for some rules, and for all queues and periodic jobs. */
export async function readFleetMetrics(database: Database, ruleIds: number[]): Promise<string> {
  const [known, backlogs, queues, jobs] = await Promise.all([
    knownRules(database),
    ruleBacklogs(database, ruleIds),
    readQueues(database),
    listPeriodicJobs(database),
  ]);
  const byId = new Map(known.map((rule) => [rule.id, rule]));
  const rules = ruleIds.flatMap((id, index) => (byId.has(id) ? { ...byId.get(id)!, ...backlogs[index]! } : []));
  const registry = new Registry();
  const gauge = (name: string, help: string, labelNames: string[], samples: Sample[]): void => {
    const metric = new Gauge({ name: `pathlock_${name}`, help, labelNames, registers: [registry] });
    for (const [labels, value] of samples) if (value !== null) metric.set(labels, value);
  };
  const ofRules = (name: string, help: string, value: (rule: (typeof rules)[number]) => number | null): void =>
    gauge(
      name,
      help,
      ['rule'],
      rules.map((rule) => [{ rule: rule.name }, value(rule)]),
    );
  const ofJobs = (name: string, help: string, value: (job: (typeof jobs)[number]) => number | null): void =>
    gauge(
      name,
      help,
      ['lock'],
      jobs.map((job) => [{ lock: job.name }, value(job)]),
    );

  gauge(
    'backlog',
    'Jobs over all hosts: pending, delayed, running or failed.',
    ['rule', 'state'],
    rules.flatMap((rule) => STATES.map((state): Sample => [{ rule: rule.name, state }, rule[state]])),
  );
  ofRules('backlog_oldest_seconds', 'Age of the oldest pending job.', (rule) => seconds(rule.oldestWaitMs) ?? 0);
  ofRules('rule_success_age_seconds', 'Time since a job last succeeded.', (rule) => seconds(rule.lastSuccessMs));
  ofRules('rule_paused', '1 while the rule is paused.', (rule) => Number(rule.pausedMs !== null));
  ofRules('rule_overdue', '1 while a file that the rule expects is overdue.', (rule) =>
    Number(describeOverdue(rule) !== undefined),
  );

  gauge(
    'queue_messages',
    'Messages that are pending, delayed, running or failed.',
    ['queue', 'state'],
    queues.flatMap((stats) => STATES.map((state): Sample => [{ queue: stats.queue, state }, stats[state]])),
  );
  gauge(
    'queue_oldest_seconds',
    'Age of the oldest pending message.',
    ['queue'],
    queues.map(({ queue, oldestMs }) => [{ queue }, seconds(oldestMs) ?? 0]),
  );

  ofJobs('periodic_period_seconds', 'The period of a job under --once-per.', (job) => seconds(job.periodMs));
  ofJobs('periodic_success_age_seconds', 'Time since its last successful run began.', (job) =>
    seconds(job.lastSuccessMs),
  );
  ofJobs('periodic_failed', '1 if its last run has failed.', (job) => Number(job.lastRunFailed));
  return registry.metrics();
}
