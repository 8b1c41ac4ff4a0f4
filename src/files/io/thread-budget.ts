import os from 'node:os';
import { now } from '../../support/time.js';

// A fast disk is best served by one thread, whose calls share their listings and syncs. A file server can work on many
// requests at once, so there more threads help, for as long as they mostly wait.

/** These keep a large file from holding up the rest. */
const THREADS_FOR_ANY_DISK = 4;
const WAIT_ON_ANY_DISK_MS = 500;
const THREADS_FOR_A_SERVER = 16;
const WAIT_ON_A_SERVER_MS = 20;
const MAX_CALLS_IN_A_BATCH = 256;
const SAMPLE_MS = 100;
/** Another thread needs this much of a processor to be idle. */
const IDLE_SHARE = 0.2;

/** Decides how many threads a share gets, and how many calls each takes at once. */
export class ThreadBudget {
  isOnNfs = false;
  /** One sample allows one more thread, after which it `isUsed`. */
  #sample: { at: number; idleMs: number; wasIdle: boolean; isUsed?: true } | undefined;
  #sampleMs = SAMPLE_MS;

  get spareThreadIdleMs(): number {
    return this.isOnNfs ? 60_000 : 10_000;
  }

  /** `calls` are all that are waiting or running. While more threads could come, most are left for those. */
  batchSize(calls: number, threads: number): number {
    const parts = !this.isOnNfs || calls === 1 ? 1 : this.#hasRoomBeside(threads) ? THREADS_FOR_A_SERVER : threads;
    return Math.min(Math.ceil(calls / parts), MAX_CALLS_IN_A_BATCH);
  }

  allowsAnother(threads: number, waitedMs: number): boolean {
    if (threads < THREADS_FOR_ANY_DISK && waitedMs >= WAIT_ON_ANY_DISK_MS) return true;
    return this.isOnNfs && waitedMs >= WAIT_ON_A_SERVER_MS && this.#hasRoomBeside(threads) && !this.#sample?.isUsed;
  }

  /** A thread's start keeps a processor busy, so the next sample begins after it, and is at least as long. */
  noteStart(tookMs: number): void {
    this.#sampleMs = Math.max(SAMPLE_MS, tookMs);
    if (this.#sample) this.#sample = { at: now(), idleMs: totalIdleMs(), wasIdle: this.#sample.wasIdle, isUsed: true };
  }

  #hasRoomBeside(threads: number): boolean {
    if (threads >= THREADS_FOR_A_SERVER) return false;
    const last = this.#sample;
    const elapsedMs = now() - (last?.at ?? -Infinity);
    if (elapsedMs < this.#sampleMs) return last!.wasIdle;
    const idleMs = totalIdleMs();
    this.#sample = { at: now(), idleMs, wasIdle: !last || idleMs - last.idleMs > IDLE_SHARE * elapsedMs };
    return this.#sample.wasIdle;
  }
}

const totalIdleMs = (): number => os.cpus().reduce((sum, { times }) => sum + times.idle, 0);
