import type { WakeSignal } from '../support/async.js';
import { explain } from '../support/errors.js';
import { isRounded, parseExactly } from '../support/json.js';
import { now } from '../support/time.js';
import type { Claim, Claims, PutBack } from './claims.js';
import { backoffMs, GiveUp, type Handler, Postpone, type RetryPolicy, WorkerGone } from './job.js';
import { Prefetch } from './prefetch.js';

export interface ConsumerLoopOptions {
  handler: Handler;
  /** It is read afresh in each round, and so may be a getter. */
  readonly concurrency: number;
  retry: RetryPolicy;
  stop: AbortSignal;
  /** While it is true, no job is claimed or started. */
  isPaused?: () => boolean;
  /** Called when the queue has nothing ready and nothing is running here. */
  onIdle?: (() => void) | undefined;
  /** Called when a claim has left nothing ready, with the time at which it was sent. */
  onEmpty?: (askedAt: number) => void;
  /** Called with the jobs whose success or failure the database has just recorded. */
  onRecorded?: (ids: number[]) => void;
}

/** How often dead consumers are looked for. It is also the poll behind NOTIFY. */
const RESCUE_EVERY_MS = 500;
const MIN_RESCUE_GAP_MS = 20;
/** Prefetched jobs that have not started after this long go back to the queue. */
const PREFETCH_EXPIRY_MS = 200;
/** Quick handlers follow each other without a turn of the event loop. It gets one at least this often. */
const YIELD_EVERY_MS = 20;

/**
 * A consumer's work for the life of one session. Each round reports what has finished and claims what there is room
 * for, so a busy consumer batches, and an idle one acts at once.
 */
export class ConsumerLoop {
  readonly #claims: Claims;
  readonly #options: ConsumerLoopOptions;
  readonly #wakeSignal: WakeSignal;
  readonly #prefetch: Prefetch;
  readonly #running = new Set<Claim>();
  /** In reverse order, so that `pop` gives the next job to start. */
  #prefetched: Claim[] = [];
  #prefetchedAt = 0;
  #completed: number[] = [];
  #putBack: PutBack[] = [];
  #mayHaveWork = true;
  #mayHaveRecovered = true;
  #rescuedAt = -Infinity;
  #nextRescueAt = 0;
  #yieldedAt = now();

  constructor(claims: Claims, options: ConsumerLoopOptions, wakeSignal: WakeSignal) {
    this.#claims = claims;
    this.#options = options;
    this.#wakeSignal = wakeSignal;
    this.#prefetch = new Prefetch(options.concurrency);
  }

  /** Something was pushed or put back, for now or for later. */
  noteChange(): void {
    this.#mayHaveWork = true;
    this.#nextRescueAt = Math.min(this.#nextRescueAt, Math.max(now() + 2, this.#rescuedAt + MIN_RESCUE_GAP_MS));
  }

