import type { HeldLocks } from '../../locks/held-locks.js';
import type { OuterLock } from '../../locks/nesting.js';
import { type LiveStat, windowLeftMs } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import { fileError, GONE, isErrno } from '../../support/errno.js';
import { now, pause } from '../../support/time.js';
import type { Content } from '../content.js';
import { pathOf } from '../fs/folder.js';
import { StagedWriter } from '../staged-writer.js';
import { assertStaged } from './backups.js';
import { cleanUp, discard, type Doubt, hasLanded } from './doubt.js';
import { CannotRetire, OutcomeUnknown, placeOf, retry, RetryCommit } from './errors.js';
import { type EndedAttempt, receiptName } from './evict.js';
import { stage } from './fence.js';
import { dropGuardedWrite, noteGuardedWrite } from './guarded-writes.js';
import { BASE, type Purpose, purposeOf, QUICK, STAGING_FOLDER } from './layout.js';
import { isAsRead, publish, type PublishOptions, sealForIntent } from './publish.js';
import { syncFile } from './recovery.js';
import type { CommitLog, CommitRequest, CommitServices, Staged } from './types.js';
import { publishQuickly, stageQuickly } from './update.js';

/**
 * What is left for `close` to do.
 * - `discard`: nobody will ask about the attempt.
 * - `tidy`: the same, after its outcome has been settled.
 * - `verdict`: an intent names it or a rename was tried, so it may end only by a recorded verdict.
 */
type Ending = 'discard' | 'tidy' | 'verdict' | 'nothing';

const STAGE_TRIES = 40;

/** One try at changing a file. It takes the quick or the general path, and keeps the database in step with it. */
export class Commit {
  /** The target as it was read. */
  readonly base: Content | undefined;
  readonly writer: StagedWriter;
  readonly staged: Staged;
  readonly #services: CommitServices;
  readonly #held: HeldLocks | undefined;
  readonly #guards: OuterLock[];
  #ending: Ending = 'discard';
  #sealed: LiveStat | undefined;
  /** Present once the outcome has been in doubt. */
  #settle: (() => Promise<boolean>) | undefined;
  #isClosed = false;
  #isNoted = false;
  #retiresBase = false;
  #mayHaveMoved = false;

