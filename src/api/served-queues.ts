import type { Database } from '../db/database.js';
import type { Claimants } from '../queue/claimant.js';
import { Dispenser, type TakenJob } from '../queue/dispenser.js';
import type { RetryPolicy } from '../queue/job.js';
import { type Outgoing, Producer } from '../queue/producer.js';
import { InFlight } from '../support/async.js';

const SWEEP_MS = 5000;

/** One producer and one consumer for each queue that a server's clients are using. */
export class ServedQueues {
  readonly #database: Database;
  readonly #claimants: Claimants;
  readonly #producers = new Map<string, Producer>();
  readonly #dispensers = new Map<string, Dispenser>();
  readonly #closing = new InFlight();
  readonly #timer = setInterval(() => this.#dropIdle(), SWEEP_MS).unref();

  constructor(database: Database, claimants: Claimants) {
    this.#database = database;
    this.#claimants = claimants;
  }

  push(queue: string, message: Outgoing): Promise<number | undefined> {
    if (!this.#producers.has(queue)) this.#producers.set(queue, new Producer(this.#database, queue));
    return this.#producers.get(queue)!.push(message);
  }

  take(queue: string, retry: RetryPolicy, timeoutMs: number, signal: AbortSignal): Promise<TakenJob | undefined> {
    const name = `${retry.attempts}:${retry.backoff}:${queue}`;
    if (!this.#dispensers.has(name))
      this.#dispensers.set(name, new Dispenser(this.#database, this.#claimants, queue, retry));
    return this.#dispensers.get(name)!.take(timeoutMs, signal);
  }

  /** Call it once no client holds or awaits a job. */
  close(): Promise<void> {
    clearInterval(this.#timer);
    this.#dropIdle();
    return this.#closing.idle();
  }

  /** A producer that is dropped finishes what it has been given. */
  #dropIdle(): void {
    this.#producers.clear();
    for (const [name, dispenser] of this.#dispensers)
      if (dispenser.isIdle && this.#dispensers.delete(name)) void this.#closing.track(() => dispenser.close());
  }
}
