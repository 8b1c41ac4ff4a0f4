import type { LockManager } from '../locks/lock-manager.js';
import { ignore } from '../support/async.js';
import { now } from '../support/time.js';
import type { IoThreadPool } from './io-thread-pool.js';
import type { Evictions } from './evictions.js';
import { keyOfAttempt, stagingFolder } from './io/names.js';

const LINGER_MS = 25;
const MAX_LINGER_MS = 500;
/** A staged file is looked into once it has not been written to for this many leases. */
const STALE_LEASES = 3;

/**
 * Removes staging folders once they have been idle for a moment; keeping one while busy saves most of an update's calls.
 * It also clears what dead writers have left there of files that nobody has updated since.
 */
export class Sweeper {
  readonly #io: IoThreadPool;
  readonly #locks: LockManager;
  readonly #evictions: Evictions;
  readonly #staleMs: number;
  readonly #inUse = new Map<string, { since: number; until: number }>();
  readonly #sweeps = new Set<Promise<unknown>>();
  #timer: NodeJS.Timeout | undefined;

  constructor(io: IoThreadPool, locks: LockManager, evictions: Evictions, leaseMs: number) {
    this.#io = io;
    this.#locks = locks;
    this.#evictions = evictions;
    this.#staleMs = STALE_LEASES * leaseMs;
  }

  /** Where an update takes long, on a network or behind others, the next is as long in coming. */
  usedFor(target: string, tookMs = 0): void {
    const folder = stagingFolder(target);
    const time = now();
    const until = time + Math.min(LINGER_MS + 2 * tookMs, MAX_LINGER_MS);
    const use = this.#inUse.get(folder) ?? { since: time, until };
    this.#inUse.set(folder, { since: use.since, until: Math.max(use.until, until) });
    this.#timer ??= setInterval(() => this.#sweepDue(now()), LINGER_MS);
  }

  async finish(): Promise<void> {
    this.#sweepDue(Infinity);
    await Promise.all(this.#sweeps);
  }

  #sweepDue(time: number): void {
    for (const [folder, { since, until }] of this.#inUse) {
      if (time < until && time - since < this.#staleMs) continue;
      this.#inUse.delete(folder);
      // Whatever cannot be done now, the next writer in that folder does.
      const sweep = this.#sweep(folder)
        .catch(ignore)
        .finally(() => this.#sweeps.delete(sweep));
      this.#sweeps.add(sweep);
    }
    if (this.#inUse.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  async #sweep(staging: string): Promise<void> {
    const stale = await this.#io.call('sweep', { staging, staleMs: this.#staleMs });
    for (const id of stale) {
      // A slow writer still holds its lock.
      const held = await this.#locks
        .acquire([{ key: keyOfAttempt(id), path: staging }], { timeout: 0, outer: [] })
        .catch(ignore);
      // Only the target's folder matters to an eviction, and the staging folder is in it.
      if (held) await this.#evictions.settle({ id, target: staging }).finally(() => held.release());
    }
    if (stale.length > 0) await this.#io.call('sweep', { staging, staleMs: Infinity });
  }
}
