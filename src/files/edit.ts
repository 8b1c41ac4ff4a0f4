import type { HeldLocks } from '../locks/held-locks.js';
import { hasOutlivedLock } from '../locks/nesting.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { PathlockError } from '../support/errors.js';
import type { CommitLog } from './protocol/types.js';
import type { Purpose } from './protocol/layout.js';
import type { Content } from './content.js';

/** Gives the content's first bytes, even to an append, which has not read them. */
export type StartReader = (length: number) => Promise<Buffer>;

export interface RewriteContext {
  start: StartReader;
  /** Missing when the file is absent. */
  base: Content | undefined;
  write: (bytes: Uint8Array) => Promise<void>;
  /** Writes all of the old content. */
  copyBase: () => Promise<void>;
  /** See `Commit.retireBase`. */
  retireBase: (windowMs: number) => number;
  /** Aborts when the caller does, or the lock is lost. */
  signal: AbortSignal;
  held: HeldLocks;
}

/** A change to a file. Any but a `rewrite` or a `remove` can share its commit with others. A function may be run more than once. */
export type Change =
  | { kind: 'append'; bytes: Uint8Array }
  /** Appends what `apply` gives. It gets the content's last byte, or `undefined` if there is none. */
  | {
      kind: 'extend';
      apply: (lastByte: number | undefined, start: StartReader, size: () => number) => Uint8Array | Promise<Uint8Array>;
    }
  | { kind: 'replace'; bytes: Uint8Array }
  /** Gives the new content, or `undefined` to leave it. It must not modify `current`. */
  | {
      kind: 'transform';
      /** A larger file is refused, and not loaded. */
      maxBytes?: number;
      apply: (current: Buffer | undefined) => Uint8Array | undefined | Promise<Uint8Array | undefined>;
    }
  /** Streams the new content, and resolves to whether to commit it. With `appends`, it starts with `copyBase`. */
  | { kind: 'rewrite'; appends?: boolean; ignoresBase?: boolean; apply: (context: RewriteContext) => Promise<boolean> }
  | { kind: 'remove' };

export function purposeFor({ change, options }: { change: Change; options: EditOptions }): Purpose {
  if (change.kind === 'remove') return 'remove';
  const appends = change.kind === 'append' || change.kind === 'extend' || (change.kind === 'rewrite' && change.appends);
  // An append in place reads only the file's end.
  return appends && !options.precondition ? 'append' : 'replace';
}

/** Whether it destroys the old content unseen, so that only an earlier read by the caller can justify it. */
export function isBlind({ change, options }: { change: Change; options: EditOptions }): boolean {
  const ignoresBase = change.kind === 'rewrite' ? change.ignoresBase : ['replace', 'remove'].includes(change.kind);
  return ignoresBase === true && !options.precondition;
}

export interface EditOptions extends WaitOptions {
  makeFolder?: boolean;
  /** Fail with `Absent` if the file is not there. */
  mustExist?: boolean;
  /** Sees the file as it is on disk behind the fence, and rejects to fail the edit. */
  precondition?: ((base: Content | undefined) => Promise<void>) | undefined;
  /**
   * The path comes from a rule, and is share-relative. No symlink on it is followed, and the job's history, not the lock
   * on its source, stops a job that has been displaced.
   */
  fromRule?: boolean;
  /** It only reads, so nothing has to be made durable. */
  readOnly?: boolean;
  log?: CommitLog;
  /** Told whether the file exists just before the change is applied, each time that it is. */
  onApply?: (exists: boolean) => void;
}

export class Absent extends Error {}
export class WouldEmpty extends PathlockError {}

/** `jq` on no input and `sed -i` both succeed and print nothing. */
export function refuseEmptying(path: string, bytesIn: number, bytesOut: number, hint: string): void {
  if (bytesIn === 0 || bytesOut > 0) return;
  const message = `the new content is empty, which would leave nothing in ${path}`;
  throw new WouldEmpty('WRITE_FAILED', message, { hint, path });
}

export function refuseFolderPath(given: string): void {
  if (!/\/\.?$/.test(given)) return;
  throw new PathlockError('CANNOT_OPEN', `${given} names a folder`, { hint: 'Give the path of a file.', path: given });
}

export function nestedWrite(path: string): PathlockError {
  return new PathlockError('NESTED_LOCK', `cannot write ${path} from inside an update of it`, {
    hint: 'Return the new content instead. To make several changes under one lock, take the lock on the file, and read and write it inside that.',
    path,
  });
}

/** For a change that destroys content unseen. What its caller read under the lock may have been replaced since. */
export function refuseAfterLock(path: string): void {
  if (!hasOutlivedLock()) return;
  const message = `cannot replace ${path}: the lock that this process was started under has ended`;
  const hint =
    'Have the command under the lock wait for this process. If it is meant to outlive the lock, unset PATHLOCK_HELD.';
  throw new PathlockError('LOCK_LOST', message, { hint, path });
}

export function refuseOverSize(path: string, bytes: number, maxBytes: number): void {
  if (bytes <= maxBytes) return;
  const message = `${path} is larger than ${maxBytes >> 20} MiB, and this call holds it in memory`;
  const hint = 'Read it, and write it back on the condition of its ETag. Those two calls stream.';
  throw new PathlockError('OVER_LIMIT', message, { hint, path });
}
