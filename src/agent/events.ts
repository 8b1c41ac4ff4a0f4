import type { RuleEvent } from '../rules/context.js';
import { WAITING } from '../rules/jobs.js';
import { formatDuration } from '../support/time.js';
import type { Log } from './log.js';
import type { Metrics } from './metrics.js';

const MAX_REMEMBERED = 10_000;

/** Logs and counts what rules do. */
export class Events {
  readonly totals = { succeeded: 0, failed: 0 };
  readonly #log: Log;
  readonly #metrics: Metrics | undefined;
  readonly #waiting = new Set<string>();

  constructor(log: Log, metrics: Metrics | undefined) {
    this.#log = log;
    this.#metrics = metrics;
  }

  report(rule: string, event: RuleEvent): void {
    const { path } = event;
    switch (event.kind) {
      case 'succeeded':
        this.totals.succeeded++;
        this.#waiting.delete(path);
        this.#metrics?.jobEnded(rule, event.kind);
        return void this.#log.info({ message: `done in ${formatDuration(event.durationMs)}`, rule, path });
      case 'failed':
      case 'retrying': {
        const [cause, ...printed] = event.error.split('\n');
        const detail = printed.join('\n') || undefined;
        const isLast = event.kind === 'failed';
        if (isLast) this.totals.failed++;
        this.#metrics?.jobEnded(rule, event.kind);
        const message = `attempt ${event.attempt} failed${isLast ? ', the last' : ''}: ${cause}`;
        return void this.#log.log({ level: isLast ? 'error' : 'warn', message, rule, path, detail });
      }
      case 'alert failed':
        return void this.#log.error({
          message: `attempt ${event.attempt} at its alert failed`,
          rule,
          path,
          detail: event.error,
        });
      case 'blocking':
        return void this.#log.error({
          message: 'the files behind it wait until it is mended, retried or deleted',
          rule,
          path,
        });
      case 'overdue':
        return void this.#log.error({ message: event.message, rule, path });
      case 'printed':
        return void this.#log.info({ message: 'the command printed', rule, path, detail: event.text });
      case 'moved':
        return void this.#log.debug({ message: `moved to ${event.to}`, rule, path });
      case 'kept both':
        return void this.#log.warn({ message: `its output's name is taken, so it is at ${event.to}`, rule, path });
      case 'postponed': {
        const isNews =
          event.reason.startsWith(WAITING) && !this.#waiting.has(path) && this.#waiting.size < MAX_REMEMBERED;
        if (isNews) this.#waiting.add(path);
        return void this.#log.log({
          level: isNews ? 'warn' : 'debug',
          message: `put off: ${event.reason}`,
          rule,
          path,
        });
      }
    }
  }
}