  private constructor(services: CommitServices, held: HeldLocks | undefined, guards: OuterLock[], staged: Staged) {
    [this.#services, this.#held, this.#guards, this.staged, this.base] = [services, held, guards, staged, staged.base];
    this.writer = new StagedWriter(staged.file, this.purpose === 'append' ? undefined : this.base);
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
    const path = childOf(services.info.root, request.relative);
    const isUsual = request.inMemory && !request.isRetry && !held?.lost;
    const quick = isUsual && (await stageQuickly(services, held, request));
    if (quick) return new Commit(services, held, guards, quick);

    const ended: EndedAttempt[] = [];
    for (let tries = 0; tries < STAGE_TRIES; tries++) {
      // Without the lock we would only be evicting its rightful holder.
      if (held?.lost) throw new RetryCommit(held.lost);
      const started = now();
      const result = await stage(services, request, ended);
      if (result.kind === 'staged') return new Commit(services, held, guards, result.staged);
      if (result.kind === 'moved') return result.relative;
      if (result.kind === 'must copy') request.purpose = 'replace';
      if (result.kind === 'needless') throw retry(path, 'the file that it is made from keeps vanishing');
      request.isRetry ||= result.kind === 'again';
      // Two writers may keep evicting each other. A random pause about as long as a commit lets one of them finish.
      if (tries > 0) await pause(Math.random() * tries * Math.min(now() - started + 2, 1000));
    }
    throw retry(path, 'other writers keep staging it without its lock').reason;
  }

  /** Passes the fence and writes nothing. That ends every other attempt at the file, and puts it back if it is hidden. */
  static async repair(
    services: CommitServices,
    held: HeldLocks | undefined,
    { relative, key }: CommitRequest,
  ): Promise<void> {
    const commit = await Commit.stage(services, held, { relative, key });
    if (typeof commit !== 'string') await commit.close();
  }

  /** The first bytes of the base. If another file has its name by now, the look before the commit finds that out. */
  readonly readStart = async (length: number): Promise<Buffer> => {
    if (!this.base || this.purpose !== 'append') return this.base?.slice(0, length) ?? Buffer.alloc(0);
    await using file = this.base.stat.size > 0 ? await this.staged.folder.openLatest(this.staged.name) : undefined;
    return (await file?.read(0, Math.min(length, this.base.stat.size))) ?? Buffer.alloc(0);
  };

  /** Retires the base when it is replaced, if it was written to within `windowMs`. Gives what is left of that time. */
  readonly retireBase = (windowMs: number): number => {
    const leftMs = this.base ? windowLeftMs(this.base.stat, this.staged.stat.ctimeMs, windowMs) : 0;
    this.#retiresBase = leftMs > 0;
    return leftMs;
  };

  /** Makes what was written, and then `last`, the file's content. */
  async publish(last: Uint8Array, log?: CommitLog): Promise<void> {
    const { staged } = this;
    const tail = this.writer.withUnflushed(last);
    const options = await this.#endWriting(log);
    if (log) {
      this.#sealed = await sealForIntent(staged, tail);
      this.#ending = 'verdict';
      const base = this.base && this.base.stat.ctimeMs < staged.stat.ctimeMs ? this.base.stat : undefined;
      const { id, relative: target, folderIno } = placeOf(staged);
      const inode = (this.purpose === 'append' ? this.base!.stat : this.#sealed).exactIno;
      await log.recordIntent({ id, target, base, staged: this.#sealed, folderIno, inode });
    }

    const publishing = (staged.quick ? publishQuickly : publish)(this.#services.tree, staged, tail, options);
    const result = await publishing.catch((error: unknown) => ({ kind: 'failed' as const, error }));
    if (result.kind === 'cannot retire') throw new CannotRetire();
    if (result.kind === 'unsynced') throw new OutcomeUnknown(staged, result.error);
    if (result.kind === 'overtaken') this.#ending = 'verdict';
    if (result.kind !== 'published') {
      const error = 'error' in result ? result.error : this.#changed();
      if (result.kind !== 'doubtful' && (await this.#withdraw())) throw error;
      await this.#resolveDoubt({ error, byLink: options.byLink, wasTried: result.kind === 'doubtful' });
    } else if (!log) this.#ending = 'nothing';
    // If the outcome cannot be recorded, closing the commit records a verdict from its receipt instead.
    await log?.recordLanded().then(() => (this.#ending = 'tidy'), ignore);
  }

  /** Makes a member of a commit of several files ready for that commit. */
  async prepare(): Promise<void> {
    const tail = this.writer.withUnflushed(new Uint8Array());
    const { lockConfirmed } = await this.#endWriting();
    this.#sealed = await sealForIntent(this.staged, tail);
    await lockConfirmed;
  }

  /** Tells a member that its commit is about to be tried, or has been made. Its staged file is then no longer ours alone. */
  leave(how: 'to a verdict' | 'committed'): void {
    this.#ending = how === 'committed' ? 'nothing' : 'verdict';
  }

  /** For a commit that leaves the file as it is. With `sync`, the version that was read is made durable. */
  async confirmUnchanged({ sync }: { sync: boolean }): Promise<void> {
    // A quick attempt has yet to prove that it has read the latest version.
    if (this.staged.quick && !(await isAsRead(this.#services.tree, this.staged))) throw this.#changed();
    // If this attempt has been evicted, the absence may be that of its successor's rename.
    if (!this.base) await assertStaged(this.staged.staging, this.staged.id);
    if (sync && this.base) await syncFile(this.staged, this.base.stat.size);
    await this.#confirmEnclosingLocks({ willWrite: false });
  }

  /** Cleans up, whatever has happened. What it cannot remove, the next writer evicts. */
  async close(): Promise<void> {
    const { staged } = this;
    if (this.#isClosed) return;
    this.#isClosed = true;
    await staged.quick?.hasAllAttributes;
    await this.base?.close();
    const closing = staged.file?.closeQuietly();
    // A published file is on disk, so nobody has to wait for its close.
    if (this.#ending !== 'nothing') await closing;
    const hasEnded = await cleanUp(this.#services.tree, staged, () => this.#end());
    // The sweeper goes by path, and so would not find a folder that has been moved.
    if (this.#mayHaveMoved) await staged.folder.removeIfEmpty(STAGING_FOLDER).catch(ignore);
    for (const folder of [staged.folder, staged.staging, staged.aside]) folder?.release();
    // While its rename may still come, the note has to stay.
    if (this.#isNoted && (hasEnded || this.#ending !== 'verdict'))
      await dropGuardedWrite(this.#services.database, staged.id).catch(ignore);
  }

  /** What a failure from before the rename means for the caller. */
  explain(error: unknown): unknown {
    if (!isErrno(error, ...GONE)) return fileError('WRITE_FAILED', 'write', pathOf(this.staged), error);
    this.#services.onFenced?.();
    const lost = this.#held?.lost;
    return lost ? new RetryCommit(lost) : retry(pathOf(this.staged), 'other writers keep evicting this one');
  }

  async #end(): Promise<unknown> {
    const { staged } = this;
    if (this.#ending === 'nothing') return undefined;
    if (this.#ending === 'verdict') return this.#settle?.() ?? this.#services.recovery.end(staged);
    if (this.#sealed) await staged.staging.unlinkIfThere(receiptName(staged.id, this.#sealed));
    return discard(this.#services, staged, { wasEnded: this.#ending === 'tidy' });
  }

  #changed(): RetryCommit {
    this.#mayHaveMoved = this.staged.quick !== undefined;
    return retry(pathOf(this.staged), 'a program that takes no lock keeps changing or moving it');
  }

  /**
   * Locks are confirmed after staging, so whoever takes one of them from then on finds this commit and evicts it. That
   * matters for a holder who reads the file with another program, and so does not pass the fence first.
   */
  async #endWriting(log?: CommitLog): Promise<PublishOptions> {
    const { quick, backups, file } = this.staged;
    const lockConfirmed = quick?.lockConfirmed ?? Promise.resolve(this.#held?.confirm());
    await this.base?.close();
    await this.#confirmEnclosingLocks({ willWrite: true });
    // The link count shows whether a `link` took effect. That fails for a file staged from a source, which has two already.
    const byLink = !this.base && !log && !backups && file !== undefined;
    const locks = { lockConfirmed, isLocked: () => !this.#held?.lost, assertLocked: () => this.#assertLocked() };
    return { ...locks, byLink, retiresBase: this.#retiresBase, keepsEvidence: log !== undefined };
  }

  #assertLocked(): void {
    if (this.#held?.lost) throw new RetryCommit(this.#held.lost);
  }

  async #confirmEnclosingLocks({ willWrite }: { willWrite: boolean }): Promise<void> {
    const { database, info } = this.#services;
    this.#assertLocked();
    if (willWrite && this.#guards.length > 0) {
      this.#isNoted = true;
      const { id, relative: path, folderIno } = placeOf(this.staged);
      const keys = this.#guards.map(({ key }) => key);
      await noteGuardedWrite(database, keys, { id, shareId: info.id, path, folderIno });
    }
    if (this.#held?.isNested || this.#guards.length > 0) await this.#held?.confirmOuterLocks(this.#guards);
  }

  /** Whether an attempt that never came to its rename has certainly failed. An evictor may publish a quick one. */
  async #withdraw(): Promise<boolean> {
    const { id, file, staging } = this.staged;
    if (!id.endsWith(QUICK)) return true;
    await file?.closeQuietly();
    try {
      await staging.unlink(id);
      this.#ending = 'nothing';
      await staging.unlinkIfThere(id + BASE);
    } catch {
      // Only a verdict can tell.
    }
    return this.#ending === 'nothing';
  }

  /** Returns if the commit took effect in spite of its error. */
  async #resolveDoubt(doubt: Pick<Doubt, 'error' | 'byLink' | 'wasTried'>): Promise<void> {
    const { error } = doubt;
    this.#ending = 'verdict';
    const repair = (): Promise<void> => Commit.repair(this.#services, undefined, this.staged);
    this.#settle = () => hasLanded(this.#services, this.staged, { ...doubt, held: this.#held, repair });
    const landed = await this.#settle();
    this.#ending = 'tidy';
    if (landed) return;
    if (!isErrno(error, 'EEXIST')) throw this.explain(error);
    throw retry(pathOf(this.staged), 'it keeps appearing and disappearing');
  }
}
