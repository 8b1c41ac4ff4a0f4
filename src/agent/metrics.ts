import { once } from 'node:events';
import http from 'node:http';
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { LockObserver } from '../locks/types.js';
import type { RuleBacklog } from '../rules/backlog.js';
import { messageOf, PathlockError } from '../support/errors.js';

export interface MetricsSource {
  backlogs(): Promise<(RuleBacklog & { rule: string })[]>;
  /** What is wrong at the moment. */
  troubles(): string[];
}

const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600, 3600];

/** Prometheus metrics and a health check. No label holds a path. */
export class Metrics implements LockObserver {
  readonly #registry = new Registry();
  readonly #lockWait = this.#histogram('lock_wait_seconds', 'Time taken to get a lock.');
  readonly #lockHold = this.#histogram('lock_hold_seconds', 'Time for which a lock was held.');
  readonly #scan = this.#histogram('scan_seconds', 'Time taken by a full scan.', ['rule']);
  readonly #lost = this.#counter('locks_lost_total', 'Locks that were lost while held.');
  readonly #fenced = this.#counter('commits_fenced_total', 'Commits of this agent that the fence refused.');
  readonly #jobs = this.#counter('jobs_total', 'Attempts that ended: succeeded, retrying or failed.', [
    'rule',
    'outcome',
  ]);
  readonly #backlog = this.#gauge('backlog', 'Jobs over all hosts: pending, delayed, running or failed.', [
    'rule',
    'state',
  ]);
  readonly #oldest = this.#gauge('backlog_oldest_seconds', 'Age of the oldest pending job.', ['rule']);
  readonly #healthy = this.#gauge('healthy', '1 when the database and every share answer.');
  #server: http.Server | undefined;

  acquired(waitedMs: number): void {
    this.#lockWait.observe(waitedMs / 1000);
  }

  released(heldMs: number): void {
    this.#lockHold.observe(heldMs / 1000);
  }

  lost(): void {
    this.#lost.inc();
  }

  fenced(): void {
    this.#fenced.inc();
  }

  scanned(rule: string, durationMs: number): void {
    this.#scan.observe({ rule }, durationMs / 1000);
  }

  jobEnded(rule: string, outcome: string): void {
    this.#jobs.inc({ rule, outcome });
  }

  async serve({ host, port }: { host: string; port: number }, source: MetricsSource): Promise<void> {
    collectDefaultMetrics({ register: this.#registry });
    const server = (this.#server = http.createServer((request, response) => {
      void this.#answer(request.url?.split('?')[0], source).then(({ status, body }) => {
        response.writeHead(status, { 'content-type': this.#registry.contentType }).end(body);
      });
    }));
    await once(server.listen(port, host), 'listening').catch((cause: unknown) => {
      throw new PathlockError('BAD_CONFIG', `cannot serve metrics: ${messageOf(cause)}`, {
        hint: 'Choose another metrics.port or metrics.host.',
        cause,
      });
    });
  }

  close(): void {
    this.#server?.close().closeAllConnections();
  }

  async #answer(route: string | undefined, source: MetricsSource): Promise<{ status: number; body: string }> {
    const troubles = source.troubles();
    if (route === '/healthz')
      return troubles.length === 0 ? { status: 200, body: 'ok\n' } : { status: 503, body: `${troubles.join('\n')}\n` };
    if (route !== '/metrics') return { status: 404, body: 'Try /metrics or /healthz.\n' };
    // Without the database the backlog is unknown, which is not the same as zero.
    const backlogs = await source.backlogs().catch(() => []);
    this.#healthy.set(troubles.length === 0 ? 1 : 0);
    this.#backlog.reset();
    this.#oldest.reset();
    for (const { rule, oldestWaitMs, ...states } of backlogs) {
      this.#oldest.set({ rule }, (oldestWaitMs ?? 0) / 1000);
      for (const [state, count] of Object.entries(states)) this.#backlog.set({ rule, state }, count);
    }
    return { status: 200, body: await this.#registry.metrics() };
  }

  #histogram(name: string, help: string, labelNames: string[] = []): Histogram {
    return new Histogram({ name: `pathlock_${name}`, help, labelNames, buckets: SECONDS, registers: [this.#registry] });
  }

  #counter(name: string, help: string, labelNames: string[] = []): Counter {
    return new Counter({ name: `pathlock_${name}`, help, labelNames, registers: [this.#registry] });
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name: `pathlock_${name}`, help, labelNames, registers: [this.#registry] });
  }
}
