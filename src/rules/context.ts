import type { Database } from '../db/database.js';
import type { OpenShare } from '../files/open-share.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Batcher } from '../support/batcher.js';
import type { History } from './history/entry.js';
import type { Retirement } from './late-writes/retired-files.js';
import type { Obstruction } from './obstruction.js';
import type { OverlappingRules } from './overlapping-rules.js';
import type { Rule } from './rule.js';

export type RuleEvent =
  | { kind: 'succeeded'; path: string; durationMs: number }
  | { kind: 'retrying' | 'failed'; path: string; attempt: number; error: string }
  | { kind: 'postponed'; path: string; reason: string }
  | { kind: 'printed'; path: string; text: string }
  | { kind: 'moved' | 'kept both'; path: string; to: string };

/** What a rule's jobs work with. */
export interface RuleContext {
  id: number;
  rule: Rule;
  share: OpenShare;
  database: Database;
  locks: LockManager;
  history: History;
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
