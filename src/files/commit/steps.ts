import type { LiveStat } from '../../share/file-stat.js';
import type { WireError } from '../../support/wire-error.js';
import type { Opened } from '../fs/content-io.js';
import type { Entry, Folder } from '../fs/folder.js';
import type { Backups } from './backups.js';
import type { AttemptShape } from './create-attempt.js';
import type { EndedAttempt } from './evict.js';
import type { FileId } from './layout.js';

// What the steps of protocol.ts are asked, and what they answer.

export interface StageRequest extends AttemptShape {
  /** Without the ending that tells its purpose. */
  id: string;
  /** A committed member whose change this attempt makes, and which it therefore does not wait for. */
  finishes?: string | undefined;
  /** Share-relative. No symlink on the way is followed. */
  relative: string;
  key: FileId['key'];
  /** A path that a user gave, which has to resolve to `relative`. */
  given?: string | undefined;
  makeFolder?: boolean | undefined;
  /** The caller checks the folder's path before anything comes of the attempt, so what this host has cached will do. */
  checksPathLater?: boolean | undefined;
  /** An earlier commit of the same change did not land. */
  isRetry?: boolean | undefined;
  /**
   * Attempts whose verdicts we have recorded. On CIFS their files stay listed for as long as someone has them open, so we
   * go on past them. They are evicted again all the same: one that was caught while it started may have gone on since.
   */
  ended: EndedAttempt[];
}

/** A staged file: the only one that can replace its target, until it is evicted. Its owner closes `folder`. */
export interface Staged extends Entry, FileId {
  id: string;
  relative: string;
  /** Missing if it was staged as another name for a source. */
  descriptor: number | undefined;
  stat: LiveStat;
  /** The target when it was read. */
  base: LiveStat | undefined;
  /** Present while a late writer could hide the target. */
  backups: Backups | undefined;
  /** The staging folder when the file was created in it. */
  staging: Pick<Folder, 'id' | 'stat'>;
  /** The folder was found by a cached path, which another host may have changed. */
  isPathUnchecked: boolean;
}

export type StageResult =
  | { kind: 'staged'; staged: Staged; content: Opened | undefined }
  /** The path leads somewhere else, and so has another lock. */
  | { kind: 'moved'; relative: string }
  /** Others were in the way and have been evicted. Record the verdicts, erase the attempts, and stage again. */
  | { kind: 'evicted others'; attempts: EndedAttempt[] }
  /** Its source, or the member that it was to finish, has gone. */
  | { kind: 'needless' }
  /** The target cannot be appended to in place. */
  | { kind: 'must copy' }
  | { kind: 'again' };

export interface PublishRequest {
  staged: Staged;
  /** The last of the content. Without it, the file has been sealed already. */
  tail: Uint8Array | undefined;
  /** The size of all the content. */
  bytes: number;
  /** When the lock stops being trustworthy, on the `now` clock. */
  validUntil: number;
  /** Shared memory that becomes 1 once the database has confirmed the lock. The answer travels while we sync. */
  lockConfirmed: Int32Array;
  /** Close the folder once the file is published, since the caller has no more use for it. */
  closesFolder: boolean;
  /** Publish a new file by a link, which cannot replace one that a cache has kept from us. */
  byLink: boolean;
  /** Give the version that is replaced a hidden name first. */
  retiresBase: boolean;
}

export type PublishResult =
  | { kind: 'published' }
  /** Sealed, but the lock needs another look first. */
  | { kind: 'late' }
  /** The target is not the version that was read, or its folder is no longer at the path. */
  | { kind: 'changed' }
  /** The same, found after an append was committed. It has evicted itself. */
  | { kind: 'overtaken' }
  | { kind: 'cannot retire' }
  /** The rename or link reported an error, which does not prove that it failed. */
  | { kind: 'doubtful'; error: WireError }
  | { kind: 'unsynced'; error: WireError };
