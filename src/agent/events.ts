import type { ActivityCounter } from '../rules/activity.js';
import type { RuleEvent } from '../rules/context.js';
import { WAITING } from '../rules/jobs.js';
import type { KnownRule } from '../rules/registry.js';
import { formatDuration } from '../support/format-duration.js';
import type { Level, Log, LogFields } from './log.js';
import type { Metrics } from './metrics.js';

const MAX_REMEMBERED = 10_000;

type Line = [level: Level, event: `${string}.${string}`, message: string, fields?: LogFields];

/** Logs and counts what rules do. */
export class Events {
  readonly totals = { succeeded: 0, failed: 0 };
  readonly #log: Log;
  readonly #activity: ActivityCounter;
  readonly #metrics: Metrics | undefined;
  /** The files whose long wait has been warned of. */
  readonly #waiting = new Set<string>();

  constructor(log: Log, activity: ActivityCounter, metrics: Metrics | undefined) {
    this.#log = log;
    this.#activity = activity;
    this.#metrics = metrics;
  }

  report({ id, name }: KnownRule, event: RuleEvent): void {
    const { kind, path, jobId } = event;
    if (kind === 'succeeded' || kind === 'failed' || kind === 'retrying') this.#metrics?.jobEnded(name, kind);
    if (kind === 'succeeded' || kind === 'failed') {
      this.totals[kind]++;
      this.#activity.count(id, kind);
      this.#waiting.delete(path);
    }
    const [level, eventName, message, fields] = this.#lineFor(event);
    this.#log.write(level, eventName, message, { rule: name, path, jobId, ...fields });
  }

  #lineFor(event: RuleEvent): Line {
    switch (event.kind) {
      case 'started': {
        const { attempt } = event;
        return ['info', 'job.started', attempt === 1 ? 'started' : `started attempt ${attempt}`, { attempt }];
      }
      case 'succeeded': {
        const { did, to, durationMs } = event;
        const message = `done in ${formatDuration(durationMs)}: ${did}${to === undefined ? '' : ` ${to}`}`;
        return ['info', 'job.succeeded', message, { to, durationMs: Math.round(durationMs) }];
      }
      case 'failed':
      case 'retrying': {
        const [cause, ...printed] = event.error.split('\n');
        const fields = { attempt: event.attempt, detail: printed.join('\n') || undefined };
        return event.kind === 'failed'
          ? ['error', 'job.failed', `attempt ${event.attempt} failed, the last: ${cause}`, fields]
          : ['warn', 'job.retrying', `attempt ${event.attempt} failed: ${cause}`, fields];
      }
      case 'cut short':
        return ['warn', 'job.cut_short', `cut short: ${event.reason}`];
      case 'printed':
        return ['info', 'job.printed', 'the command printed', { detail: event.text }];
      case 'postponed': {
        const { reason, path } = event;
        const isNews = reason.startsWith(WAITING) && !this.#waiting.has(path) && this.#waiting.size < MAX_REMEMBERED;
        if (isNews) this.#waiting.add(path);
        return [isNews ? 'warn' : 'debug', 'job.postponed', `put off: ${reason}`];
      }
      case 'moved':
        return ['info', 'file.moved', `moved to ${event.to}`, { to: event.to }];
      case 'deleted':
        return ['info', 'file.deleted', 'deleted'];
      case 'kept both':
        return ['warn', 'output.renamed', `its output's name is taken, so it is at ${event.to}`, { to: event.to }];
      case 'blocking':
        return ['error', 'rule.blocked', 'the files behind it wait until it is mended, retried, dismissed or deleted'];
      case 'overdue':
        return ['error', 'rule.overdue', event.message];
      case 'alert failed':
        return ['error', 'alert.failed', `attempt ${event.attempt} at its alert failed`, { detail: event.error }];
    }
  }
}
