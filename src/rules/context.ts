import type { Database } from '../db/database.js';
import type { OpenShare } from '../files/open-share.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Batcher } from '../support/batcher.js';
import type { RuleControl } from './control.js';
import type { History } from './history/entry.js';
import type { Retirement } from './late-writes/retired-files.js';
import type { Obstruction } from './obstruction.js';
import type { Turns } from './order/turns.js';
import type { OverlappingRules } from './overlapping-rules.js';
import type { Rule } from './rule.js';

/** What a job has done, in words that `to` completes. */
export interface Effect {
  did: string;
  /** The absolute path of the file that it has written. */
  to?: string;
}

export type RuleEvent = { path: string; jobId?: string | undefined } & (
  | { kind: 'started'; attempt: number }
  | ({ kind: 'succeeded'; durationMs: number } & Effect)
  | { kind: 'retrying' | 'failed' | 'alert failed'; attempt: number; error: string }
  | { kind: 'postponed' | 'cut short'; reason: string }
  | { kind: 'blocking' | 'deleted' }
  | { kind: 'overdue'; message: string }
  | { kind: 'printed'; text: string }
  | { kind: 'moved' | 'kept both'; to: string }
);

export interface Scans {
  /** When this agent's last complete scan began, in milliseconds on the database's clock. Kept only for rules that need it. */
  completeFrom: number;
  /** Resolves to whether the folder could be scanned. */
  again(): Promise<boolean>;
}

/** What a rule's jobs work with. */
export interface RuleContext {
  id: number;
  rule: Rule;
  share: OpenShare;
  database: Database;
  locks: LockManager;
  history: History;
  /** Present if the rule has an order. */
  turns: Turns | undefined;
  scans: Scans;
  retirements: Batcher<Retirement>;
  overlapping: OverlappingRules;
  obstruction: Obstruction;
  control: RuleControl;
  /** The default export of the rule's module, if it has one. */
  handler: ((context: object) => unknown) | undefined;
  /** Runs a command or handler once the agent has room for another. */
  limit: <T>(work: () => Promise<T>) => Promise<T>;
  /** Aborts when the agent will wait no longer for running jobs. */
  shutdown: AbortSignal;
  report: (event: RuleEvent) => void;
}
