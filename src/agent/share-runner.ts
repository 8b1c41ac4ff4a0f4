import { setMaxListeners } from 'node:events';
import type { OpenShare } from '../files/open-share.js';
import { consume, type ConsumeOptions } from '../queue/consumer.js';
import type { Handler, Job } from '../queue/job.js';
import { pruneActivity } from '../rules/activity.js';
import { type Chore, choresOf } from '../rules/chores/chores.js';
import { alertIfOverdue, noteArrival } from '../rules/chores/expect.js';
import { CHORE_RETRY, runChore } from '../rules/chores/run-chore.js';
import type { RuleContext } from '../rules/context.js';
import { RuleControl } from '../rules/control.js';
import { dispatch } from '../rules/dispatch.js';
import { History, pruneDepartures } from '../rules/history/entry.js';
import { knownSignatures } from '../rules/history/file-changes.js';
import { type RuleMessage, SPARE_ATTEMPTS } from '../rules/jobs.js';
import { retirementsOf } from '../rules/late-writes/retired-files.js';
import { Obstruction } from '../rules/obstruction.js';
import { releaseOutdatedTurns, Turns } from '../rules/order/turns.js';
import { KEEP_OUTPUTS_DAYS, pruneOutputs } from '../rules/outputs.js';
import { OverlappingRules, RunningRules } from '../rules/overlapping-rules.js';
import { loadHandler } from '../rules/load-handler.js';
import { type KnownRule, markScanned, queueOf, registerRule } from '../rules/registry.js';
import { reportChanges } from '../rules/report-changes.js';
import { endStaleFailures } from '../rules/failures.js';
import type { Rule } from '../rules/rule.js';
import { restoreStranded } from '../rules/stranded.js';
import { explain, hasCode, PathlockError } from '../support/errors.js';
import { plural } from '../support/text.js';
import { formatDuration } from '../support/format-duration.js';
import { now, pause } from '../support/time.js';
import type { ScanSummary, FileChange } from '../watch/protocol.js';
import { Watcher } from '../watch/watcher.js';
import { RestoreGuard } from './restore-guard.js';
import { RuleScans } from './rule-scans.js';
import type { Services } from './services.js';
import { ShareUpkeep } from './share-upkeep.js';

const KEEP_DONE_JOBS_MS = 60_000;
const CHORES_AT_ONCE = 4;
const RETRY_MS = 500;
/** How often a watcher's memory is replaced by the database's, which prunes what no running agent saw leave. */
const RELEARN_MS = 3_600_000;

export interface RunningRule {
  context: RuleContext;
  known: KnownRule;
  learnedAt: number;
  /** Why its last scan saw nothing. */
  scanFailure?: string | undefined;
  /** Its history has been dropped while this agent was away, so it has to be registered afresh. */
  isForgotten?: boolean;
}

/** One share's rules at work: a watcher that queues their jobs, and a consumer for each. */
export class ShareRunner {
  readonly runningRules: RunningRule[];
  readonly upkeep: ShareUpkeep;
  readonly #services: Services;
  readonly #share: OpenShare;
  readonly #watcher: Watcher;
  readonly #restores: RestoreGuard;
  readonly #stop = new AbortController();
  readonly #tasks: Promise<void>[] = [];

