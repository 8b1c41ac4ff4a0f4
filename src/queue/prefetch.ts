/** Fetch ahead what would take about this long to work through. */
const WINDOW_MS = 15;
const MAX_PREFETCHED = 1000;
/** Jobs that must have been timed before any is fetched ahead. */
const WARM_UP_JOBS = 32;

/** Decides how many jobs to claim beyond those that can start. For slow jobs that is none, so that other consumers can take them. */
export class Prefetch {
  readonly #concurrency: number;
  #timed = 0;
  #averageMs = 0;

  constructor(concurrency: number) {
    this.#concurrency = concurrency;
  }

  get size(): number {
    const quickEnough = this.#averageMs < WINDOW_MS / 3;
    const byPace = Math.floor((WINDOW_MS * this.#concurrency) / this.#averageMs);
    return quickEnough && this.#timed > WARM_UP_JOBS ? Math.min(byPace, this.#timed - WARM_UP_JOBS, MAX_PREFETCHED) : 0;
  }

  get isAtFullPace(): boolean {
    return this.size === MAX_PREFETCHED;
  }

  record(durationMs: number): void {
    this.#averageMs += (durationMs - this.#averageMs) / Math.min(++this.#timed, 200);
  }

  /** The pace has dropped, so what was learned no longer holds. */
  reset(): void {
    this.#timed = 0;
  }
}
