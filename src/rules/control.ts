import type { Database } from '../db/database.js';
import { Postpone } from '../queue/job.js';
import { withoutCtime } from '../share/file-stat.js';
import { now } from '../support/time.js';
import { type Cancellation, type JobIdentity, removeCancellation } from './cancellations.js';
import { Cancelled } from './jobs.js';

/** What operators have asked of a rule. */
export interface Orders {
  isPaused: boolean;
  cancellations: Cancellation[] | null;
}

export interface RunningJob extends JobIdentity {
  startedAt: number;
  cancel: AbortController;
  /** The last one at its path that it has heard of, whether or not that was meant for it. */
  cancellation?: Cancellation;
}

/** Applies `pathlock rule pause` and `pathlock cancel` to one rule's jobs on this host. */
export class RuleControl {
  readonly running = new Set<RunningJob>();
  isPaused: boolean;

  constructor(isPaused: boolean) {
    this.isPaused = isPaused;
  }

  obey({ isPaused, cancellations }: Orders): void {
    this.isPaused = isPaused;
    for (const job of this.running) cancelIfNamed(job, cancellations);
  }

  postponeIfPaused(): void {
    if (this.isPaused) throw new Postpone('its rule was paused', 0);
  }

  /**
   * Runs a job with a signal that aborts if it is cancelled. `orders` must have been read for this job: then none starts
   * once a pause has been committed, even on a host that has yet to hear of it.
   */
  async run<T>(
    database: Database,
    identity: JobIdentity,
    orders: Orders,
    work: (cancelled: AbortSignal) => Promise<T>,
    isFinal: (result: T) => boolean = () => true,
  ): Promise<T> {
    this.isPaused = orders.isPaused;
    this.postponeIfPaused();
    const job: RunningJob = { ...identity, startedAt: now(), cancel: new AbortController() };
    cancelIfNamed(job, orders.cancellations);
    this.running.add(job);
    try {
      const result = await work(job.cancel.signal);
      // Unless the file's outcome is final, another job follows, which has to find the cancellation too.
      if (job.cancellation && isFinal(result)) await removeCancellation(database, job.cancellation);
      return result;
    } finally {
      this.running.delete(job);
    }
  }
}

function cancelIfNamed(job: RunningJob, cancellations: Cancellation[] | null): void {
  const found = cancellations?.find(({ path }) => path === job.path);
  if (!found) return;
  job.cancellation = found;
  const isSameVersion = withoutCtime(found.version ?? '') === withoutCtime(job.version ?? 'gone');
  if (isSameVersion || (found.owner !== null && found.owner === job.owner))
    job.cancel.abort(new Cancelled(found.reason));
}
