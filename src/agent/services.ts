import type { Database } from '../db/database.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Claimants } from '../queue/claimant.js';
import type { Events } from './events.js';
import type { Limiter } from './limiter.js';
import type { Log } from './log.js';
import type { Metrics } from './metrics.js';

/** What all the parts of an agent share. */
export interface Services {
  database: Database;
  locks: LockManager;
  claimants: Claimants;
  limit: Limiter;
  log: Log;
  events: Events;
  metrics: Metrics | undefined;
  /** Aborts when the agent will wait no longer for running jobs. */
  shutdown: AbortSignal;
  /** Notes an outage of the database. */
  databaseState: (error: unknown) => void;
  /** Ends the agent, for something that only a person can mend. */
  fail: (error: unknown) => void;
}
