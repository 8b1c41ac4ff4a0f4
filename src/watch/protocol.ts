import type { Selection } from '../config/selection.js';
import type { ShareRoot } from '../share/marker.js';

// What a watcher and its thread say to each other. Rules are known by their index, and paths are share-relative.

export interface WatchSetup {
  share: ShareRoot;
  selections: Selection[];
  /** Whether to take hints from the kernel between scans. */
  hints: boolean;
}

export type Command =
  /** What the database knows: paths and signatures in turn, all separated by `//`. `first` drops what was known before. */
  | { kind: 'know'; rule: number; first: boolean; entries: string }
  | { kind: 'scan'; rule: number }
  /** The last changes have been recorded, and more may be sent. */
  | { kind: 'ack'; rule: number };

/** A file that differs from what was known. Without a signature, it is gone. */
export type FileChange = [path: string, signature: string | null, settlingMs: number];

export interface ScanSummary {
  files: number;
  changes: number;
  durationMs: number;
  /** Why the scan saw nothing, if it could not. */
  failure?: string;
  /** The reason is that the share has no such folder. */
  missing?: boolean;
}

export type Report =
  | { kind: 'changes'; rule: number; changes: FileChange[] }
  /** Sent once all of the scan's changes have been recorded. */
  | { kind: 'scanned'; rule: number; summary: ScanSummary }
  | { kind: 'staging'; rule: number; folder: string }
  | { kind: 'problem'; rule: number; path: string; message: string };

export interface ScanListener {
  changed(change: FileChange): void;
  problem(path: string, message: string): void;
  /** A folder is about to be listed. `identity` differs if it has been replaced. */
  entering(absolute: string, identity: string): void;
  left(absolute: string): void;
  /** A share-relative folder has a staging folder, which may hold what a crash has left. */
  hasStaging(folder: string): void;
}

/** Compares one rule's folder with what is known of it. Paths in here are relative to that folder. */
export interface AnyScanner {
  readonly top: string;
  readonly fileCount: number;
  forgetFiles(): void;
  know(sharePath: string, signature: string): void;
  /** Pauses often, so that hints are not held up. */
  scan(relative?: string, deep?: boolean): AsyncGenerator<void>;
  /** Looks at one name that the kernel has mentioned. Gives a path if that needs a scan. */
  hint(absoluteFolder: string, name: string): string | undefined;
  /** Whether a folder may have gained a name since it was listed. */
  mayHaveGrown(relative: string): boolean;
}
