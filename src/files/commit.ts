import type { HeldLocks } from '../locks/held-locks.js';
import type { FileStat } from '../share/file-stat.js';
import { ignore } from '../support/async.js';
import { joined } from '../support/bytes.js';
import { fileError, GONE, isErrno } from '../support/errno.js';
import { hasCode, messageOf, PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { fromWire } from '../support/wire-error.js';
import { Content } from './content.js';
import type { IoThreadPool } from './io-thread-pool.js';
import type { Evictions } from './evictions.js';
import { type Attempt, folderOf, newAttemptId } from './io/names.js';
import type { PublishResult } from './io/publish.js';
import type { Staged, StageRequest, StageResult } from './io/stage.js';
import { takeSharedBuffer, returnSharedBuffer, SHARED_BUFFER_BYTES } from './shared-buffer.js';

export interface CommitServices {
  io: IoThreadPool;
  evictions: Evictions;
  /** Called when the fence has stopped a commit of ours. */
  onFenced?: (() => void) | undefined;
}

/** What a recorded intent needs to know, to find out later whether its commit happened. */
export interface CommitIntent extends Attempt {
  /** The target before the commit, if no later version could look the same. */
  base: FileStat | undefined;
}

/** The commit certainly did not land, and a fresh one may. `reason` is for when the caller stops trying. */
export class RetryCommit extends Error {
  readonly reason: PathlockError;

  constructor(reason: PathlockError) {
    super(reason.message);
    this.reason = reason;
  }
}

const STAGE_TRIES = 40;

/**
 * One try at replacing a file, from the fence to the folder's sync:
 *   open -> sealed -> published, or at any point before that, abandoned.
 * Once an intent names it, it is `watched`, and can then be abandoned only by a recorded eviction.
 */
export class Commit {
  /** The latest version of the target, read behind the fence. */
  readonly base: Content | undefined;
  readonly #services: CommitServices;
  readonly #held: HeldLocks;
  readonly #staged: Staged;
  #state: 'open' | 'sealed' | 'watched' | 'over' = 'open';
  #written = 0;
  #buffer: Buffer | undefined;
  #gathered = 0;
  #writeFailure: Error | undefined;

  private constructor(
    services: CommitServices,
    held: HeldLocks,
    { staged, content }: StageResult & { kind: 'staged' },
  ) {
    this.#services = services;
    this.#held = held;
    this.#staged = staged;
    this.base = content && new Content(services.io, staged.target, content);
  }

  /** Resolves to the path's real name instead, if that is not the one that is locked. */
  static async stage(
    services: CommitServices,
    held: HeldLocks,
    request: Omit<StageRequest, 'id' | 'stopped'>,
  ): Promise<Commit | string> {
    const onLate = (late?: StageResult): void =>
      void (late?.kind === 'staged' && new Commit(services, held, late).abandon());
    const stopped: string[] = [];
    for (let tries = 0; tries < STAGE_TRIES; tries++) {
      // Without the lock we would only be evicting its rightful holder.
      if (held.lost) throw new RetryCommit(held.lost);
      const started = now();
      const result = await services.io.call(
        'stage',
        { id: newAttemptId(request.key), stopped, ...request },
        { onLate },
      );
      if (result.kind === 'staged') return new Commit(services, held, result);
      if (result.kind === 'moved') return result.relative;
      if (result.kind === 'rivals') {
        for (const { attempt, eviction } of result.found) {
          await services.evictions.record(attempt, eviction);
          stopped.push(attempt.id);
        }
      }
      // Two writers that keep evicting each other have to drift apart by the time that a commit takes here.
      if (tries > 0) await pause(Math.random() * tries * Math.min(now() - started + 2, 1000));
    }
    throw conflict(request.given, 'other writers keep staging it without holding its lock');
  }

  get ioFailure(): Error | undefined {
    return this.#writeFailure ?? this.base?.readFailure;
  }

  /** The caller may reuse `bytes` once this resolves. */
  async write(bytes: Uint8Array): Promise<void> {
    for (let rest = bytes; rest.length > 0;) {
      const part = rest.subarray(0, SHARED_BUFFER_BYTES - this.#gathered);
      (this.#buffer ??= takeSharedBuffer()).set(part, this.#gathered);
      rest = rest.subarray(part.length);
      if ((this.#gathered += part.length) === SHARED_BUFFER_BYTES) await this.#flush();
    }
  }

  /** Comes before any `write`. */
  async copyBase(): Promise<void> {
    if (this.base?.bytes) await this.write(this.base.bytes);
    else if (this.base) await this.#writing(this.base.copyTo(this.#staged.descriptor));
  }

  /** Makes what was written, and then `last`, the file's content. `recordIntent` runs once that is safely on disk. */
  async publish(last: Uint8Array, recordIntent?: (intent: CommitIntent) => Promise<void>): Promise<void> {
    const { io, evictions } = this.#services;
    const staged = this.#staged;
    const tail = this.#buffer ? joined([this.#buffer.subarray(0, this.#gathered), last]) : last;
    const bytes = this.#written + tail.length;
    if (this.base?.bytes === undefined) await this.base?.close();
    await this.assertStillLocked();
    if (recordIntent) {
      await this.#sealing(() => io.call('sealForIntent', { staged, tail }, { bytes, mustRun: true }));
      this.#state = 'watched';
      const { target, id, base, facts } = staged;
      await recordIntent({ target, id, base: base && base.ctimeMs < facts.ctimeMs ? base : undefined });
    }
    const byRename = recordIntent !== undefined;
    const onLate = (): void => void evictions.settle(staged).catch(ignore);
    let result: PublishResult;
    do {
      if (this.#held.lost) throw new RetryCommit(this.#held.lost);
      const request = {
        staged,
        tail: this.#state === 'open' ? tail : undefined,
        validUntil: this.#held.validUntil(),
        byRename,
      };
      result = await this.#sealing(() => io.call('publish', request, { bytes, mustRun: true, onLate })).catch(
        (error: unknown) => {
          if (!hasCode(error, 'SHARE_HUNG')) throw error;
          this.#state = 'over';
          throw outcomeUnknown(staged.target, error);
        },
      );
    } while (result.kind === 'late');

    if (result.kind === 'changed')
      throw new RetryCommit(conflict(staged.target, 'a program that takes no lock keeps changing it'));
    this.#state = 'over';
    if (result.kind === 'unsynced') throw outcomeUnknown(staged.target, fromWire(result.error));
    if (result.kind === 'doubtful') await this.#resolveDoubt(fromWire(result.error), !staged.base && !byRename);
  }

  /** An outer lock is confirmed after staging: whoever takes it from then on will evict this commit. */
  async assertStillLocked(): Promise<void> {
    if (this.#held.lost) throw new RetryCommit(this.#held.lost);
    if (this.#held.isNested) await this.#held.confirmOuterLocks();
  }

  /** Cleans up, unless the commit was published. What it cannot remove, the next writer evicts. */
  async abandon(): Promise<void> {
    const { io, evictions } = this.#services;
    const state = this.#state;
    this.#state = 'over';
    if (this.#buffer && !this.#writeFailure) returnSharedBuffer(this.#buffer);
    this.#buffer = undefined;
    if (this.base?.bytes === undefined) await this.base?.close();
    if (state === 'watched') await evictions.settle(this.#staged).catch(ignore);
    else if (state !== 'over') {
      const descriptor = state === 'open' ? this.#staged.descriptor : undefined;
      await io.call('discard', { ...this.#staged, descriptor }, { mustRun: true }).catch(ignore);
    }
  }

  /** What a failure from before the rename means for the caller. */
  explain(error: unknown): unknown {
    if (!isErrno(error, ...GONE)) return fileError('WRITE_FAILED', 'write', this.#staged.target, error);
    return this.#fenced();
  }

  async #flush(): Promise<void> {
    const request = { descriptor: this.#staged.descriptor, bytes: this.#buffer! };
    this.#gathered = 0;
    await this.#writing(this.#services.io.call('write', request).then(() => SHARED_BUFFER_BYTES));
  }

  async #writing(written: Promise<number>): Promise<void> {
    try {
      this.#written += await written;
    } catch (error) {
      throw (this.#writeFailure = error as Error);
    }
  }

  /** The call closes the descriptor even when it fails, unless a hung share refuses it at the door. */
  #sealing<T>(call: () => Promise<T>): Promise<T> {
    this.#services.io.assertResponsive();
    if (this.#state === 'open') this.#state = 'sealed';
    return call();
  }

  /** Returns if the rename or link took effect in spite of its error. */
  async #resolveDoubt(error: Error, byLink: boolean): Promise<void> {
    const { io, evictions } = this.#services;
    const { target, facts } = this.#staged;
    const landed = await (async (): Promise<boolean | undefined> => {
      let eviction = await io.call('evict', this.#staged);
      if (eviction === 'gone') eviction = await evictions.recall(this.#staged);
      else await evictions.record(this.#staged, eviction).catch(ignore);
      if (eviction !== 'gone') return byLink && eviction === 'linked';
      // No record could also mean one lost in a failover, so landing takes proof: our inode, under our lock.
      return ((await io.call('statLatest', target))?.ino === facts.ino && !this.#held.lost) || undefined;
    })().catch(() => undefined);

    if (landed === undefined) throw outcomeUnknown(target, error);
    if (!landed)
      throw isErrno(error, 'EEXIST')
        ? new RetryCommit(conflict(target, 'it keeps appearing and disappearing'))
        : this.explain(error);
    await io.call('syncFolder', folderOf(target)).catch((cause: unknown) => {
      throw outcomeUnknown(target, cause);
    });
  }

  #fenced(): RetryCommit {
    this.#services.onFenced?.();
    return new RetryCommit(this.#held.lost ?? conflict(this.#staged.target, 'other writers keep evicting this one'));
  }
}

function conflict(path: string, why: string): PathlockError {
  return new PathlockError('CONFLICT', `cannot update ${path}: ${why}`, {
    hint: 'Make every program that writes it use pathlock, with the same database. This update was not applied.',
    path,
  });
}

function outcomeUnknown(path: string, cause: unknown): PathlockError {
  return new PathlockError(
    'OUTCOME_UNKNOWN',
    `cannot tell whether the update of ${path} took effect: ${messageOf(cause)}`,
    {
      hint: 'The file is whole, in its old or its new version. Look at it before you repeat the update.',
      path,
      cause,
    },
  );
}
