import { hash } from 'node:crypto';
import type { Destination } from '../../files/protocol/detach.js';
import type { CommitIntent } from '../../files/protocol/recovery.js';
import type { FileStat } from '../../share/file-stat.js';
import type { Outline } from '../version.js';

export type Outcome = 'succeeded' | 'failed' | 'skipped';

/** A file operation that was about to happen. Paths are share-relative. This is a format. */
export type Intent =
  | ({ kind: 'commit'; digest: string; bytes?: number | undefined; ending?: Ending | undefined } & CommitIntent)
  | {
      kind: 'take';
      id: string;
      facts: FileStat;
      /** The inode of the file's folder. An earlier release did not record it. */
      folderIno?: string | undefined;
      marker?: { name: string; facts: FileStat } | undefined;
      signature: string;
      folder?: string | undefined;
      mirrors?: Destination['mirrors'];
      note?: string | undefined;
      memories?: HistorySnapshot[] | undefined;
      lateWritesMs?: number | undefined;
      wasLinked?: boolean;
      outline?: Outline | undefined;
    };

/** What one rule knew of a file when it was taken away, so that bringing it back repeats nothing that had succeeded. */
export type HistorySnapshot = Pick<HistoryRow, 'digest' | 'rewritten' | 'outcome' | 'delivery'> & {
  rule_id: number;
  handled?: Handled | null | undefined;
};

/** How much of a file has been merged, and where to. */
export interface Merged {
  bytes: number;
  target?: string;
  /** Present if the last line that was merged may be a fragment. */
  ending?: Ending | undefined;
}

/** Where a merge's bytes end in its target, and the digest of the last of them. */
export interface Ending {
  inode?: string | undefined;
  position: number;
  bytes: number;
  digest: string;
}

/** The last version of a file that a rule has succeeded with. */
export interface Handled extends Partial<Merged> {
  digest: string;
  /** What another rule has made of that version since. */
  rewritten?: { digest: string; bytes: number };
  /** The row's `delivery` at the time. If that differs now, the file has been removed, or an earlier release has had it. */
  delivery: string;
  lineage: string;
  /** For the log of a later job, which may be the one to move the file. */
  jobId?: string | undefined;
}

export function validHandled({
  handled,
  delivery,
}: Pick<HistorySnapshot, 'handled' | 'delivery'>): Handled | undefined {
  return handled?.delivery === delivery ? handled : undefined;
}

/** An id that is the same for all the versions of one file, until it is removed. */
export function lineageOf(row: Pick<HistorySnapshot, 'handled' | 'delivery'>): string {
  return validHandled(row)?.lineage ?? row.delivery;
}

/** The id that a command gets. It is the same for every attempt at one delivery of one version. */
export function jobIdOf({ delivery }: Pick<HistoryRow, 'delivery'>, digest: string): string {
  return hash('sha256', `${delivery}:${digest}`).slice(0, 32);
}

/** What a rule knows of one file. */
export interface HistoryRow {
  /** The version that it has finished with. */
  digest: string | null;
  /** The digest after a rule rewrote that version. It does not count as a new version. */
  rewritten: string | null;
  outcome: Outcome | null;
  error: string | null;
  /** Changes with each version that is done, and so tells two deliveries of the same content apart. */
  delivery: string;
  /** Counted here as well as in the queue, because a `touch` or `chmod` brings a new job for the same version. */
  failures: { digest: string; count: number } | null;
  intent: Intent | null;
  handled: Handled | null;
  /** The runs in a row during which the file has changed, what the last has left, and how long to put off the next. */
  reruns: { count: number; digest: string; waitMs: number } | null;
}
