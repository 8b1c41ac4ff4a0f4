import type { Database } from '../../db/database.js';
import type { OuterLock } from '../../locks/nesting.js';
import type { ShareRoot } from '../../share/marker.js';
import type { IoThreadPool } from '../io/pool.js';
import type { StageRequest } from './steps.js';
import type { CommitIntent, Recovery } from './recovery.js';

/** Finds another share on this host by its id. */
export type ShareFinder = (shareId: string) => Promise<CommitServices | undefined>;

export interface CommitServices {
  info: ShareRoot;
  io: IoThreadPool;
  database: Database;
  recovery: Recovery;
  findShare?: ShareFinder | undefined;
  /** Called when the fence has stopped a commit of ours. */
  onFenced?: (() => void) | undefined;
}

export type CommitRequest = Omit<StageRequest, 'id' | 'ended'> & {
  /** Locks on other paths that the write is made under. */
  guards?: OuterLock[];
};

/** Lets a rule find out after a crash whether its commit happened. */
export interface CommitLog {
  /** Runs once the content is on disk, just before the rename. If it throws, the commit is dropped. */
  recordIntent: (intent: CommitIntent) => Promise<void>;
  /** Runs after the rename. Once it has succeeded, nobody will ask about the intent. */
  recordLanded: () => Promise<void>;
}
