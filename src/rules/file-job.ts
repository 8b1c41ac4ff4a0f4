import { filePlaceholders, type Placeholders } from '../config/placeholders.js';
import { WouldEmpty } from '../files/edit.js';
import type { HeldLocks } from '../locks/held-locks.js';
import { type Job, Postpone } from '../queue/job.js';
import { settlingMs } from '../share/file-stat.js';
import { childOf, relativeTo } from '../share/paths.js';
import { ignore } from '../support/async.js';
import { fileError, isErrno } from '../support/errno.js';
import { hasCode, messageOf } from '../support/errors.js';
import { act, type ActionResult } from './actions/act.js';
import { noteChange, noteVersion } from './batch-job.js';
import { openDelivery } from './bundle-version.js';
import { failureAlert } from './chores/chores.js';
import { asPostponement } from './classify-error.js';
import type { RuleContext } from './context.js';
import { dispose, intendDisposal, resumeDisposal } from './disposal.js';
import type { HistoryEntry } from './history/entry.js';
import { withdrawChange } from './history/file-changes.js';
import { readTrace } from './history/queries.js';
import { jobIdOf } from './history/row.js';
import { resolveIntent } from './intents.js';
import { withinTotal, withJobLock } from './job-lock.js';
import { AttemptFailed, type FileMessage, SPARE_ATTEMPTS, Superseded, WAITING } from './jobs.js';
import { recallEarlierVisit } from './late-writes/put-back.js';
import { findDisagreements, listAgents } from './presence.js';
import { Invocation } from './program.js';
import { reportChanges } from './report-changes.js';
import { awaitRerun, changesItsInput, MAX_RUNS, noteRerun } from './reruns.js';
import { supersedeFailures } from './set-aside-table.js';
import type { Version } from './version.js';

const LOOK_AGAIN_MS = 100;
const DISPUTED_RETRY_MS = 1000;
const UNREADABLE_RETRY_MS = 2000;

/** What has become of a job's file. One that has `changed` has been reported again. */
export type FileResult = 'done' | 'failed' | 'absent' | 'changed' | 'not ready';

/**
 * Handles one change of one file, under its lock. Any step may be the last before a crash, and any may be repeated. If the
 * rule has an order, a job that does not have the file's turn only gets it one.
 */
export async function runFileJob(
  context: RuleContext,
  job: Job<FileMessage>,
  { hasTurn = false } = {},
): Promise<FileResult> {
  const { path } = job.message;
  if (!context.rule.selects(path)) return decline(context, job.message).then(() => 'done');
  const run = async (held: HeldLocks): Promise<FileResult> => {
    // The claim comes before the file is opened: a try that opened it earlier can then write nothing.
    const entry = await context.history.claim(path);
    const identity = { path, version: job.message.signature, owner: entry.owner };
    return context.control.run(
      context.database,
      identity,
      entry.orders,
      (cancelled) => new FileJob(context, job, { held, entry, cancelled }).run(hasTurn),
      (result) => result !== 'changed' && result !== 'not ready',
    );
  };
  return job.message.signature === null
    ? withJobLock(context, path, run)
    : withinTotal(context, () => withJobLock(context, path, run));
}

/** The job was queued under another version of the rule. */
async function decline(context: RuleContext, { path, signature }: FileMessage): Promise<void> {
  const { database, id, history } = context;
  if (findDisagreements(await listAgents(database)).some((rule) => rule.id === id)) {
    throw new Postpone('left to a host whose version of the rule takes it', DISPUTED_RETRY_MS * Math.random());
  }
  // A file that the earlier version had detached must not stay hidden.
  if ((await readTrace(database, id, path))?.intent?.kind === 'take') {
    await withJobLock(context, path, async () => {
      const entry = await history.claim(path);
      if (entry.row.intent?.kind === 'take') await resumeDisposal(context, entry, entry.row.intent);
    });
  }
  await withdrawChange(database, id, path, signature);
}

class FileJob {
  readonly #context: RuleContext;
  readonly #job: Job<FileMessage>;
  readonly #held: HeldLocks;
  readonly #entry: HistoryEntry;
  readonly #cancelled: AbortSignal;
  readonly #file: string;
  #values: Placeholders | undefined;
  #isRewritten = false;

  constructor(
    context: RuleContext,
    job: Job<FileMessage>,
    { held, entry, cancelled }: { held: HeldLocks; entry: HistoryEntry; cancelled: AbortSignal },
  ) {
    this.#context = { ...context, report: (event) => context.report({ jobId: entry.jobId, ...event }) };
    this.#cancelled = cancelled;
    this.#job = job;
    this.#held = held;
    this.#entry = entry;
    this.#file = childOf(context.share.info.root, entry.path);
  }

