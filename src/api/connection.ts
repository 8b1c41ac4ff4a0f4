import { setMaxListeners } from 'node:events';
import { linkedController } from '../support/async.js';
import { holdLost } from './problems.js';

/** One client's connection. */
export class Connection {
  readonly #closed = new AbortController();
  readonly signal: AbortSignal = this.#closed.signal;
  /** Aborts when the server stops, too. Waits use it, so that they do not delay the stop. */
  readonly waits: ReturnType<typeof linkedController>;
  /** It was accepted beyond the limit on connections, and serves only requests that renew, use or end a hold. */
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
