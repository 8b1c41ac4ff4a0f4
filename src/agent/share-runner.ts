import { setMaxListeners } from 'node:events';
import { forgetFolders, takeDueFolders } from '../files/commit/record-folders.js';
import type { OpenShare } from '../files/open-share.js';
import { consume } from '../queue/consumer.js';
import type { Job } from '../queue/job.js';
import type { RuleContext } from '../rules/context.js';
import { dispatch, SPARE_ATTEMPTS } from '../rules/dispatch.js';
import { History, pruneDepartures } from '../rules/history/entry.js';
import { knownSignatures, recordChanges } from '../rules/history/file-changes.js';
import type { RuleMessage } from '../rules/jobs.js';
import { lookAtDue, type LookListener } from '../rules/late-writes/look.js';
import { makeAllDue, retirementsOf } from '../rules/late-writes/retired-files.js';
import { Obstruction } from '../rules/obstruction.js';
import { KEEP_OUTPUTS_DAYS, makesOutputs, pruneOutputs } from '../rules/outputs.js';
import { OverlappingRules, RunningRules } from '../rules/overlapping-rules.js';
import { loadHandler } from '../rules/program.js';
import { type KnownRule, markScanned, queueOf, registerRule } from '../rules/registry.js';
import { endStaleFailures } from '../rules/retry.js';
import type { Rule } from '../rules/rule.js';
import { restoreStranded } from '../rules/stranded.js';
import { childOf } from '../share/paths.js';
import { explain, hasCode } from '../support/errors.js';
import { plural } from '../support/text.js';
import { formatDuration, now, pause } from '../support/time.js';
import type { ScanSummary, FileChange } from '../watch/protocol.js';
import { Watcher } from '../watch/watcher.js';
import type { Services } from './services.js';

const KEEP_DONE_JOBS_MS = 60_000;
const RETRY_MS = 500;
const LOOK_EVERY_MS = 500;
/** How often a watcher's memory is replaced by the database's, which prunes what no running agent saw leave. */
const RELEARN_MS = 3_600_000;

export interface RunningRule {
  context: RuleContext;
  known: KnownRule;
  learnedAt: number;
  /** Why its last scan saw nothing. */
  scanFailure?: string | undefined;
}

/** One share's rules at work: a watcher that queues their jobs, and a consumer for each. */
export class ShareRunner {
  readonly runningRules: RunningRule[];
  readonly #services: Services;
  readonly #share: OpenShare;
  /** The folders that have been warned of. */
  readonly #unfinishable = new Set<string>();
  readonly #watcher: Watcher;
  readonly #stop = new AbortController();
  readonly #tasks: Promise<void>[] = [];

  private constructor(services: Services, share: OpenShare, runningRules: RunningRule[], hints: boolean) {
    this.runningRules = runningRules;
    this.#services = services;
    this.#share = share;
    // Every rule listens for the stop, so many listeners are no sign of a leak.
    setMaxListeners(0, this.#stop.signal);
    const selections = runningRules.map(({ context }) => context.rule.published);
    this.#watcher = new Watcher(
      { share: share.info, selections, hints },
      {
        changes: (index, changes) => this.#record(runningRules[index]!, changes),
        problem: (index, path, message) => services.log.warn({ message, rule: runningRules[index]?.known.name, path }),
        hasStaging: (folder) => share.sweeper.usedFor(folder),
        crashed: services.fail,
      },
    );
    share.sweeper.onDetached = async (folder, id) => {
      const path = await restoreStranded(share, folder, id);
      if (path)
        services.log.warn({
          message:
            'put back a file that an unfinished move or deletion had left hidden; rename it to have it handled again',
          path,
        });
    };
  }

  static async create(
    services: Services,
    share: OpenShare,
    rules: Rule[],
    { hints }: { hints: boolean },
  ): Promise<ShareRunner> {
    const { database, locks, limit, shutdown, events } = services;
    const runningRules: RunningRule[] = [];
    for (const rule of rules) {
      const known = await registerRule(database, share.info.id, rule.config.name, rule.published);
      const context: RuleContext = {
        ...{ id: known.id, rule, share, database, locks, limit, shutdown },
        history: new History(database, known.id),
        retirements: retirementsOf(database, share.info.id, known.id),
        overlapping: new OverlappingRules(database, known),
        obstruction: new Obstruction(),
        handler: await loadHandler(rule.config),
        report: (event) => events.report(known.name, event),
      };
      runningRules.push({ context, known, learnedAt: -Infinity });
    }
    return new ShareRunner(services, share, runningRules, hints);
  }

