import type { HeldLocks } from '../../locks/held-locks.js';
import type { OuterLock } from '../../locks/nesting.js';
import { type LiveStat, windowLeftMs } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import { asBuffer, joined } from '../../support/bytes.js';
import { fileError, GONE, isErrno } from '../../support/errno.js';
import { hasCode } from '../../support/errors.js';
import { now, pause } from '../../support/time.js';
import { fromWire } from '../../support/wire-error.js';
import { Content } from '../content.js';
import { pathOf } from '../fs/folder.js';
import { newSharedFlag, raiseFlag } from '../io/shared-buffer.js';
import { StagedWriter } from '../staged-writer.js';
import { hasLanded } from './doubt.js';
import { CannotRetire, conflict, OutcomeUnknown, RetryCommit } from './errors.js';
import type { EndedAttempt } from './evict.js';
import { dropGuardedWrite, noteGuardedWrite } from './guarded-writes.js';
import { newAttemptId, type Purpose, purposeOf } from './layout.js';
import type { PublishResult, Staged, StageResult } from './steps.js';
import type { CommitIntent } from './recovery.js';
import type { CommitLog, CommitRequest, CommitServices } from './types.js';

/**
 * - `open`: content is being written.
 * - `sealed`: the staged file is closed, and nobody will ask about it.
 * - `needs verdict`: an intent names it or a rename was tried, so it may end only by a recorded verdict.
 * - `committed`: it is a member of a commit that has been made, and its staged file is no longer ours alone.
 * - `closed`: nothing is left for `close` to do.
 */
type State = 'open' | 'sealed' | 'needs verdict' | 'committed' | 'closed';

interface Confirmation {
  flag: Int32Array;
  answered: Promise<void>;
}

const STAGE_TRIES = 40;

/** One try at replacing a file. It drives the steps of protocol.ts, and keeps the database in step with them. */
export class Commit {
  /** The latest version of the target, read behind the fence. */
  readonly base: Content | undefined;
  readonly writer: StagedWriter;
  readonly staged: Staged;
  readonly #services: CommitServices;
  readonly #held: HeldLocks | undefined;
  readonly #guards: OuterLock[];
  #state: State = 'open';
  #sealed: LiveStat | undefined;
  #isNoted = false;
  #retiresBase = false;
  #mayHaveMoved = false;

  private constructor(
    services: CommitServices,
    held: HeldLocks | undefined,
    guards: OuterLock[],
    { staged, content }: StageResult & { kind: 'staged' },
  ) {
    this.#services = services;
    this.#held = held;
    this.#guards = guards;
    this.staged = staged;
    this.base = content && new Content(services.io, pathOf(staged), content);
    this.writer = new StagedWriter(services.io, staged.descriptor, this.purpose === 'append' ? undefined : this.base);
  }

  get purpose(): Purpose {
    return purposeOf(this.staged.id);
  }

  /** A failed read or write. It spoils the commit, even if the caller's function has caught it. */
  get ioFailure(): Error | undefined {
    return this.writer.failure ?? this.base?.readFailure;
  }

  /** Resolves to the path's real name instead, if that is not the one that is locked. The caller closes the commit. */
  static async stage(
    services: CommitServices,
    held: HeldLocks | undefined,
    { guards = [], ...request }: CommitRequest,
  ): Promise<Commit | string> {
    const onLate = (late?: StageResult): void =>
      void (late?.kind === 'staged' && new Commit(services, held, [], late).close());
    const [folder, name] = splitPath(request.relative);
    const path = childOf(services.info.root, request.relative);
    const ended: EndedAttempt[] = [];
    for (let tries = 0; tries < STAGE_TRIES; tries++) {
      // Without the lock we would only be evicting its rightful holder.
      if (held?.lost) throw new RetryCommit(held.lost);
      const started = now();
      const id = newAttemptId({ key: request.key, name });
      const result = await services.io.call('stage', { id, ended, ...request }, { onLate });
      request.checksPathLater = false;
      if (result.kind === 'staged') return new Commit(services, held, guards, result);
      if (result.kind === 'moved') return result.relative;
      if (result.kind === 'must copy') request.purpose = 'replace';
      if (result.kind === 'needless')
        throw new RetryCommit(conflict(path, 'the file that it is made from keeps vanishing'));
      for (const attempt of result.kind === 'evicted others' ? result.attempts : []) {
        await services.recovery.record(folder, attempt);
        ended.push(attempt);
      }
      // Two writers may keep evicting each other. A random pause about as long as a commit lets one of them finish.
      if (tries > 0) await pause(Math.random() * tries * Math.min(now() - started + 2, 1000));
    }
    throw conflict(path, 'other writers keep staging it without its lock');
  }

