import { atEndOfTick } from './async.js';

interface Request<Item, Result> {
  item: Item;
  resolve: (result: Result) => void;
  reject: (reason: unknown) => void;
}

export interface BatchLimits<Item> {
  items?: number;
  /** Send at the end of each tick, without waiting for the batch before. */
  overlaps?: boolean;
  weight?: { of: (item: Item) => number; max: number };
  /** Whether an error may be one item's fault. The batch is then split until that item fails alone. */
  isolates?: (error: unknown) => boolean;
}

/**
 * Sends items in order, one batch at a time: at once when idle, and together when they gather behind a batch in flight.
 * `send` gives one result per item.
 */
export class Batcher<Item, Result = void> {
  readonly #send: (items: Item[]) => Promise<Result[] | void>;
  readonly #limits: BatchLimits<Item>;
  readonly #waiting: Request<Item, Result>[] = [];
  #sending = false;

  constructor(send: (items: Item[]) => Promise<Result[] | void>, limits: BatchLimits<Item> = {}) {
    this.#send = send;
    this.#limits = limits;
  }

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ item, resolve, reject });
      if (!this.#sending) this.#schedule();
    });
  }

  #schedule(): void {
    this.#sending = true;
    atEndOfTick(() => void this.#sendNext());
  }

  async #sendNext(): Promise<void> {
    const sent = this.#settle(this.#waiting.splice(0, this.#batchSize()));
    if (!this.#limits.overlaps) await sent;
    this.#sending = false;
    if (this.#waiting.length > 0) this.#schedule();
  }

  #batchSize(): number {
    const { items = 2000, weight } = this.#limits;
    if (!weight) return items;
    let total = 0;
    const end = this.#waiting.findIndex(({ item }, index) => index >= items || (total += weight.of(item)) > weight.max);
    return end < 0 ? items : Math.max(end, 1);
  }

  async #settle(batch: Request<Item, Result>[]): Promise<void> {
    try {
      const results = await this.#send(batch.map(({ item }) => item));
      batch.forEach(({ resolve }, index) => resolve(results?.[index] as Result));
    } catch (error) {
      if (batch.length > 1 && this.#limits.isolates?.(error)) {
        await this.#settle(batch.slice(0, batch.length >> 1));
        await this.#settle(batch.slice(batch.length >> 1));
      } else {
        for (const { reject } of batch) reject(error);
      }
    }
  }
}
