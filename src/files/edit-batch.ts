import type { AsyncResource } from 'node:async_hooks';
import type { HeldLocks } from '../locks/held-locks.js';
import { type OuterLock, runInBriefScope } from '../locks/nesting.js';
import type { WaitDeadline } from '../locks/wait-deadline.js';
import { linkedController } from '../support/async.js';
import { now } from '../support/time.js';
import type { Commit } from './protocol/commit.js';
import type { CommitLog } from './protocol/types.js';
import type { CommitIntent } from './protocol/recovery.js';
import { Absent, type Change, type EditOptions, purposeFor, refuseOverSize } from './edit.js';
import { pathOf } from './fs/folder.js';
import { PendingContent } from './pending-content.js';

/** A caller's change, from when it is queued until it is settled. */
export interface PendingEdit {
  change: Change;
  options: EditOptions;
  deadline: WaitDeadline;
  /** The caller's locks and async context, which its function runs in. */
  enclosingLocks: OuterLock[];
  context: AsyncResource;
  retries: number;
  /** Its own failure in this batch. It counts only if the batch commits, because the edit saw uncommitted content. */
  failure?: { error: unknown } | undefined;
  resolve: () => void;
  reject: (reason: unknown) => void;
}

type NextEdit = (accepts: (edit: PendingEdit) => boolean) => PendingEdit | undefined;
type Rewrite = Change & { kind: 'rewrite' };
type Tail = Uint8Array | undefined;

/** A batch takes no more edits after this long, so that other hosts get their turn. */
const BATCH_MS = 50;
const MAX_EDITS = 2000;

/**
 * Applies queued edits under one lock, read and sync, and adds each to `taken`. If it throws, none of those has been
 * applied, unless the error says that the outcome is unknown.
 */
export async function runBatch(commit: Commit, held: HeldLocks, taken: PendingEdit[], next: NextEdit): Promise<void> {
  const tail = await applyEdits(commit, held, taken, next);
  if (commit.ioFailure) throw commit.ioFailure;
  const succeeded = taken.filter(({ failure }) => !failure);
  // A caller who is told that the file has its content must find it there after a power cut, whoever wrote it.
  if (!tail) return commit.confirmUnchanged({ sync: succeeded.some(({ options }) => !options.readOnly) });
  const logged = succeeded.filter(({ options }) => options.log);
  return commit.publish(tail, logged.length > 0 ? combinedLog(logged) : undefined);
}

/** Gives what has yet to be written, or nothing if the file is to stay as it is. */
async function applyEdits(commit: Commit, held: HeldLocks, taken: PendingEdit[], next: NextEdit): Promise<Tail> {
  const deadline = now() + BATCH_MS;
  const content = new PendingContent(commit);
  const { purpose, base, staged } = commit;
  // A replacement can take an append along. The edit that the commit was staged for may have given up since.
  const suits = (edit: PendingEdit): boolean =>
    (purposeFor(edit) === purpose || (purpose === 'replace' && edit.change.kind !== 'remove')) &&
    // A quick attempt is written in one call.
    !(staged.quick && edit.change.kind === 'rewrite');
  const mayFollow = ({ change, options }: PendingEdit): boolean =>
    change.kind !== 'rewrite' && !options.precondition && taken.length < MAX_EDITS && now() < deadline;
  const accepts = (edit: PendingEdit): boolean => suits(edit) && (taken.length === 0 || mayFollow(edit));

  for (let edit; (edit = next(accepts));) {
    const { change, options } = edit;
    taken.push(edit);
    edit.failure = undefined;
    // With no await on the usual path, a batch of synchronous functions makes no promises.
    try {
      // A file that is missing is reported as such, whatever the condition says.
      if (options.mustExist && !base) throw new Absent();
      if (options.precondition) await options.precondition(base);
      options.onApply?.(content.exists);
      if (change.kind === 'remove') return new Uint8Array();
      if (change.kind === 'rewrite') return await rewrite(commit, held, edit, change);
      if (change.kind === 'append') content.append(change.bytes);
      else if (change.kind === 'replace') content.replace(change.bytes);
      else if (change.kind === 'extend')
        content.append(
          await change.apply(
            await content.lastByte(),
            (length) => content.start(length),
            () => content.size,
          ),
        );
      else {
        if (change.maxBytes && base) refuseOverSize(pathOf(staged), base.stat.size, change.maxBytes);
        if (!content.isLoaded) await content.load();
        const result = asCaller(held, edit, () => change.apply(content.current()));
        const bytes = result instanceof Promise ? await result : result;
        if (bytes) content.replace(bytes);
      }
    } catch (error) {
      edit.failure = { error };
    }
  }
  return content.finish();
}

/** No edit follows this one, even if it fails, since it may have written to the staged file. */
async function rewrite(commit: Commit, held: HeldLocks, edit: PendingEdit, change: Rewrite): Promise<Tail> {
  const { signal, unlink } = linkedController(edit.options.signal, held.signal);
  const { base, writer, readStart: start, retireBase } = commit;
  const context = { base, write: writer.write, copyBase: writer.copyBase, start, retireBase, signal, held };
  try {
    const commits = await asCaller(held, edit, () => change.apply(context));
    edit.options.signal?.throwIfAborted();
    return commits ? new Uint8Array() : undefined;
  } catch (error) {
    return void (edit.failure = { error });
  } finally {
    unlink();
  }
}

function asCaller<T>(held: HeldLocks, { enclosingLocks, context }: PendingEdit, work: () => T): T {
  const locks = (): OuterLock[] => held.asOuterLocks({ rewriting: true });
  return context.runInAsyncScope(() => runInBriefScope(locks, enclosingLocks, work));
}

/** Some edits could not record their intents. They fail, and the others go again without them. */
export class IntentsRefused extends Error {
  readonly refusals: Map<PendingEdit, unknown>;

  constructor(refusals: Map<PendingEdit, unknown>) {
    super('an intent was refused');
    this.refusals = refusals;
  }
}

function combinedLog(edits: PendingEdit[]): CommitLog {
  return {
    async recordIntent(intent: CommitIntent) {
      const refusals = new Map<PendingEdit, unknown>();
      await Promise.all(
        edits.map((edit) =>
          edit.options.log!.recordIntent(intent).catch((error: unknown) => refusals.set(edit, error)),
        ),
      );
      if (refusals.size > 0) throw new IntentsRefused(refusals);
    },
    async recordLanded() {
      const results = await Promise.allSettled(edits.map(({ options }) => options.log!.recordLanded()));
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    },
  };
}
