import type { Database } from '../db/database.js';
import type { OpenShare } from '../files/open-share.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Batcher } from '../support/batcher.js';
import type { History } from './history/entry.js';
import type { Retirement } from './late-writes/retired-files.js';
import type { Obstruction } from './obstruction.js';
import type { Turns } from './order/turns.js';
import type { OverlappingRules } from './overlapping-rules.js';
import type { Rule } from './rule.js';

export type RuleEvent =
  | { kind: 'succeeded'; path: string; durationMs: number }
  | { kind: 'retrying' | 'failed' | 'alert failed'; path: string; attempt: number; error: string }
  | { kind: 'postponed'; path: string; reason: string }
  | { kind: 'blocking'; path: string }
  | { kind: 'overdue'; path: string; message: string }
  | { kind: 'printed'; path: string; text: string }
  | { kind: 'moved' | 'kept both'; path: string; to: string };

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
  /** The default export of the rule's module, if it has one. */
  handler: ((context: object) => unknown) | undefined;
  /** Runs a command or handler once the agent has room for another. */
  limit: <T>(work: () => Promise<T>) => Promise<T>;
  /** Aborts when the agent will wait no longer for running jobs. */
  shutdown: AbortSignal;
  report: (event: RuleEvent) => void;
}
