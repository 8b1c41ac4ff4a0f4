import type { Connection } from '../db/database.js';
import type { Key } from '../share/key.js';

export interface LockTarget {
  key: Key;
  /** For people: messages and `pathlock status`. */
  path: string;
  /** Which of a lock's slots this key is. A slot is held exclusively, even in a set that is otherwise shared. */
  slot?: number;
}

/** One key, granted by the database to one session. */
export interface Grant {
  connection: Connection;
  /** It is on a waiting session of its own, not on the main one. */
  waited?: true;
  /** False if, at the grant, no write to another path was on record under this lock. That saves looking for them. */
  mayGuardPaths: boolean;
  /** Never rejects: a lock that cannot be unlocked goes with its session. */
  unlock(): Promise<void>;
}

/** For metrics. Times are milliseconds. */
export interface LockObserver {
  acquired(waitedMs: number): void;
  released(heldMs: number): void;
  lost(): void;
}
