import { oldestFirstKey } from '../share/natural-order.js';
import { now } from '../support/time.js';
import type { FileChange } from './protocol.js';

const MAX_AT_ONCE = 2000;
/** A larger backlog is sorted in parts, which bounds the memory. */
const MAX_SORTED = 100_000;
const MIN_GAP_MS = 50;
const MAX_GAP_MS = 2000;

/** Holds a rule's file changes until the database has recorded the previous batch. A later change of a path replaces an earlier one. */
export class ChangeBuffer {
  readonly #send: (changes: FileChange[]) => void;
  readonly #pending = new Map<string, FileChange>();
  readonly #scanned = new Map<string, FileChange>();
  /** Files that keep changing are reported less and less often, since each report queues a job. */
  readonly #throttled = new Map<string, { first: number; next: number }>();
  #awaitingAck = false;
  #timer: NodeJS.Timeout | undefined;
  #onEmpty: (() => void)[] = [];

  constructor(send: (changes: FileChange[]) => void) {
    this.#send = send;
  }

  get isFull(): boolean {
    return this.#pending.size >= 2 * MAX_AT_ONCE;
  }

  /** What a full scan finds waits for its end, so that a backlog is queued oldest first. */
  add(change: FileChange, { isFromFullScan = false } = {}): void {
    const [into, other] = isFromFullScan ? [this.#scanned, this.#pending] : [this.#pending, this.#scanned];
    other.delete(change[0]);
    into.set(change[0], change);
    if (this.#scanned.size >= MAX_SORTED) this.endFullScan();
  }

  endFullScan(): void {
    for (const change of oldestFirst([...this.#scanned.values()])) this.#pending.set(change[0], change);
    this.#scanned.clear();
  }

  acknowledge(): void {
    this.#awaitingAck = false;
    for (const resolve of this.#onEmpty.splice(0)) resolve();
    this.flush();
  }

  /** Resolves once everything that has been added so far is recorded. */
  async drain(): Promise<void> {
    for (let batches = Math.ceil(this.#pending.size / MAX_AT_ONCE) + 1; batches > 0; batches--) {
      this.#throttled.clear();
      this.flush();
      if (this.#awaitingAck) await new Promise<void>((resolve) => this.#onEmpty.push(resolve));
    }
  }

  flush(): void {
    if (this.#awaitingAck || this.#pending.size === 0) return;
    const time = now();
    for (const [path, { next }] of this.#throttled) if (time > next + MAX_GAP_MS) this.#throttled.delete(path);
    const batch: FileChange[] = [];
    for (const [path, change] of this.#pending) {
      const { first = time, next = 0 } = this.#throttled.get(path) ?? {};
      if (time < next) continue;
      this.#throttled.set(path, {
        first,
        next: time + Math.min(Math.max((time - first) / 4, MIN_GAP_MS), MAX_GAP_MS),
      });
      this.#pending.delete(path);
      if (batch.push(change) === MAX_AT_ONCE) break;
    }
    if (batch.length > 0) {
      this.#awaitingAck = true;
      this.#send(oldestFirst(batch));
    } else {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.flush(), MIN_GAP_MS);
    }
  }
}

function oldestFirst(changes: FileChange[]): FileChange[] {
  const keyed = changes.map((change) => ({
    change,
    key: change[1] === null ? '' : oldestFirstKey(change[0], change[1]),
  }));
  return keyed.sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key))).map(({ change }) => change);
}