  private constructor(services: Services, share: OpenShare, runningRules: RunningRule[], hints: boolean) {
    this.runningRules = runningRules;
    this.#services = services;
    this.#share = share;
    this.upkeep = new ShareUpkeep(services, share, this.#stop.signal);
    this.#restores = new RestoreGuard(share, services.log);
    // Every rule listens for the stop, so many listeners are no sign of a leak.
    setMaxListeners(0, this.#stop.signal);
    const selections = runningRules.map(({ context }) => context.rule.published);
    this.#watcher = new Watcher(
      { share: share.info, selections, hints },
      {
        changes: (index, changes) => this.#record(runningRules[index]!, changes),
        problem: (index, path, message) =>
          services.log.write('warn', 'scan.skipped', message, { rule: runningRules[index]?.known.name, path }),
        hasStaging: (folder) => share.sweeper.usedFor(folder),
        crashed: services.fail,
      },
    );
    share.sweeper.onDetached = async (folder, id) => {
      const path = await restoreStranded(share, folder, id);
      const message =
        'put back a file that an unfinished move or deletion had left hidden; rename it to have it handled again';
      if (path) services.log.write('warn', 'file.recovered', message, { path });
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
      const known = await registerRule(database, share.info.id, rule.config, rule.published);
      const twin = runningRules.find((other) => other.known.id === known.id);
      if (twin) {
        const message = `the rules ${twin.context.rule.config.name} and ${known.name} would share one history, since one was renamed from the other`;
        throw new PathlockError('BAD_CONFIG', message, {
          hint: 'Give the newer one a name that no rule of this share has had.',
        });
      }
      services.metrics?.ruleStarted(known.name);
      await releaseOutdatedTurns(database, known.id, rule.published);
      const context: RuleContext = {
        ...{ id: known.id, rule, share, database, locks, limit, shutdown },
        history: new History(database, known.id),
        turns: rule.config.order && new Turns(database, known.id, rule),
        scans: new RuleScans(async () => !(await runner.scan(running, { isExtra: true })).failure),
        retirements: retirementsOf(database, share.info.id, known.id),
        overlapping: new OverlappingRules(database, known),
        obstruction: new Obstruction(),
        control: new RuleControl(known.pausedMs !== null),
        handler: await loadHandler(rule.config),
        report: (event) => events.report(known, event),
      };
      const running: RunningRule = { context, known, learnedAt: -Infinity };
      runningRules.push(running);
    }
    const runner: ShareRunner = new ShareRunner(services, share, runningRules, hints);
    return runner;
  }

  /** Tells each rule which others are running, here or elsewhere. */
  async setPeerRules(elsewhere: KnownRule[], absent: Set<number>): Promise<void> {
    const here = this.runningRules.map(({ known }) => known);
    const ids = new Set(here.map(({ id }) => id));
    const peers = elsewhere.filter(({ id, shareId }) => shareId === this.#share.info.id && !ids.has(id));
    const running = new RunningRules([...here, ...peers], absent);
    await Promise.all(this.runningRules.map(({ context }) => context.overlapping.update(running)));
  }

  startWorking(): void {
    const { database, claimants, databaseState, fail } = this.#services;
    const work = (
      queue: string,
      options: Pick<ConsumeOptions, 'handler' | 'concurrency' | 'retry' | 'isPaused'>,
    ): void => {
      const consuming = consume(database, claimants, queue, {
        ...options,
        stop: this.#stop.signal,
        keepDoneMs: KEEP_DONE_JOBS_MS,
        onError: databaseState,
        // A server that is a standby for the moment, as in a failover, is an outage to a daemon.
        outlasts: ['UNSAFE_DATABASE', 'BAD_CONFIG'],
      });
      this.#tasks.push(consuming.catch(fail));
    };
    this.#tasks.push(this.#restores.keepAdvancing(this.#stop.signal));
    for (const { context } of this.runningRules) {
      const { concurrency, retry, onFailureRun, expect, removeEmptyFolders } = context.rule.config;
      const handler: Handler = (job) => this.#restores.guard(() => dispatch(context, job as Job<RuleMessage>));
      work(queueOf(context.id), {
        handler,
        concurrency,
        isPaused: () => context.control.isPaused,
        retry: { ...retry, attempts: retry.attempts + SPARE_ATTEMPTS },
      });
      if (onFailureRun || expect || removeEmptyFolders)
        work(choresOf(context.id), {
          handler: (job) => runChore(context, job as Job<Chore>),
          concurrency: CHORES_AT_ONCE,
          retry: CHORE_RETRY,
        });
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
          // Only a scan shows that nothing has come.
          const gapMs = Math.min(everyMs(), (running.context.rule.config.expect?.everyMs ?? Infinity) / 4);
          // However long a scan takes, the file server gets a rest.
          await pause(summary ? Math.max(gapMs - (now() - started), summary.durationMs) : RETRY_MS, signal);
        }
      };
      this.#tasks.push(loop());
    }
    this.#tasks.push(this.upkeep.keepUp());
  }

  /** A scan that `isExtra` is for a job, and leaves out the housekeeping. */
  async scan(running: RunningRule, { isExtra = false } = {}): Promise<ScanSummary> {
    const { database, log, metrics } = this.#services;
    const index = this.runningRules.indexOf(running);
    const { known, context } = running;
    const isFirst = running.learnedAt === -Infinity;
    const { expect } = context.rule.config;
    const began = context.turns || expect ? await database.clock() : 0;
    if (!isExtra && now() - running.learnedAt > RELEARN_MS) {
      await this.#watcher.know(index, knownSignatures(database, known.id));
      await pruneDepartures(database, known.id, context.rule.config.action.hasScratchOutput ? KEEP_OUTPUTS_DAYS : 7);
      if (index === 0) await Promise.all([pruneOutputs(database), pruneActivity(database)]);
      running.learnedAt = now();
    }
    const summary = await this.#watcher.scan(index);
    const { files, durationMs, failure } = summary;
    if (failure && failure !== running.scanFailure) log.write('warn', 'scan.failed', failure, { rule: known.name });
    running.scanFailure = failure;
    // A folder that is not there yet has no existing files: what it gets later is new.
    if (!known.scanned && (!failure || summary.missing)) {
      await markScanned(database, known.id);
      known.scanned = true;
    }
    if (!failure) context.scans.completeFrom = Math.max(context.scans.completeFrom, began);
    if (expect && (!failure || summary.missing)) await alertIfOverdue(database, known.id, expect.everyMs, began);
    if (failure || isExtra) return summary;

    await endStaleFailures(context).catch((error: unknown) =>
      log.write('debug', 'scan.failures_unchecked', `cannot check its failures: ${explain(error)}`, {
        rule: known.name,
      }),
    );
    await context.turns?.wakeAll();
    metrics?.scanned(known.name, durationMs);
    const message = `${isFirst ? 'watching' : 'scanned'} ${plural(files, 'file')} (${formatDuration(durationMs)})`;
    log.write(isFirst ? 'info' : 'debug', 'scan.finished', message, { rule: known.name, path: context.rule.dir });
    return summary;
  }

  /** Takes no new jobs. Resolves once the running ones are over. */
  async drain(): Promise<void> {
    this.#stop.abort();
    this.#watcher.close();
    await Promise.all(this.#tasks);
    await this.#restores.advance();
  }

  /** The watcher reports each change once, so this keeps trying until the database has it. */
  async #record({ known, context }: RunningRule, changes: FileChange[]): Promise<void> {
    const { database, databaseState, log } = this.#services;
    const skip = context.rule.config.skipExisting && !known.scanned;
    while (!this.#stop.signal.aborted) {
      try {
        if (context.rule.config.expect && changes.some(([, signature]) => signature))
          await noteArrival(database, known.id);
        return await reportChanges(context, changes, skip);
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE')) databaseState(error);
        else if (!hasCode(error, 'CLOSED'))
          log.write('error', 'scan.unrecorded', `cannot queue jobs: ${explain(error)}`, { rule: known.name });
        await pause(RETRY_MS * 2, this.#stop.signal);
      }
    }
  }
}