  async run(hasTurn: boolean): Promise<FileResult> {
    await this.#resolveIntent();
    const version = await this.#open({ isLocked: true });
    try {
      if (version && !version.awaited && version.signature === this.#job.message.signature)
        return await this.#handle(version, hasTurn);
      return await this.#passOn(version);
    } catch (error) {
      if (!(error instanceof Superseded || (version?.content.readFailure && isErrno(error, 'ESTALE')))) throw error;
      return await this.#lookAgain();
    } finally {
      await version?.close();
    }
  }

  async #handle(version: Version, hasTurn: boolean): Promise<FileResult> {
    const { rule, turns } = this.#context;
    const entry = this.#entry;
    const digest = await version.digest();
    if (entry.row.digest === null && version.content.stat.nlink > 1)
      await recallEarlierVisit(this.#context, entry, version);
    if (await version.isAmong([entry.row.digest, entry.row.rewritten])) {
      // Once the rewrite has been seen, the content from before it would be an outside edit.
      if (digest !== entry.row.digest) await entry.save({ digest, rewritten: null });
    } else if (this.#job.message.skip) {
      await entry.skip(digest);
    } else if (rule.published.batch) {
      return noteVersion(this.#context, entry, version, digest).then(() => 'done');
    } else if (turns && !hasTurn) {
      return turns
        .enter([[entry.path, version.signature, rule.config.stableForMs]], { again: true })
        .then(() => 'changed');
    } else if (!(await this.#attempt(version, digest, hasTurn))) {
      return this.#lookAgain();
    }
    const result = entry.row.outcome === 'failed' ? 'failed' : 'done';
    return (await this.#conclude(version, digest)) ? result : this.#lookAgain();
  }

  /** Resolves to whether the version's outcome is on record, and it is still the one at the path. */
  async #attempt(version: Version, digest: string, hasTurn: boolean): Promise<boolean> {
    const entry = this.#entry;
    const reruns = await awaitRerun(entry, digest);
    const { failures } = entry.row;
    const attempt = Math.max(this.#job.attempt, failures?.digest === digest ? failures.count + 1 : 1);
    const job = { jobId: (entry.jobId = jobIdOf(entry.row, digest)), attempt, cancelled: this.#cancelled };
    const invocation = new Invocation(this.#context, this.#held, this.#valuesOf(version), job, version);
    const act = (): Promise<boolean> =>
      invocation.reporting(this.#file, () => this.#act(version, digest, invocation, reruns));
    if (!hasTurn) return act();
    // The queue counts the attempts that a crash has ended, but a file with a turn has no job of its own there.
    const started = { digest, count: attempt };
    await entry.save({ failures: started });
    return act().finally(() => entry.row.failures === started && entry.save({ failures }).catch(ignore));
  }

  async #act(version: Version, digest: string, invocation: Invocation, reruns: number): Promise<boolean> {
    const context = this.#context;
    const entry = this.#entry;
    const values = this.#valuesOf(version);
    const keepsCrashing = invocation.attempt > context.rule.config.retry.attempts + SPARE_ATTEMPTS;
    const fault = keepsCrashing ? 'its agent has died or frozen during too many attempts at it' : version.fault;
    if (fault) {
      const { failure } = invocation.reportFailure(this.#file, new Error(fault), { isFinal: true });
      return this.#fail(digest, failure, version).then(() => true);
    }
    let result: ActionResult;
    try {
      this.#cancelled.throwIfAborted();
      result = await invocation.onUnswappedInput(() => act({ context, entry, version, digest, values, invocation }));
    } catch (error) {
      if (await this.#resolveIntent()) return false;
      if (asPostponement(context, error)) throw error;
      // A command may well fail on a file that changes under it.
      if (await this.#changedDuringRun(version, invocation, reruns, error)) return false;
      if (error instanceof Superseded) throw error;
      await version.assertCurrent();
      await invocation.excuse(error);
      const { failure, isLast } = invocation.reportFailure(this.#file, error);
      if (isLast) return this.#fail(digest, failure, version).then(() => true);
      await entry.save({ failures: { digest, count: invocation.attempt }, reruns: null });
      throw new AttemptFailed(failure);
    }
    invocation.reportSuccess(this.#file, result.effect);
    if (!result.isRecorded) await entry.succeed(result.digest, result.merged);
    if (result.flaw) {
      context.report({ kind: 'failed', path: this.#file, attempt: invocation.attempt, error: result.flaw });
      await this.#fail(digest, result.flaw, version);
    }
    // A rewritten file is another one to the filesystem, and gets its own job, which finds it done.
    this.#isRewritten = result.digest !== digest;
    if (this.#isRewritten) return false;
    // A commit has checked the file just before it landed.
    return result.isRecorded || !(await this.#changedDuringRun(version, invocation, reruns));
  }

  async #changedDuringRun(
    version: Version,
    invocation: Invocation,
    earlierRuns: number,
    error?: unknown,
  ): Promise<boolean> {
    const { action } = this.#context.rule.config;
    const successor = action.program && (await version.successor());
    if (!successor) return false;
    const runs = earlierRuns + 1;
    const editsInPlace = action.rewritesInput && error instanceof WouldEmpty;
    if (runs < MAX_RUNS && !editsInPlace)
      return noteRerun(this.#entry, runs, successor, invocation.elapsedMs).then(() => true);
    const cause = changesItsInput(action, runs);
    await this.#fail(successor, invocation.reportFailure(this.#file, cause, { isFinal: true }).failure, version);
    return true;
  }

  /** Moves or deletes a version whose outcome is on record, if that falls to this rule. Resolves to false if it has changed. */
  async #conclude(version: Version, digest: string): Promise<boolean> {
    const context = this.#context;
    const entry = this.#entry;
    const { onSuccess, onFailure } = context.rule.config;
    const { error } = entry.row;
    const outcome = entry.row.outcome ?? 'skipped';
    entry.jobId ??= outcome === 'failed' ? jobIdOf(entry.row, digest) : entry.handled?.jobId;
    if (outcome === 'succeeded' && entry.hasSetAside) await supersedeFailures(context.database, context.id, entry);
    const mayDispose =
      !context.rule.published.batch &&
      (await context.overlapping.mayDispose(entry.path, digest, outcome, (reason) =>
        context.report({ kind: 'postponed', path: this.#file, reason }),
      ));
    const disposal = outcome === 'failed' ? onFailure : onSuccess;
    if (!mayDispose || outcome === 'skipped' || disposal.kind === 'keep') return true;

    // On CIFS, a file that is open cannot be removed.
    await version.content.close();
    try {
      const intent = await intendDisposal(context, entry, version, disposal, this.#valuesOf(version), error);
      await entry.save({ intent });
      return await dispose(context, entry, intent, version.folder);
    } catch (cause) {
      throw fileError('WRITE_FAILED', `${disposal.kind} the finished file`, this.#file, cause);
    }
  }

  #resolveIntent(): Promise<boolean> {
    const digestNow = async (): Promise<string | undefined> => (await this.#open())?.digestAndClose();
    return resolveIntent(this.#context, this.#entry, { attempt: this.#job.attempt, digestNow });
  }

  /** This job has work left, so it comes again, unless the file has changed and another job takes its place. */
  async #lookAgain(): Promise<FileResult> {
    const version = await this.#open();
    await version?.close();
    if (version?.signature === this.#job.message.signature) throw new Postpone('to be looked at again', LOOK_AGAIN_MS);
    return this.#passOn(version);
  }

  /** The file is not what this job was queued for. */
  async #passOn(version: Version | undefined): Promise<FileResult> {
    const context = this.#context;
    const { rule, turns } = context;
    const { path, row } = this.#entry;
    if (!version) {
      if (rule.published.batch && row.digest !== null) await noteChange(context);
      return this.#entry.remove(this.#job.message.signature).then(() => 'absent');
    }
    if (version.awaited) return 'not ready';
    // Those behind a file in its line need not wait for the rule's own rewrite to settle.
    const stableForMs = turns && this.#isRewritten ? 0 : rule.config.stableForMs;
    await reportChanges(context, [
      [path, version.signature, settlingMs(version.content.stat, version.marker, stableForMs)],
    ]);
    return 'changed';
  }

  #fail(digest: string, error: string, version?: Version): Promise<void> {
    const alert = failureAlert(this.#context.rule.config, error, this.#entry.path, version?.content.stat.mtimeMs);
    return this.#entry.fail(digest, error, alert);
  }

  #valuesOf({ content }: Version): Placeholders {
    const { dir, published, config } = this.#context.rule;
    const clock = { timezone: config.timezone, mtimeMs: content.stat.mtimeMs };
    return (this.#values ??= filePlaceholders(dir, relativeTo(published.watch, this.#entry.path)!, clock));
  }

  async #open({ isLocked = false } = {}): Promise<Version | undefined> {
    const { share, rule } = this.#context;
    try {
      return await openDelivery(share, rule.selector, this.#entry.path, { isLocked });
    } catch (error) {
      const failure = fileError('CANNOT_OPEN', 'read', this.#file, error);
      throw hasCode(failure, 'CANNOT_OPEN') && !asPostponement(this.#context, failure)
        ? new Postpone(`${WAITING} it is readable: ${messageOf(failure)}`, UNREADABLE_RETRY_MS)
        : failure;
    }
  }
}
