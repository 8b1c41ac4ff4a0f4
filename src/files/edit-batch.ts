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

/** A batch takes no more edits after this long, so that other hosts get their turn. */
const BATCH_MS = 50;
const MAX_EDITS = 2000;

/** Applies queued edits under one lock, read and sync. */
export class EditBatch {
  readonly taken: PendingEdit[] = [];
  readonly #commit: Commit;
  readonly #held: HeldLocks;

  constructor(commit: Commit, held: HeldLocks) {
    this.#commit = commit;
    this.#held = held;
  }

  /** If it throws, none of `taken` has been applied, unless the error says that the outcome is unknown. */
  async run(next: (accepts: (edit: PendingEdit) => boolean) => PendingEdit | undefined): Promise<void> {
    const deadline = now() + BATCH_MS;
    const content = new PendingContent(this.#commit);
    const { purpose, base, staged } = this.#commit;
    // A replacement can take an append along. The edit that the commit was staged for may have given up since.
    const suits = (edit: PendingEdit): boolean =>
      (purposeFor(edit) === purpose || (purpose === 'replace' && edit.change.kind !== 'remove')) &&
      // A quick attempt is written in one call.
      !(staged.quick && edit.change.kind === 'rewrite');
    const mayFollow = ({ change, options }: PendingEdit): boolean =>
      change.kind !== 'rewrite' && !options.precondition && this.taken.length < MAX_EDITS && now() < deadline;
    const accepts = (edit: PendingEdit): boolean => suits(edit) && (this.taken.length === 0 || mayFollow(edit));

    for (let edit; (edit = next(accepts));) {
      const { change, options } = edit;
      this.taken.push(edit);
      // A file that is missing is reported as such, whatever the condition says.
      if (options.mustExist && !base) edit.failure = { error: new Absent() };
      else
        edit.failure =
          options.precondition &&
          (await options.precondition(base).then(
            () => undefined,
            (error: unknown) => ({ error }),
          ));
      if (edit.failure) continue;
      options.onApply?.(content.exists);
      if (change.kind === 'append') content.append(change.bytes);
      else if (change.kind === 'extend') await this.#extend(edit, change, content);
      else if (change.kind === 'replace') content.replace(change.bytes);
      else if (change.kind === 'remove') return this.#finish(new Uint8Array());
      else if (change.kind === 'rewrite')
        return this.#finish((await this.#rewrite(edit, change)) ? new Uint8Array() : undefined);
      else {
        // With no await on the usual path, a batch of synchronous functions makes no promises.
        try {
          if (change.maxBytes && base) refuseOverSize(pathOf(staged), base.stat.size, change.maxBytes);
          if (!content.isLoaded) await content.load();
          const result = this.#asCaller(edit, () => change.apply(content.current()));
          const bytes = result instanceof Promise ? await result : result;
          if (bytes) content.replace(bytes);
        } catch (error) {
          edit.failure = { error };
        }
      }
    }
    return this.#finish(await content.finish());
  }

  async #extend(edit: PendingEdit, { apply }: Change & { kind: 'extend' }, content: PendingContent): Promise<void> {
    const lastByte = await content.lastByte();
    try {
      content.append(await apply(lastByte, (length) => content.start(length)));
    } catch (error) {
      edit.failure = { error };
    }
  }

  async #rewrite(edit: PendingEdit, { apply }: Change & { kind: 'rewrite' }): Promise<boolean> {
    const stop = linkedController(edit.options.signal, this.#held.signal);
    const write = (bytes: Uint8Array): Promise<void> => this.#commit.writer.write(bytes);
    const copyBase = (): Promise<void> => this.#commit.writer.copyBase();
    const retireBase = (windowMs: number): number => this.#commit.retireBase(windowMs);
    try {
      const commits = await this.#asCaller(edit, () =>
        apply({
          start: (length) => this.#commit.readStart(length),
          base: this.#commit.base,
          write,
          copyBase,
          retireBase,
          signal: stop.signal,
          held: this.#held,
        }),
      );
      edit.options.signal?.throwIfAborted();
      return commits;
    } catch (error) {
      edit.failure = { error };
      return false;
    } finally {
      stop.unlink();
    }
  }

  #finish(tail: Uint8Array | undefined): Promise<void> {
    if (this.#commit.ioFailure) throw this.#commit.ioFailure;
    const succeeded = this.taken.filter(({ failure }) => !failure);
    // A caller who is told that the file has its content must find it there after a power cut, whoever wrote it.
    if (!tail) return this.#commit.confirmUnchanged({ sync: succeeded.some(({ options }) => !options.readOnly) });
    const logged = succeeded.filter(({ options }) => options.log);
    return this.#commit.publish(tail, logged.length > 0 ? combinedLog(logged) : undefined);
  }

  #asCaller<T>({ enclosingLocks, context }: PendingEdit, work: () => T): T {
    const locks = (): OuterLock[] => this.#held.asOuterLocks({ rewriting: true });
    return context.runInAsyncScope(() => runInBriefScope(locks, enclosingLocks, work));
  }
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
