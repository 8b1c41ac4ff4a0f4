import { once } from 'node:events';
import http from 'node:http';
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { Database } from '../db/database.js';
import type { LockObserver } from '../locks/types.js';
import type { KnownRule } from '../rules/registry.js';
import { unlessAborted } from '../support/async.js';
import { messageOf, PathlockError } from '../support/errors.js';
import { readFleetMetrics } from './fleet-metrics.js';

export interface MetricsSource {
  services: { database: Database };
  runningRules: { known: KnownRule }[];
  hasDatabase: boolean;
  /** The oldest first. */
  runningJobs(): { ageMs: number }[];
  /** What is wrong at the moment. */
  troubles(): string[];
}

/** Prometheus gives up on a scrape after ten seconds, and the agent's own figures must not go with it. */
const FLEET_TIMEOUT_MS = 5000;
const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600, 3600];

/** Prometheus metrics and the probes. No label holds the path of a handled file. */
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
  readonly #healthy = this.#gauge('healthy', '1 when the database and every share answer.');
  readonly #longestJob = this.#gauge('longest_job_seconds', 'Time for which its oldest job has been running.');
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

  /** A counter that starts at zero shows its first increase. */
  ruleStarted(rule: string): void {
    for (const outcome of ['succeeded', 'retrying', 'failed']) this.#jobs.inc({ rule, outcome }, 0);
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
    // A restart mends neither a database nor a share, so an agent that can answer at all is alive.
    if (route === '/livez') return { status: 200, body: 'ok\n' };
    if (route === '/readyz' || route === '/healthz')
      return troubles.length === 0 ? { status: 200, body: 'ok\n' } : { status: 503, body: `${troubles.join('\n')}\n` };
    if (route !== '/metrics') return { status: 404, body: 'Try /metrics, /livez or /readyz.\n' };
    this.#healthy.set(troubles.length === 0 ? 1 : 0);
    this.#longestJob.set((source.runningJobs()[0]?.ageMs ?? 0) / 1000);
    const ruleIds = source.runningRules.map(({ known }) => known.id);
    const reading = source.hasDatabase ? readFleetMetrics(source.services.database, ruleIds) : Promise.resolve('');
    // Without the database a backlog is unknown, which is not the same as zero.
    const fleet = await unlessAborted(reading, AbortSignal.timeout(FLEET_TIMEOUT_MS)).catch(() => '');
    return { status: 200, body: (await this.#registry.metrics()) + fleet };
  }

  #histogram(name: string, help: string, labelNames: string[] = []): Histogram {
    return new Histogram({ name: `pathlock_${name}`, help, labelNames, buckets: SECONDS, registers: [this.#registry] });
  }

  #gauge(name: string, help: string): Gauge {
    return new Gauge({ name: `pathlock_${name}`, help, registers: [this.#registry] });
  }

  #counter(name: string, help: string, labelNames: string[] = []): Counter {
    return new Counter({ name: `pathlock_${name}`, help, labelNames, registers: [this.#registry] });
  }
}