  /** Resolves when told to stop and all is reported. Rejects if the session is lost. */
  async run(): Promise<void> {
    const { stop } = this.#options;
    for (;;) {
      const draining = stop.aborted && this.#running.size === 0;
      await this.#round();
      if (draining) return;
      const idle = this.#running.size + this.#prefetched.length === 0 && !this.#mayHaveWork && !this.#mayHaveRecovered;
      if (idle) this.#options.onIdle?.();
      if (this.#room() > 0 && (this.#mayHaveWork || this.#mayHaveRecovered)) continue;
      if (this.#prefetched.length > 0 && this.#running.size < this.#options.concurrency) continue;
      await this.#wakeSignal.wait(
        Math.min(this.#nextRescueAt - now(), this.#prefetched.length > 0 ? PREFETCH_EXPIRY_MS : Infinity),
      );
    }
  }

  /** Waits for the handlers, whose results no longer count. */
  async abandon(): Promise<void> {
    this.#prefetched = [];
    while (this.#running.size > 0) await this.#wakeSignal.wait(RESCUE_EVERY_MS);
  }

  async #round(): Promise<void> {
    const { lost } = this.#claims.claimant.session;
    if (lost) throw lost;
    this.#yieldedAt = now();
    if (!this.#takesJobs() || now() - this.#prefetchedAt > PREFETCH_EXPIRY_MS) this.#returnPrefetched();
    const uncharged = [...this.#running].filter(({ charged }) => !charged);
    for (const claim of uncharged) claim.charged = true;
    const [completed, putBack] = [this.#completed.splice(0), this.#putBack.splice(0)];
    const reported = Promise.all([
      this.#claims.complete(completed),
      this.#claims.putBack(putBack),
      this.#claims.markStarted(uncharged.map(({ id }) => id)),
    ]);
    this.#startPrefetched();
    await Promise.all([reported, this.#wantsLookAhead() ? this.#lookAhead() : this.#fill(reported)]);
    this.#options.onRecorded?.([...completed, ...putBack.map(({ id }) => id)]);
  }

  /** Finished jobs are recorded before new ones start, because a new job may crash this process. */
  async #fill(reported: Promise<unknown>): Promise<void> {
    if (now() >= this.#nextRescueAt) await this.#rescueJobs();
    if (this.#mayHaveRecovered && this.#room() > 0) {
      const room = this.#room();
      const { claimant } = this.#claims;
      const maySuspect = !claimant.hasSuspect;
      claimant.hasSuspect = true;
      const claims = await this.#claims.claimRecovered(room, maySuspect ? 1 : 0);
      if (maySuspect) claimant.hasSuspect = claims.some(({ suspect }) => suspect);
      this.#mayHaveRecovered = claims.length === room;
      await reported;
      for (const claim of claims) this.#start(claim);
    }
    const room = this.#room();
    if (!this.#mayHaveWork || room === 0) return;
    this.#mayHaveWork = false;
    const askedAt = now();
    const { claims, exhausted } = await this.#claims.claim(room, room + this.#prefetch.size);
    this.#mayHaveWork ||= !exhausted;
    await reported;
    this.#prefetched = claims.reverse();
    this.#yieldedAt = this.#prefetchedAt = now();
    this.#startPrefetched();
    if (exhausted && this.#prefetched.length === 0) this.#options.onEmpty?.(askedAt);
  }

  #wantsLookAhead(): boolean {
    const isInOrder = !this.#mayHaveRecovered && now() < this.#nextRescueAt && this.#takesJobs();
    return (
      isInOrder && this.#mayHaveWork && this.#prefetch.isAtFullPace && this.#prefetched.length <= this.#prefetch.size
    );
  }

  /** At full pace the server claims the next batch and completes the last while this one runs. */
  async #lookAhead(): Promise<void> {
    this.#mayHaveWork = false;
    const { claims, exhausted } = await this.#claims.claim(0, this.#prefetch.size);
    this.#mayHaveWork ||= !exhausted;
    this.#prefetched = [...claims.reverse(), ...this.#prefetched];
    this.#prefetchedAt = now();
  }

  async #rescueJobs(): Promise<void> {
    this.#rescuedAt = now();
    this.#nextRescueAt = now() + RESCUE_EVERY_MS;
    const nextDueMs = await this.#claims.rescueJobs(this.#options.retry.attempts);
    this.#nextRescueAt = Math.min(this.#nextRescueAt, Math.max(now() + nextDueMs, this.#rescuedAt + MIN_RESCUE_GAP_MS));
    this.#mayHaveWork = this.#mayHaveRecovered = true;
  }

  #takesJobs(): boolean {
    return !this.#options.stop.aborted && !this.#options.isPaused?.();
  }

  #room(): number {
    return !this.#takesJobs() || this.#prefetched.length > 0
      ? 0
      : Math.max(this.#options.concurrency - this.#running.size, 0);
  }

  #startPrefetched(): void {
    const { concurrency } = this.#options;
    while (
      this.#running.size < concurrency &&
      this.#prefetched.length > 0 &&
      this.#takesJobs() &&
      !this.#claims.claimant.signal.aborted
    ) {
      this.#start(this.#prefetched.pop()!);
    }
  }

  #returnPrefetched(): void {
    if (this.#prefetched.length === 0) return;
    this.#prefetch.reset();
    this.#mayHaveWork = true;
    for (const { id, attempt } of this.#prefetched.splice(0))
      this.#putBack.push({ id, attemptsUsed: attempt - 1, delayMs: 0, reason: null });
  }

  #start(claim: Claim): void {
    this.#running.add(claim);
    void this.#handle(claim);
  }

  async #handle(claim: Claim): Promise<void> {
    const { id, attempt, json } = claim;
    const started = now();
    try {
      await this.#options.handler({
        id,
        attempt,
        message: parseExactly(json, isRounded),
        json,
        signal: this.#claims.claimant.signal,
      });
      this.#completed.push(id);
    } catch (error) {
      // A handler that throws at once must not start the next from inside itself.
      await Promise.resolve();
      this.#putBack.push(this.#afterFailure(claim, error));
    }
    const ended = now();
    this.#prefetch.record(ended - started);
    this.#running.delete(claim);
    this.#mayHaveWork ||= claim.hasKey;
    if (claim.suspect) {
      this.#claims.claimant.hasSuspect = false;
      this.#mayHaveRecovered = true;
    }
    if (ended - this.#yieldedAt < YIELD_EVERY_MS) this.#startPrefetched();
    this.#wakeSignal.wake();
  }

  #afterFailure({ id, attempt }: Claim, error: unknown): PutBack {
    const { retry } = this.#options;
    if (error instanceof Postpone)
      return { id, attemptsUsed: attempt - 1, delayMs: error.delayMs, reason: error.message };
    const delayMs = error instanceof WorkerGone ? 0 : backoffMs(retry, attempt);
    return {
      id,
      attemptsUsed: attempt,
      delayMs: attempt < retry.attempts && !(error instanceof GiveUp) ? delayMs : null,
      reason: explain(error),
    };
  }
}
