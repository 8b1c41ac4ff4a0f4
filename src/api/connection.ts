import { setMaxListeners } from 'node:events';
import { linkedController } from '../support/async.js';
import { holdLost } from './problems.js';

/** One client's connection. */
export class Connection {
  readonly #closed = new AbortController();
  readonly signal: AbortSignal = this.#closed.signal;
  /** Aborts when the server stops, too. It is for waits, which a stopping server does not sit out. */
  readonly waits: ReturnType<typeof linkedController>;
  /** It came past the limit on connections, and serves only a client that has a hold to see to. */
  readonly isSpare: boolean;

  constructor(stopping: AbortSignal, isSpare: boolean) {
    this.isSpare = isSpare;
    this.waits = linkedController(this.signal, stopping);
    setMaxListeners(0, this.signal, this.waits.signal);
  }

  close(): void {
    this.#closed.abort(holdLost('its connection has closed'));
    this.waits.unlink();
  }
}
