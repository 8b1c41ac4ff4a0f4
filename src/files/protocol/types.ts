import type { Database } from '../../db/database.js';
import type { OuterLock } from '../../locks/nesting.js';
import type { LiveStat } from '../../share/file-stat.js';
import type { ShareRoot } from '../../share/marker.js';
import type { Content } from '../content.js';
import type { Entry, Folder } from '../fs/folder.js';
import type { OpenFile } from '../fs/open-file.js';
import type { ShareTree } from '../fs/tree.js';
import type { Backups } from './backups.js';
import type { AttemptPlace, FileId, Purpose } from './layout.js';
import type { CommitIntent, Recovery } from './recovery.js';

/** Finds another share on this host by its id. */
export type ShareFinder = (shareId: string) => Promise<CommitServices | undefined>;

export interface CommitServices {
  info: ShareRoot;
  tree: ShareTree;
  database: Database;
  recovery: Recovery;
  findShare?: ShareFinder | undefined;
  /** Called when the fence has stopped a commit of ours. */
  onFenced?: (() => void) | undefined;
}

export interface CommitRequest {
  /** Share-relative. No symlink on the way is followed. */
  relative: string;
  key: FileId['key'];
  /** A path that a user gave, which has to resolve to `relative`. */
  given?: string | undefined;
  /** An append becomes a `replace` where it cannot be done in place. */
  purpose?: Purpose | undefined;
  /** Locks on other paths that the write is made under. */
  guards?: OuterLock[];
  makeFolder?: boolean | undefined;
  /** The change is worked out in memory, and so may be a quick attempt. A blind one is often to a file that is absent. */
  inMemory?: 'from the old content' | 'blind' | undefined;
  /** An earlier commit of the same change did not land. */
  isRetry?: boolean | undefined;
  /** For each member of a commit but its first. */
  first?: AttemptPlace | undefined;
  /** A committed member whose change this attempt makes, and which it therefore does not wait for. */
  finishes?: string | undefined;
  /** The new content is a file that exists: another attempt's staged file, or one at a share-relative path. */
  source?: { staged: string } | { relative: string } | undefined;
}

/** A staged file: the only one that can replace its target, until it is evicted. Its owner closes what is open in it. */
export interface Staged extends Entry, FileId {
  id: string;
  relative: string;
  /** Missing if it was staged as another name for a source. */
  file: OpenFile | undefined;
  stat: LiveStat;
  /** The target as it was read. */
  base: Content | undefined;
  staging: Folder;
  /** Its folder for the target, once that is about to be moved there. */
  aside?: Folder | undefined;
  /** Present while a late writer could hide the target. */
  backups?: Backups | undefined;
  /** What a quick attempt has asked for, and has not had to wait for yet. Neither rejects. */
  quick?: { lockConfirmed: Promise<unknown>; hasAllAttributes: Promise<boolean> };
}

/** Lets a rule find out after a crash whether its commit happened. */
export interface CommitLog {
  /** Runs once the content is on disk, just before the rename. If it throws, the commit is dropped. */
  recordIntent: (intent: CommitIntent) => Promise<void>;
  /** Runs after the rename. Once it has succeeded, nobody will ask about the intent. */
  recordLanded: () => Promise<void>;
}
