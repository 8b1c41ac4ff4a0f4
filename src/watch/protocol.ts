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