  /** Passes the fence and writes nothing. That ends every other attempt at the file, and puts it back if it is hidden. */
  static async repair(services: CommitServices, held: HeldLocks | undefined, request: CommitRequest): Promise<void> {
    const commit = await Commit.stage(services, held, { relative: request.relative, key: request.key });
    if (typeof commit !== 'string') await commit.close();
  }

  /** The first bytes of the base. If another file has its name by now, the look before the commit finds that out. */
  async readStart(length: number): Promise<Buffer> {
    if (!this.base || this.purpose !== 'append') return this.base?.slice(0, length) ?? Buffer.alloc(0);
    const { folder, name } = this.staged;
    return asBuffer(
      await this.#services.io.call('readStartOf', { folder, name, length: Math.min(length, this.base.stat.size) }),
    );
  }

  /** Retires the base when it is replaced, if it was written to within `windowMs`. Gives what is left of that time. */
  retireBase(windowMs: number): number {
    const { base, stat } = this.staged;
    const leftMs = base ? windowLeftMs(base, stat.ctimeMs, windowMs) : 0;
    this.#retiresBase = leftMs > 0;
    return leftMs;
  }

  /** Makes what was written, and then `last`, the file's content. */
  async publish(last: Uint8Array, log?: CommitLog): Promise<void> {
    const { staged } = this;
    const { tail, bytes, confirmation } = await this.#endWriting(last, { seals: log !== undefined });
    if (log) {
      this.#state = 'needs verdict';
      await log.recordIntent(this.#intent());
    }

    // The link count shows whether a `link` took effect. That fails for a file staged from a source, which has two
    // links already.
    const byLink = !staged.base && !log && !staged.backups && staged.descriptor !== undefined;
    const result = await this.#rename({ tail, bytes, byLink, closesFolder: !log }, confirmation);
    this.#mayHaveMoved = result.kind === 'changed' && staged.isPathUnchecked;
    if (result.kind === 'cannot retire') throw new CannotRetire();
    if (result.kind === 'overtaken') this.#state = 'needs verdict';
    if (result.kind === 'changed' || result.kind === 'overtaken')
      throw new RetryCommit(conflict(pathOf(staged), 'a program that takes no lock keeps changing or moving it'));
    if (result.kind === 'unsynced') throw new OutcomeUnknown(pathOf(staged), fromWire(result.error), staged);
    if (result.kind === 'doubtful') await this.#resolveDoubt(fromWire(result.error), byLink);
    else if (!log) this.#state = 'closed';
    // If the outcome cannot be recorded, closing the commit records a verdict from its receipt instead.
    await log?.recordLanded().then(() => (this.#state = 'sealed'), ignore);
  }

  /** Makes a member of a commit of several files ready for that commit. */
  async prepare(): Promise<void> {
    await (
      await this.#endWriting(new Uint8Array(), { seals: true })
    ).confirmation.answered;
  }

  /** Tells a member that its commit is about to be tried, or has been made. */
  leave(how: 'to a verdict' | 'committed'): void {
    this.#state = how === 'committed' ? 'committed' : 'needs verdict';
  }

  /** For a commit that leaves the file as it is. With `sync`, the version that was read is made durable. */
  async confirmUnchanged({ sync }: { sync: boolean }): Promise<void> {
    const { folder, name, isPathUnchecked } = this.staged;
    this.#mayHaveMoved = isPathUnchecked && !(await this.#services.io.call('isFolderInPlace', this.staged));
    if (this.#mayHaveMoved) throw new RetryCommit(conflict(pathOf(this.staged), 'its folder keeps being moved'));
    if (sync && this.base) await this.#services.io.call('syncFile', { folder, name }, { bytes: this.base.stat.size });
    await this.#confirmEnclosingLocks({ willWrite: false });
  }

  /** Cleans up, whatever has happened. What it cannot remove, the next writer evicts. */
  async close(): Promise<void> {
    const { io, recovery, database } = this.#services;
    const staged = this.staged;
    const state = this.#state;
    this.#state = 'closed';
    this.writer.close();
    if (this.base?.bytes === undefined) await this.base?.close();
    if (state === 'needs verdict' || state === 'committed') {
      if (state !== 'committed') await recovery.end({ ...staged, place: staged.folder }).catch(ignore);
      await io.call('closeFolder', staged.folder, { mustRun: true }).catch(ignore);
    } else if (state !== 'closed') {
      const request = { staged, isOpen: state === 'open', mayHaveMoved: this.#mayHaveMoved, sealed: this.#sealed };
      await io.call('discard', request, { mustRun: true }).catch(ignore);
    }
    if (this.#isNoted) await dropGuardedWrite(database, staged.id).catch(ignore);
  }

  /** What a failure from before the rename means for the caller. */
  explain(error: unknown): unknown {
    if (!isErrno(error, ...GONE)) return fileError('WRITE_FAILED', 'write', pathOf(this.staged), error);
    this.#services.onFenced?.();
    return new RetryCommit(this.#held?.lost ?? conflict(pathOf(this.staged), 'other writers keep evicting this one'));
  }

  async #endWriting(
    last: Uint8Array,
    { seals }: { seals: boolean },
  ): Promise<{ tail: Uint8Array; bytes: number; confirmation: Confirmation }> {
    const { staged } = this;
    const tail = joined([...this.writer.unflushed(), last]);
    const bytes = this.writer.flushedBytes + tail.length;
    if (this.base?.bytes === undefined) await this.base?.close();
    const confirmation = this.#confirmOwnLock();
    await this.#confirmEnclosingLocks({ willWrite: true });
    const seal = (): Promise<LiveStat> =>
      this.#services.io.call('sealForIntent', { staged, tail }, { bytes, mustRun: true });
    if (seals) this.#sealed = await this.#sealing(seal);
    return { tail, bytes, confirmation };
  }

  /**
   * Locks are confirmed after staging, so whoever takes one of them from then on finds this commit and evicts it. That
   * matters for a holder who reads the file with another program, and so does not pass the fence first.
   */
  #confirmOwnLock(): Confirmation {
    const flag = newSharedFlag();
    const answered = Promise.resolve(this.#held?.confirm()).then(() => {
      if (!this.#held?.lost) raiseFlag(flag);
    });
    return { flag, answered };
  }

  async #confirmEnclosingLocks({ willWrite }: { willWrite: boolean }): Promise<void> {
    const { database, info } = this.#services;
    const { id, relative, folder } = this.staged;
    if (this.#held?.lost) throw new RetryCommit(this.#held.lost);
    if (willWrite && this.#guards.length > 0) {
      this.#isNoted = true;
      const keys = this.#guards.map(({ key }) => key);
      await noteGuardedWrite(database, keys, { id, shareId: info.id, path: relative, folderIno: folder.stat.exactIno });
    }
    if (this.#held?.isNested || this.#guards.length > 0) await this.#held?.confirmOuterLocks(this.#guards);
  }

  #intent(): CommitIntent {
    const { id, relative, base, stat, folder } = this.staged;
    const isBaseDistinct = base && base.ctimeMs < stat.ctimeMs;
    return {
      id,
      target: relative,
      base: isBaseDistinct ? base : undefined,
      staged: this.#sealed,
      folderIno: folder.stat.exactIno,
    };
  }

  async #rename(
    { tail, bytes, ...how }: { tail: Uint8Array; bytes: number; byLink: boolean; closesFolder: boolean },
    { flag, answered }: Confirmation,
  ): Promise<Exclude<PublishResult, { kind: 'late' }>> {
    const staged = this.staged;
    const onLate = (late?: PublishResult): void => {
      if (late?.kind === 'published' && how.closesFolder) return;
      this.#state = 'needs verdict';
      void this.close();
    };
    for (;;) {
      if (this.#held?.lost) throw new RetryCommit(this.#held.lost);
      const validUntil = this.#held?.validUntil() ?? Infinity;
      const request = {
        staged,
        tail: this.#state === 'open' ? tail : undefined,
        bytes,
        validUntil,
        lockConfirmed: flag,
        retiresBase: this.#retiresBase,
        ...how,
      };
      const result = await this.#sealing(() =>
        this.#services.io.call('publish', request, { bytes, mustRun: true, onLate }),
      ).catch((error: unknown) => {
        if (!hasCode(error, 'SHARE_HUNG')) throw error;
        // The rename may still come. Its note has to stay until then, and `onLate` closes the commit.
        [this.#state, this.#isNoted] = ['closed', false];
        throw new OutcomeUnknown(pathOf(staged), error, staged);
      });
      if (result.kind !== 'late') return result;
      await answered;
    }
  }

  /** The call closes the descriptor even when it fails, unless the share is hung and the call is never started. */
  #sealing<T>(call: () => Promise<T>): Promise<T> {
    this.#services.io.assertResponsive();
    if (this.#state === 'open') this.#state = 'sealed';
    return call();
  }

  /** Returns if the commit took effect in spite of its error. */
  async #resolveDoubt(error: Error, byLink: boolean): Promise<void> {
    this.#state = 'needs verdict';
    const repair = (): Promise<void> => Commit.repair(this.#services, undefined, this.staged);
    const landed = await hasLanded(this.#services, this.staged, { error, byLink, held: this.#held, repair });
    this.#state = 'sealed';
    if (landed) return;
    if (!isErrno(error, 'EEXIST')) throw this.explain(error);
    throw new RetryCommit(conflict(pathOf(this.staged), 'it keeps appearing and disappearing'));
  }
}