  /** Tells each rule which others are running, here or elsewhere. */
  async setPeerRules(elsewhere: KnownRule[]): Promise<void> {
    const here = this.runningRules.map(({ known }) => known);
    const ids = new Set(here.map(({ id }) => id));
    const peers = elsewhere.filter(({ id, shareId }) => shareId === this.#share.info.id && !ids.has(id));
    const running = new RunningRules([...here, ...peers]);
    await Promise.all(this.runningRules.map(({ context }) => context.overlapping.update(running)));
  }

  startWorking(): void {
    const { database, claimants, databaseState, fail } = this.#services;
    for (const { context } of this.runningRules) {
      const { concurrency, retry } = context.rule.config;
      const consuming = consume(database, claimants, queueOf(context.id), {
        handler: (job) => dispatch(context, job as Job<RuleMessage>),
        concurrency,
        retry: { ...retry, attempts: retry.attempts + SPARE_ATTEMPTS },
        stop: this.#stop.signal,
        keepDoneMs: KEEP_DONE_JOBS_MS,
        onError: databaseState,
        // A server that is a standby for the moment, as in a failover, is an outage to a daemon.
        outlasts: ['UNSAFE_DATABASE', 'BAD_CONFIG'],
      });
      this.#tasks.push(consuming.catch(fail));
    }
  }

  keepScanning(everyMs: () => number): void {
    const { signal } = this.#stop;
    for (const running of this.runningRules) {
      const loop = async (): Promise<void> => {
        while (!signal.aborted) {
          const started = now();
          const summary = await this.scan(running).catch(
            (error: unknown) => void (signal.aborted || this.#services.databaseState(error)),
          );
          // However long a scan takes, the file server gets a rest.
          await pause(summary ? Math.max(everyMs() - (now() - started), summary.durationMs) : RETRY_MS, signal);
        }
      };
      this.#tasks.push(loop());
    }
    const keepLooking = async (): Promise<void> => {
      for (let all = true; !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
        await this.lookForLateWrites({ all }).then(
          () => (all = false),
          (error: unknown) => signal.aborted || this.#services.databaseState(error),
        );
      }
    };
    const keepFinishing = async (): Promise<void> => {
      for (; !signal.aborted; await pause(LOOK_EVERY_MS, signal))
        await this.finishRecords().catch((error: unknown) => signal.aborted || this.#services.databaseState(error));
    };
    this.#tasks.push(keepLooking(), keepFinishing());
  }

  /** Finishes the appends and the commits that dead writers have left anywhere in the share. */
  async finishRecords({ all = false } = {}): Promise<void> {
    const { database, info, sweeper } = this.#share;
    const idle: string[] = [];
    for (const folder of await takeDueFolders(database, info.id, { all })) {
      try {
        if (await sweeper.endRecords(folder)) idle.push(folder);
        this.#unfinishable.delete(folder);
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE', 'CLOSED')) throw error;
        if (this.#unfinishable.has(folder)) continue;
        this.#unfinishable.add(folder);
        this.#services.log.warn({
          message: `cannot finish a commit there: ${explain(error)}`,
          path: childOf(info.root, folder),
        });
      }
    }
    await forgetFolders(database, info.id, idle);
  }

  /** Looks at the retired files that are due, or at all of them. */
  async lookForLateWrites({ all }: { all: boolean }): Promise<void> {
    const { database, log } = this.#services;
    if (all) await makeAllDue(database, this.#share.info.id);
    const listener: LookListener = {
      returned(path, isTakenByRule) {
        const message = `it was written to after it had been handled, and is back${isTakenByRule ? ' as a new version' : ', where its rule does not take it'}`;
        log.log({ level: isTakenByRule ? 'info' : 'warn', message, path });
      },
      left: (path) => log.warn({ message: 'it was changed after it had been merged, and is not merged again', path }),
      failed: (path, error) => log.warn({ message: `cannot check it for late writes: ${explain(error)}`, path }),
    };
    await lookAtDue(this.#share, listener, this.#stop.signal);
  }

  async scan(running: RunningRule): Promise<ScanSummary> {
    const { database, log, metrics } = this.#services;
    const index = this.runningRules.indexOf(running);
    const { known, context } = running;
    const isFirst = running.learnedAt === -Infinity;
    if (now() - running.learnedAt > RELEARN_MS) {
      await this.#watcher.know(index, knownSignatures(database, known.id));
      await pruneDepartures(database, known.id, makesOutputs(context.rule.config) ? KEEP_OUTPUTS_DAYS : 7);
      if (index === 0) await pruneOutputs(database);
      running.learnedAt = now();
    }
    const summary = await this.#watcher.scan(index);
    const { files, durationMs, failure } = summary;
    if (failure && failure !== running.scanFailure) log.warn({ message: failure, rule: known.name });
    running.scanFailure = failure;
    // A folder that is not there yet has no existing files: what it gets later is new.
    if (!known.scanned && (!failure || summary.missing)) {
      await markScanned(database, known.id);
      known.scanned = true;
    }
    if (failure) return summary;

    await endStaleFailures(context).catch((error: unknown) =>
      log.debug({ message: `cannot check its failures: ${explain(error)}`, rule: known.name }),
    );
    metrics?.scanned(known.name, durationMs);
    const message = `${isFirst ? 'watching' : 'scanned'} ${plural(files, 'file')} (${formatDuration(durationMs)})`;
    log.log({ level: isFirst ? 'info' : 'debug', message, rule: known.name, path: context.rule.dir });
    return summary;
  }

  /** Takes no new jobs. Resolves once the running ones are over. */
  async drain(): Promise<void> {
    this.#stop.abort();
    this.#watcher.close();
    await Promise.all(this.#tasks);
  }

  /** The watcher reports each change once, so this keeps trying until the database has it. */
  async #record({ known, context }: RunningRule, changes: FileChange[]): Promise<void> {
    const { database, databaseState, log } = this.#services;
    const skip = context.rule.config.skipExisting && !known.scanned;
    while (!this.#stop.signal.aborted) {
      try {
        return await recordChanges(database, known.id, changes, skip);
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE')) databaseState(error);
        else if (!hasCode(error, 'CLOSED'))
          log.error({ message: `cannot queue jobs: ${explain(error)}`, rule: known.name });
        await pause(RETRY_MS * 2, this.#stop.signal);
      }
    }
  }
}
