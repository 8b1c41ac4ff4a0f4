import type { Database } from '../db/database.js';
import { type Deferred, deferred, ignore, onAbort, unlessAborted } from '../support/async.js';
import { messageOf, PathlockError } from '../support/errors.js';
import { MAX_TIMER_MS, now } from '../support/time.js';
import type { Claimants } from './claimant.js';
import { consume } from './consumer.js';
import { type Job, Postpone, type RetryPolicy, USUAL_KEEP_DONE_MS } from './job.js';

/** A job that its taker has to end. */
export interface TakenJob {
  job: Job;
  /** With a failure, as if a handler had thrown it. Resolves once the database has the outcome. */
  end(failure?: Error): Promise<void>;
}

interface Taker extends Deferred<TakenJob | undefined> {
  /** A claim that is sent from this time on, and finds nothing, ends the wait. */
  giveUpAt: number;
}

/** Hands a queue's jobs to callers that ask for one at a time. However many wait, they share one consumer. */
export class Dispenser {
  readonly #wake: () => void;
  readonly #stop = new AbortController();
  readonly #consuming: Promise<void>;
  /** In order of arrival. */
  readonly #takers = new Set<Taker>();
  /** The jobs that have been taken, until their outcomes are recorded. */
  readonly #unrecorded = new Map<number, Deferred<void>>();
  #running = 0;

  constructor(database: Database, claimants: Claimants, queue: string, retry: RetryPolicy) {
    this.#wake = () => claimants.wake(queue);
    const demand = (): number => this.#takers.size + this.#running;
    const failTakers = (error: unknown): void => this.#takers.forEach((taker) => this.#remove(taker).reject(error));
    this.#consuming = consume(database, claimants, queue, {
      get concurrency() {
        return demand();
      },
      retry,
      stop: this.#stop.signal,
      keepDoneMs: USUAL_KEEP_DONE_MS,
      outlasts: ['UNSAFE_DATABASE', 'BAD_CONFIG', 'WRONG_DATABASE'],
      handler: (job) => this.#handOver(job),
      onError: failTakers,
      onEmpty: (askedAt) =>
        this.#takers.forEach((taker) => taker.giveUpAt <= askedAt && this.#remove(taker).resolve(undefined)),
      onRecorded: (ids) => ids.forEach((id) => this.#unrecorded.get(id)?.resolve()),
    }).catch(failTakers);
  }

  get isIdle(): boolean {
    return this.#takers.size + this.#running === 0;
  }

  /** Resolves to nothing if no job is ready within `timeoutMs`. */
  async take(timeoutMs: number, signal: AbortSignal): Promise<TakenJob | undefined> {
    signal.throwIfAborted();
    const taker: Taker = { ...deferred(), giveUpAt: now() + timeoutMs };
    const askAgain = (): void => ((taker.giveUpAt = now()), this.#wake());
    const timer = timeoutMs > 0 && timeoutMs <= MAX_TIMER_MS ? setTimeout(askAgain, timeoutMs) : undefined;
    const stopListening = onAbort(signal, () => this.#remove(taker).reject(signal.reason));
    this.#takers.add(taker);
    this.#wake();
    try {
      return await taker.promise;
    } finally {
      clearTimeout(timer);
      stopListening();
    }
  }

  /** Resolves once the jobs that have been taken are ended. */
  close(): Promise<void> {
    this.#stop.abort();
    return this.#consuming;
  }

  /** A taker leaves the line as it is answered, or the next job could go to it too. */
  #remove(taker: Taker): Taker {
    this.#takers.delete(taker);
    return taker;
  }

  async #handOver(job: Job): Promise<void> {
    const [taker] = this.#takers;
    if (!taker) throw new Postpone('its taker had left', 0);
    const [outcome, recorded] = [deferred(), deferred()];
    const end = (failure?: Error): Promise<void> => {
      if (job.signal.aborted) return Promise.reject(job.signal.reason);
      this.#unrecorded.set(job.id, recorded);
      if (failure) outcome.reject(failure);
      else outcome.resolve();
      return unlessAborted(recorded.promise, job.signal)
        .catch(notRecorded)
        .finally(() => this.#unrecorded.get(job.id) === recorded && this.#unrecorded.delete(job.id));
    };
    outcome.promise.catch(ignore);
    this.#running++;
    this.#remove(taker).resolve({ job, end });
    await unlessAborted(outcome.promise, job.signal).finally(() => this.#running--);
  }
}

function notRecorded(cause: unknown): never {
  const message = `cannot tell whether the job's outcome was recorded: ${messageOf(cause)}`;
  throw new PathlockError('OUTCOME_UNKNOWN', message, { hint: 'It may be delivered again.', cause });
}
