import { randomUUID } from 'node:crypto';
import { SERVER_TIMEOUT } from '../db/session.js';
import type { OuterLock } from '../locks/nesting.js';
import { InFlight, onAbort, sharedController } from '../support/async.js';
import { hasCode } from '../support/errors.js';
import type { Exchange, Reply } from './exchange.js';
import { LIMITS, overLimit } from './limits.js';
import { holdLost, Problem } from './problems.js';

// A hold is what a client keeps between two requests: a lock, an edit or a job. It ends when the connection that took it
// closes, or when its client has not renewed it for a lease. The server's own heartbeat to the database never keeps it.

/** A client learns of a loss at its next request, so the causes of this many are kept. */
const REMEMBERED_LOSSES = 2000;

/** How its client can end a hold. Each calls `Hold.end` once it has read the request, and answers when the outcome is certain. */
export type Endings = Partial<
  Record<'commit' | 'fail' | 'release', (exchange: Exchange, hold: Hold) => Promise<Reply>>
>;

export interface HoldRequest {
  endings: Endings;
  /** What a request goes ahead under, if it names the hold. */
  locks?: OuterLock[];
  /** Gives the variables that put a child process under it. */
  environment?: () => Promise<Record<string, string>>;
  /** Each of these ends the hold too. */
  signals: (AbortSignal | undefined)[];
  /** Called if it ends although its client has not ended it. */
  onLoss: (reason: Error) => void;
}

export class Hold {
  readonly id = randomUUID();
  readonly leaseMs: number;
  readonly request: HoldRequest;
  /** The requests that are running under it. Its locks have to outlast them. */
  readonly users = new InFlight();
  readonly #timer: NodeJS.Timeout;
  /** Empty once it has ended. */
  readonly #stops: (() => void)[];
  #lost: AbortController | undefined;
  #cause: Error | undefined;

  constructor(
    leaseMs: number,
    request: HoldRequest,
    on: { ended: (cause: Error | undefined) => void; lapsed: () => void },
  ) {
    this.leaseMs = leaseMs;
    this.request = request;
    this.#timer = setTimeout(
      () => (on.lapsed(), this.#lose(holdLost('its client has not renewed it in time'))),
      leaseMs,
    );
    const listening = request.signals.map((signal) => onAbort(signal, () => this.#lose(signal?.reason as Error)));
    this.#stops = [() => on.ended(this.#cause), () => clearTimeout(this.#timer), ...listening];
  }

  /** Aborts if it ends although its client has not ended it. */
  get signal(): AbortSignal {
    return (this.#lost ??= sharedController()).signal;
  }

  renew(): void {
    this.#timer.refresh();
  }

  /** Throws if it has ended already. */
  end(): void {
    if (this.#stops.length === 0) throw endedBy(this.#cause);
    for (const stop of this.#stops.splice(0)) stop();
  }

  #lose(reason: Error): void {
    if (this.#stops.length === 0) return;
    this.#cause = reason;
    this.end();
    this.#lost?.abort(reason);
    this.request.onLoss(reason);
  }
}

/** A client that holds or awaits something. */
interface Client {
  wanted: Tally;
  /**
   * Ends its waits when one of its leases lapses. A frozen client would otherwise get each lock, and block it for a
   * lease.
   */
  silent: AbortController;
}

interface Wanted {
  paths: string[];
  slots?: number | undefined;
}

/** Lets a request open its hold once its wait is over. */
export interface Reservation {
  /** Ends the wait. */
  signal: AbortSignal;
  open(request: HoldRequest): Hold;
}

/** All the holds of a server. */
export class Holds {
  /** So that a stopping server can wait for them. */
  readonly reservations = new InFlight();
  readonly #leaseMs: number;
  readonly #byId = new Map<string, Hold>();
  readonly #losses = new Map<string, Error>();
  readonly #clients = new Map<unknown, Client>();
  readonly #wanted = new Tally();

  constructor(leaseMs: number) {
    this.#leaseMs = Math.round(leaseMs * SERVER_TIMEOUT);
  }

  get(id: string): Hold {
    const hold = this.#byId.get(id);
    if (hold) return hold;
    throw endedBy(this.#losses.get(id));
  }

  /** Runs the whole life of a hold, from its wait on, within the limits. A job has no `paths`. */
  reserve(
    exchange: Exchange,
    { paths, slots }: Wanted,
    live: (reservation: Reservation) => Promise<void>,
  ): Promise<void> {
    const identity = exchange.header('pathlock-client') ?? exchange.connection;
    const client = this.#clients.get(identity) ?? { wanted: new Tally(), silent: sharedController() };
    const own = paths.length > 0 ? paths : [randomUUID()];
    if (client.wanted.sizeWith(own) > LIMITS.heldByClient) {
      const message = `a client may hold or await ${LIMITS.heldByClient} paths, names and jobs at once`;
      throw overLimit(429, message, 'Release some first, or lock a folder that stands for them all.');
    }
    // A lock with slots also takes a key for each slot, and one for its line of waiters.
    const keys = slots ? [...paths, ...Array.from({ length: slots + 1 }, (_, slot) => `${paths[0]}\0${slot}`)] : paths;
    if (this.#wanted.sizeWith(keys) > LIMITS.heldByAll) {
      const message = `the clients of one server may hold or await ${LIMITS.heldByAll} paths, names and slots at once`;
      throw overLimit(429, message, 'Try again when some are released.');
    }
    const count = (step: number): void => {
      this.#wanted.add(keys, step);
      client.wanted.add(own, step);
      if (client.wanted.sizeWith([]) > 0) this.#clients.set(identity, client);
      else this.#clients.delete(identity);
    };
    count(1);
    const reservation = { signal: client.silent.signal, open: (request: HoldRequest) => this.#open(client, request) };
    return this.reservations.track(() => live(reservation)).finally(() => count(-1));
  }

  #open(client: Client, request: HoldRequest): Hold {
    for (const signal of request.signals) signal?.throwIfAborted();
    const hold: Hold = new Hold(this.#leaseMs, request, {
      ended: (cause) => {
        this.#byId.delete(hold.id);
        if (cause) this.#losses.set(hold.id, cause);
        if (this.#losses.size > REMEMBERED_LOSSES) this.#losses.delete(this.#losses.keys().next().value!);
      },
      lapsed() {
        client.silent.abort(
          new Problem(408, 'TIMEOUT', 'this client has let a lease lapse, and so has lost its place', 'Ask again.'),
        );
        client.silent = sharedController();
      },
    });
    this.#byId.set(hold.id, hold);
    return hold;
  }
}

function endedBy(cause: Error | undefined): Error {
  if (hasCode(cause, 'LOCK_LOST')) return cause;
  return holdLost(cause?.message ?? 'its client has ended it, or the server has been restarted');
}

/** Counts how often each name is wanted. */
class Tally {
  readonly #counts = new Map<string, number>();

  sizeWith(names: string[]): number {
    return this.#counts.size + names.filter((name) => !this.#counts.has(name)).length;
  }

  add(names: string[], step: number): void {
    for (const name of names) {
      const count = (this.#counts.get(name) ?? 0) + step;
      if (count > 0) this.#counts.set(name, count);
      else this.#counts.delete(name);
    }
  }
}
