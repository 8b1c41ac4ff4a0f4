import { ignore } from '../support/async.js';
import { now } from '../support/time.js';
import type { Session } from './session.js';

/** The current session for one purpose, connected on demand. What a lost session held does not pass to the next. */
export class SessionSlot<Held extends { session: Session }> {
  readonly #connect: () => Promise<Held>;
  #held: Held | undefined;
  #connecting: Promise<Held> | undefined;

  #connectingSince = 0;

  constructor(connect: () => Promise<Held>) {
    this.#connect = connect;
  }

  get current(): Held | undefined {
    return this.#held?.session.lost ? undefined : this.#held;
  }

  /** For how long it has been connecting, or waiting for an answer. */
  get silentMs(): number {
    return this.#connecting ? now() - this.#connectingSince : (this.current?.session.silentMs ?? 0);
  }

  async get(): Promise<Held> {
    if (!this.#connecting) this.#connectingSince = now();
    return (
      this.current ??
      (this.#connecting ??= this.#connect()
        .then((held) => (this.#held = held))
        .finally(() => (this.#connecting = undefined)))
    );
  }

  async close(): Promise<void> {
    if (this.#connecting) await this.#connecting.catch(ignore);
    await this.#held?.session.close();
  }
}
