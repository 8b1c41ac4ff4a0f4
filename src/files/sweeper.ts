import type { LockManager } from '../locks/lock-manager.js';
import { ignore } from '../support/async.js';
import { now } from '../support/time.js';
import { keyOfAttempt } from './protocol/layout.js';
import { listRecords, sweep } from './protocol/sweep.js';
import type { CommitServices } from './protocol/types.js';

type SweeperServices = CommitServices & { locks: LockManager };

const LINGER_MS = 25;
const REMOTE_LINGER_MS = 1000;
const MAX_LINGER_MS = 10_000;
/** A staged file is looked into once it has not been written to for this many leases. */
const STALE_LEASES = 3;

/** A program that never closes its share need not wait for their timers, and still leaves nothing behind. */
const waitingSweepers = new Set<Sweeper>();
process.on('beforeExit', () => waitingSweepers.forEach((sweeper) => void sweeper.finish()));

/**
 * Removes staging folders once they have been idle for a moment; keeping one while busy saves most of an update's calls.
 * It also clears what dead writers have left there of files that nobody has updated since.
 */
export class Sweeper {
  /** Told of each detached file that has long been left in a folder. Only an agent can tell whether it is wanted. */
  onDetached: ((folder: string, id: string) => Promise<void>) | undefined;
  readonly #share: SweeperServices;
  readonly #staleMs: number;
  readonly #inUse = new Map<string, { since: number; until: number }>();
  readonly #sweeps = new Set<Promise<unknown>>();
  #timer: NodeJS.Timeout | undefined;

  constructor(share: SweeperServices) {
    [this.#share, this.#staleMs] = [share, STALE_LEASES * share.database.leaseMs];
  }

  /** `folder` is share-relative. After a slow update the staging folder stays longer, since the next will be slow too. */
  usedFor(folder: string, tookMs = 0): void {
    const time = now();
    const lingerMs = this.#share.tree.isLocal ? LINGER_MS : REMOTE_LINGER_MS;
    const until = time + Math.min(lingerMs + 4 * tookMs, MAX_LINGER_MS);
    const use = this.#inUse.get(folder) ?? { since: time, until };
    this.#inUse.set(folder, { since: use.since, until: Math.max(use.until, until) });
    this.#timer ??= setInterval(() => this.#sweepDue(now()), lingerMs).unref();
    waitingSweepers.add(this);
  }

  /** Finishes or evicts the records of dead writers in a folder. Resolves to whether there was none, dead or alive. */
  async endRecords(place: string): Promise<boolean> {
    const ids = await listRecords(this.#share.tree, place);
    for (const id of ids) await this.#endIfUnlocked(id, place);
    if (ids.length > 0) this.usedFor(place);
    return ids.length === 0;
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
      const sweeping = this.#sweep(folder)
        .catch(ignore)
        .finally(() => this.#sweeps.delete(sweeping));
      this.#sweeps.add(sweeping);
    }
    if (this.#inUse.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
    waitingSweepers.delete(this);
  }

  /** Ends an attempt only if its lock is free: a writer that is merely slow still holds it. */
  async #endIfUnlocked(id: string, place: string): Promise<void> {
    using folder = await this.#share.tree.folder(place);
    if (!folder) return;
    const target = { key: keyOfAttempt(id), path: place };
    const held = await this.#share.locks.acquire([target], { timeout: 0, outer: [] }).catch(ignore);
    if (held) await this.#share.recovery.end({ id, folder }).finally(() => held.release());
  }

  async #sweep(place: string): Promise<void> {
    const { unfinished, detached } = await sweep(this.#share.tree, place, this.#staleMs);
    for (const id of unfinished) await this.#endIfUnlocked(id, place);
    for (const id of detached) await this.onDetached?.(place, id);
    if (unfinished.length + detached.length > 0) await sweep(this.#share.tree, place, Infinity);
  }
}
