import { Postpone } from '../queue/job.js';
import { now } from '../support/time.js';

const MIN_RETRY_MS = 1000;
const MAX_RETRY_MS = 300_000;
/** How long after its job was due again an obstruction still counts. Another host may have taken that job. */
const GRACE_MS = 5000;

/** A job cannot be done for lack of space, write access or descriptors. */
export class Obstructed extends Postpone {
  readonly lack: string;

  constructor(lack: string, reason: string, delayMs = MIN_RETRY_MS) {
    super(reason, delayMs);
    this.lack = lack;
  }
}

/** What holds up one rule on this host. Its jobs come back less and less often, since each try may run a long command. */
export class Obstruction {
  #current: { lack: string; path: string; since: number; until: number } | undefined;

  get lack(): string | undefined {
    return this.#current && now() < this.#current.until ? this.#current.lack : undefined;
  }

  /** Gives the postponement to use. */
  note(path: string, { lack, message }: Obstructed): Obstructed {
    const since = this.#current && now() < this.#current.until + MAX_RETRY_MS ? this.#current.since : now();
    const delayMs = Math.min(Math.max((now() - since) / 4, MIN_RETRY_MS), MAX_RETRY_MS);
    this.#current = { lack, path, since, until: now() + delayMs + GRACE_MS };
    return new Obstructed(lack, message, delayMs);
  }

  /** A job for `path` has got through. */
  clear(path: string): void {
    if (this.#current?.path === path) this.#current = undefined;
  }
}
