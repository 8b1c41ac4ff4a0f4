/// <reference types="node" preserve="true" />

// What a rule's `{ module }` exports by default.

export interface BatchContext {
  rule: string;
  /** The watched folder. */
  dir: string;
  /** The same on every attempt: deduplicate outside effects on it. */
  jobId: string;
  /** From 1. */
  attempt: number;
  /** The rule's `env`. */
  env: Readonly<Record<string, string>>;
  /** Aborts on a timeout, a cancellation, a lost lock or a shutdown. A function cannot be killed, so it has to heed this. */
  signal: AbortSignal;
}

export interface FileContext extends BatchContext {
  /** The file that has arrived or changed. */
  path: string;
  /** The same, relative to the watched folder. */
  relpath: string;
  /** For a rule with an `output`: the scratch file to write. */
  output?: string;
}

export interface FilterContext extends FileContext {
  /** What is being rewritten: the file itself for `update`, and the target for `with`. */
  content: Buffer;
  /** For `with`: how many bytes of a growing file were merged before. `path` then has only the rest. */
  mergedBytes?: number;
}

/** For `run`. With an `output`, it may return the content instead of writing the scratch file. */
export type RunHandler = (context: FileContext) => unknown;

/** For `run` with `batch`. */
export type BatchHandler = (context: BatchContext) => unknown;

/** For `update` and `with`. Returns the new content, or `undefined` to leave it. */
export type FilterHandler = (
  context: FilterContext,
) => string | Uint8Array | undefined | Promise<string | Uint8Array | undefined>;
