import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Database } from '../db/database.js';
import { LOCK_CLASS } from '../db/migrations.js';
import type { Session } from '../db/session.js';
import { SessionSlot } from '../db/session-slot.js';
import { ignore } from '../support/async.js';
import type { Lease } from '../support/command/guard.js';
import { PathlockError } from '../support/errors.js';
import { CHANNEL } from './limits.js';
import { END_BLOCKED_SESSIONS } from './statements.js';

/** The holder of an advisory lock on its `id`. Jobs that bear the id are its own for as long as it has the lock. */
export interface Claimant {
  /** Holds the lock, and does nothing else: a backend that is busy or blocked can neither renew nor lose its lease. */
  session: Session;
  /** Runs the statements and hears of new messages. The two sessions end together. */
  worker: Session;
  id: number;
  /** Aborts when the session is lost, and the claims with it. */
  signal: AbortSignal;
  /** Whether a job that is suspected of crashing its consumer is running here, from any queue. */
  hasSuspect: boolean;
}

/** The one claimant that a process's consumers share. It also hears of new messages. */
export class Claimants {
  readonly #slot: SessionSlot<Claimant>;
  readonly #listeners = new Set<{ queue: string; wake: () => void }>();

  constructor(database: Database) {
    this.#slot = new SessionSlot(() => this.#connect(database));
  }

  get(): Promise<Claimant> {
    return this.#slot.get();
  }

  /** Calls `wake` when the queue may have changed, or the session is lost. */
  subscribe(queue: string, wake: () => void): () => void {
    const listener = { queue, wake };
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Makes a queue's consumers look for work. */
  wake(changed: string): void {
    for (const { queue, wake } of this.#listeners) if (queue === changed) wake();
  }

  close(): Promise<void> {
    return this.#slot.close();
  }

  async #connect(database: Database): Promise<Claimant> {
    const { session } = await database.connect({ leased: true });
    try {
      const { session: worker } = await database.connect({ leased: false });
      session.onLoss((cause) => void worker.close(cause));
      worker.onLoss((cause) => session.destroy(cause));
      return await this.#start(session, worker, database.leaseMs);
    } catch (error) {
      session.destroy();
      throw error;
    }
  }

  async #start(session: Session, worker: Session, leaseMs: number): Promise<Claimant> {
    let id: number;
    do id = randomInt(1, 2 ** 31);
    while ((await session.query('select where pg_try_advisory_lock($1, $2)', [LOCK_CLASS.claimant, id])).length === 0);
    await worker.listen(CHANNEL, (changed) => this.wake(changed));
    const endBlocked = (): void => void session.query(END_BLOCKED_SESSIONS, [leaseMs]).catch(ignore);
    const timer = setInterval(endBlocked, leaseMs / 4).unref();
    endBlocked();

    const lost = new AbortController();
    setMaxListeners(0, lost.signal);
    session.onLoss((cause) => {
      clearInterval(timer);
      lost.abort(claimLost(cause));
      for (const { wake } of this.#listeners) wake();
    });
    return { session, worker, id, signal: lost.signal, hasSuspect: false };
  }
}

/** For a command that must not outlive a claimant's claims. */
export function leaseOf({ session }: Claimant, leaseMs: number): Lease {
  return {
    leaseMs,
    validUntil: () => session.validUntil,
    whyLost: () => claimLost(session.whyOverdue()),
    sockets: () => [session.socketDescriptor ?? []].flat(),
  };
}

function claimLost(cause: PathlockError): PathlockError {
  const hint = 'The job goes to another consumer, and this run of it does not count as finished.';
  return new PathlockError('LOCK_LOST', `lost the claim on the job: ${cause.message}`, { hint, cause });
}
