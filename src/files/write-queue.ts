import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { LiveStat } from '../share/file-stat.js';
import { hashKey } from '../share/key.js';
import { splitPath } from '../share/paths.js';
import { atEndOfTick, ignore, onAbort } from '../support/async.js';
import { fileError } from '../support/errno.js';
import { hasCode } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { Commit } from './protocol/commit.js';
import type { CommitRequest, CommitServices } from './protocol/types.js';
import { retry, RetryCommit } from './protocol/errors.js';
import type { RecordFolders } from './protocol/record-folders.js';
import { type Change, isBlind, purposeFor } from './edit.js';
import { IntentsRefused, type PendingEdit, runBatch } from './edit-batch.js';
import { findStaleView, prepareGuardedPaths } from './guarded-paths.js';
import type { Sweeper } from './sweeper.js';

export interface WriteServices extends CommitServices {
  locks: LockManager;
  sweeper: Sweeper;
  recordFolders: RecordFolders;
}

/** All edits in one queue agree on these. */
export type QueuedFile = Pick<CommitRequest, 'given' | 'relative' | 'key' | 'guards'> & { real: string };

const IN_MEMORY: Partial<Record<Change['kind'], CommitRequest['inMemory']>> = {
  transform: 'from the old content',
  replace: 'blind',
};
const MAX_RETRIES = 10;
const INODE_WAIT_MS = 1000;
const OUTAGE_RETRY_MS = 50;

/** The edits that wait for one file in this process, and the batches that apply them. */
export class FileWriteQueue {
  readonly #services: WriteServices;
  readonly #file: QueuedFile;
  /** In order of arrival, each with the way to stop watching its deadline. */
  readonly #waiting = new Map<PendingEdit, (() => void) | undefined>();
  /** Set while the lock is being tried. Edits count as waiting only if that fails: a free lock never times out. */
  #trying = true;
  #allGaveUp: AbortController | undefined;

  constructor(services: WriteServices, file: QueuedFile) {
    this.#services = services;
    this.#file = file;
  }

  add(edit: PendingEdit): void {
    this.#waiting.set(edit, undefined);
    this.#watchDeadline(edit);
  }

