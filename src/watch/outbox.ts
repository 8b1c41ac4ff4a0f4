import { now } from '../support/time.js';
import type { Sighting } from './protocol.js';

const MOST_AT_ONCE = 2000;
const LEAST_GAP_MS = 50;
const MOST_GAP_MS = 2000;

/** Holds a rule's sightings until the database has taken the last lot. A later one of a path replaces an earlier. */
export class Outbox {
  readonly #send: (sightings: Sighting[]) => void;
  readonly #pending = new Map<string, Sighting>();
  /** Files that keep changing are reported less and less often, since each report queues a job. */
  readonly #restless = new Map<string, { first: number; next: number }>();
  #awaitingAck = false;
  #timer: NodeJS.Timeout | undefined;
  #onEmpty: (() => void)[] = [];

  constructor(send: (sightings: Sighting[]) => void) {
    this.#send = send;
  }

  get isFull(): boolean {
    return this.#pending.size >= 2 * MOST_AT_ONCE;
  }

  add(sighting: Sighting): void {
    this.#pending.set(sighting[0], sighting);
  }

  acknowledge(): void {
    this.#awaitingAck = false;
    for (const resolve of this.#onEmpty.splice(0)) resolve();
    this.flush();
  }

  /** Resolves once everything that has been added so far is recorded. */
  async drain(): Promise<void> {
    for (let lots = Math.ceil(this.#pending.size / MOST_AT_ONCE) + 1; lots > 0; lots--) {
      this.#restless.clear();
      this.flush();
      if (this.#awaitingAck) await new Promise<void>((resolve) => this.#onEmpty.push(resolve));
    }
  }

  flush(): void {
    if (this.#awaitingAck || this.#pending.size === 0) return;
    const time = now();
    for (const [path, { next }] of this.#restless) if (time > next + MOST_GAP_MS) this.#restless.delete(path);
    const lot: Sighting[] = [];
    for (const [path, sighting] of this.#pending) {
      const { first = time, next = 0 } = this.#restless.get(path) ?? {};
      if (time < next) continue;
      this.#restless.set(path, {
        first,
        next: time + Math.min(Math.max((time - first) / 4, LEAST_GAP_MS), MOST_GAP_MS),
      });
      this.#pending.delete(path);
      if (lot.push(sighting) === MOST_AT_ONCE) break;
    }
    if (lot.length > 0) {
      this.#awaitingAck = true;
      this.#send(lot);
    } else {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.flush(), LEAST_GAP_MS);
    }
  }
}