  /** Runs batches until nobody waits, then calls `onEnd` at once. If the path leads to another file, `onEnd` gets the edits. */
  async drain(onEnd: (moved?: { relative: string; edits: PendingEdit[] }) => void): Promise<void> {
    while (this.#waiting.size > 0) {
      const relative = await this.#commitNext();
      if (relative !== undefined) return onEnd({ relative, edits: this.#takeAll() });
    }
    onEnd();
  }

  async #commitNext(): Promise<string | undefined> {
    const { real, ...request } = this.#file;
    const started = now();
    let held: HeldLocks | undefined;
    let commit: Commit | undefined;
    let inodeLock: HeldLocks | undefined;
    let taken: PendingEdit[] | undefined;
    let failure: { error: unknown } | undefined;
    try {
      held = await this.#lock();
      if (!held) return undefined;
      if (request.guards?.length) await this.#refuseStaleWrites();
      const [first] = this.#waiting.keys();
      if (!first) return undefined;
      const purpose = purposeFor(first);
      // The callers' functions may read files that an earlier holder has written under this lock. An append has none.
      const guardsPaths = request.given !== undefined && held.guardingKeys().all.length > 0;
      const prepareGuarded = (): Promise<boolean> => prepareGuardedPaths(this.#services.locks, [this.#services], held!);
      let preparing = purpose === 'append' || !guardsPaths ? undefined : prepareGuarded();
      preparing?.catch(ignore);
      // The note lets an agent finish the append of a dead writer. A rule's append needs none, since its job is
      // retried.
      const noting =
        purpose === 'append' && !first.options.log && this.#services.recordFolders.note(splitPath(request.relative)[0]);
      const staged = await Commit.stage(this.#services, held, {
        ...request,
        purpose,
        makeFolder: first.options.makeFolder ?? false,
        isRetry: first.retries > 0,
        inMemory: first.options.fromRule ? undefined : IN_MEMORY[first.change.kind],
      });
      if (typeof staged === 'string') return staged;
      commit = staged;
      if (commit.purpose === 'append' && commit.base!.stat.nlink > 1)
        inodeLock = await this.#lockInode(commit.base!.stat);
      if (commit.purpose !== 'append' && guardsPaths) preparing ??= prepareGuarded();
      await preparing?.catch((error: unknown) => Promise.reject(held?.lost ? new RetryCommit(held.lost) : error));
      if (noting) await noting;
      await runBatch(commit, held, (taken = []), (accepts) => this.#takeNext(accepts));
    } catch (error) {
      failure = { error: commit ? commit.explain(error) : fileError('WRITE_FAILED', 'write', real, error) };
    } finally {
      await commit?.close();
      if (inodeLock) await inodeLock.release();
      if (held) this.#services.sweeper.usedFor(splitPath(request.relative)[0], now() - started);
      if (held) await release(held);
    }

    this.#trying = true;
    const edits = taken ?? this.#takeAll();
    if (failure) await this.#retryOrFail(edits, failure.error);
    else for (const edit of edits) answer(edit);
    return undefined;
  }

  /** Resolves to nothing if every caller has given up meanwhile, or the database is away. */
  async #lock(): Promise<HeldLocks | undefined> {
    const [first] = this.#waiting.keys();
    // If the first caller cannot give up, the wait for the lock never has to be cancelled.
    const mayGiveUp = first?.options.timeout !== undefined || first?.options.signal !== undefined;
    const allGaveUp = (this.#allGaveUp = mayGiveUp ? new AbortController() : undefined);
    try {
      return await this.#services.locks.acquire([{ key: this.#file.key, path: this.#file.real }], {
        outer: first?.enclosingLocks,
        signal: allGaveUp?.signal,
        heldFor: 'change',
        onWait: () => this.#startWaiting(),
      });
    } catch (error) {
      if (allGaveUp?.signal.aborted) return undefined;
      if (!hasCode(error, 'DATABASE_UNREACHABLE')) throw error;
      // An edit with a timeout waits out an outage for that long, and its own deadline ends the wait.
      this.#reject(({ options }) => !options.timeout, error);
      if (this.#waiting.size > 0) await pause(OUTAGE_RETRY_MS);
      return undefined;
    } finally {
      this.#allGaveUp = undefined;
    }
  }

  /** Each name of a file has its own lock, so appends in place through two of them need one more to take turns. */
  #lockInode({ exactIno }: LiveStat): Promise<HeldLocks> {
    const [{ locks, info }, path] = [this.#services, this.#file.real];
    const target = { key: hashKey(`pathlock:inode:${info.id}:${exactIno}`), path };
    return locks.acquire([target], { outer: [], timeout: INODE_WAIT_MS, heldFor: 'change' }).catch((error: unknown) => {
      throw hasCode(error, 'TIMEOUT') ? retry(path, 'it is being appended to under another of its names') : error;
    });
  }

  /** This has to come before the staging, which refreshes this host's view. */
  async #refuseStaleWrites(): Promise<void> {
    const blind = [...this.#waiting.keys()].find(isBlind);
    const refusal = blind && (await findStaleView(this.#services, this.#file.relative, blind.enclosingLocks));
    if (refusal) this.#reject(isBlind, refusal);
  }

  #reject(isAffected: (edit: PendingEdit) => boolean, error: unknown): void {
    for (const edit of [...this.#waiting.keys()].filter(isAffected)) {
      this.#remove(edit);
      edit.reject(error);
    }
  }

  /** Edits that are retried go to the front, after a pause that grows with each retry. */
  async #retryOrFail(edits: PendingEdit[], error: unknown): Promise<void> {
    const again = edits.filter((edit) => {
      if (error instanceof IntentsRefused) {
        if (error.refusals.has(edit)) edit.reject(error.refusals.get(edit));
        return !error.refusals.has(edit);
      }
      if (error instanceof RetryCommit && ++edit.retries <= MAX_RETRIES) return true;
      edit.reject(error instanceof RetryCommit ? error.reason : error);
      return false;
    });
    const later = [...this.#waiting];
    this.#waiting.clear();
    for (const edit of again) this.add(edit);
    for (const [edit, stopWatching] of later) this.#waiting.set(edit, stopWatching);
    const retries = again[0]?.retries ?? 0;
    if (retries > 1) await pause(Math.random() * 2 ** retries);
  }

  #takeNext(accepts: (edit: PendingEdit) => boolean): PendingEdit | undefined {
    for (const edit of this.#waiting.keys()) {
      if (!accepts(edit)) break;
      this.#remove(edit);
      if (edit.options.signal?.aborted) {
        edit.reject(edit.options.signal.reason);
        continue;
      }
      // This edit may be slow, so the timeouts of the edits behind it start to count.
      if (edit.change.kind === 'transform' || edit.change.kind === 'rewrite') this.#startWaiting();
      return edit;
    }
    this.#startWaiting();
    return undefined;
  }

  #takeAll(): PendingEdit[] {
    const edits = [...this.#waiting.keys()];
    for (const edit of edits) this.#remove(edit);
    return edits;
  }

  #remove(edit: PendingEdit): void {
    this.#waiting.get(edit)?.();
    this.#waiting.delete(edit);
    edit.deadline.stop();
  }

  #startWaiting(): void {
    if (!this.#trying) return;
    this.#trying = false;
    for (const edit of this.#waiting.keys()) this.#watchDeadline(edit);
  }

  #watchDeadline(edit: PendingEdit): void {
    const { timeout, signal, onWait } = edit.options;
    if (timeout === undefined && !signal && !onWait) return;
    const giveUp = (reason: unknown): void => {
      this.#remove(edit);
      edit.reject(reason);
      if (this.#waiting.size === 0) this.#allGaveUp?.abort();
    };
    try {
      const ended = this.#trying ? edit.deadline.start() : edit.deadline.startWaiting(this.#file.real);
      if (this.#waiting.get(edit)) return;
      this.#waiting.set(
        edit,
        onAbort(ended, () => giveUp(ended?.reason)),
      );
    } catch (error) {
      giveUp(error);
    }
  }
}

function answer({ failure, resolve, reject }: PendingEdit): void {
  if (failure) reject(failure.error);
  else resolve();
}

/** Callers need not wait for the unlock, but it has to be on its way: their next step may block this thread. */
function release(held: HeldLocks): Promise<void> {
  const released = held.release();
  return held.unlocksInOrder ? new Promise(atEndOfTick) : released;
}
