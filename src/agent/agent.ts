import { setMaxListeners } from 'node:events';
import path from 'node:path';
import type { Config } from '../config/config.js';
import type { Database } from '../db/database.js';
import type { OpenShare } from '../files/open-share.js';
import { Claimants } from '../queue/claimant.js';
import { ActivityCounter } from '../rules/activity.js';
import type { AgentReport, JobReport, ShareReport } from '../rules/presence.js';
import { removeAbandonedScratch } from '../rules/scratch.js';
import { Runtime } from '../runtime/runtime.js';
import { FORMAT } from '../share/marker.js';
import { endsWithin, unlessAborted } from '../support/async.js';
import { explain, hasCode } from '../support/errors.js';
import { now } from '../support/time.js';
import { Events } from './events.js';
import { createLimiter } from './limiter.js';
import type { Log } from './log.js';
import type { Metrics } from './metrics.js';
import { followOrders } from './orders.js';
import { Peers } from './peers.js';
import type { Services } from './services.js';
import { ShareRunner, type RunningRule } from './share-runner.js';
import { type LiveShare, Shares, type Survey } from './shares.js';

const GOODBYE_MS = 2000;
/** `status` shows this many of an agent's running jobs, the oldest first. */
const REPORTED_JOBS = 50;

/** Keeps a ShareRunner going on each share that answers. The daemon and `--once` drive it. */
export class Agent {
  readonly services: Services;
  readonly runtime: Runtime;
  /** Aborts, with the error, when the agent cannot go on. */
  readonly failed: AbortSignal;
  config: Config;
  readonly #daemon: boolean;
  readonly #shutdown = new AbortController();
  readonly #shares: Shares;
  readonly #peers: Peers;
  readonly #runners = new Map<OpenShare, ShareRunner>();
  readonly #draining = new Map<ShareRunner, Promise<void>>();
  readonly #activity: ActivityCounter;
  readonly #stopped = new AbortController();
  #rules: AgentReport['rules'] = [];
  #shareTroubles: ShareReport[] = [];
  #databaseTrouble: string | undefined;
  #stopping = false;

  constructor(
    config: Config,
    database: Database,
    { log, metrics, daemon }: { log: Log; metrics?: Metrics | undefined; daemon: boolean },
  ) {
    const failure = new AbortController();
    const { locks } = (this.runtime = new Runtime(database, { observer: metrics }));
    setMaxListeners(0, this.#shutdown.signal);
    this.config = config;
    this.failed = failure.signal;
    this.#daemon = daemon;
    this.#activity = new ActivityCounter(database);
    this.services = {
      ...{ database, locks, log, metrics },
      claimants: new Claimants(database),
      limit: createLimiter(config.concurrency),
      events: new Events(log, this.#activity, metrics),
      shutdown: this.#shutdown.signal,
      databaseState: (error) => this.#noteDatabase(error),
      fail: (error) => failure.abort(error),
    };
    this.#shares = new Shares(this.runtime);
    this.#peers = new Peers(database, log, daemon ? 'daemon' : 'once');
    void followOrders(this.services, () => this.#rulesWithJobs(), this.#stopped.signal);
    removeAbandonedScratch();
  }

  get runners(): ShareRunner[] {
    return [...this.#runners.values()];
  }

  get runningRules(): RunningRule[] {
    return this.runners.flatMap(({ runningRules }) => runningRules);
  }

  /** Starts and stops runners to match the config and the mounts. A runner that is replaced finishes its jobs in the background. */
  async reconcile(shareTimeoutMs?: number): Promise<Survey> {
    const survey = await this.#shares.survey(this.config.rules, shareTimeoutMs);
    this.#noteShares(survey);
    for (const [share, runner] of this.#runners) {
      if (!survey.live.some((live) => live.share === share && runsRulesOf(runner, live)))
        this.#stopRunner(share, runner);
    }
    const fresh = new Map<OpenShare, ShareRunner>();
    try {
      for (const { share, rules } of survey.live.filter((live) => !this.#runners.has(live.share))) {
        fresh.set(share, await ShareRunner.create(this.services, share, rules, { hints: this.#daemon }));
      }
      // A rule must know of the others before it takes any file away.
      await this.#exchangeWithPeers(survey, [...this.runners, ...fresh.values()]);
      for (const [share, runner] of this.#stopping ? [] : fresh) {
        fresh.delete(share);
        this.#runners.set(share, runner);
        runner.startWorking();
        if (this.#daemon) runner.keepScanning(() => this.config.scanEveryMs);
      }
    } finally {
      for (const runner of fresh.values()) await runner.drain();
    }
    this.#noteDatabase(undefined);
    return survey;
  }

  /** Switches to another config at the next `reconcile`. Rejects if its places do not fit the shares. */
  async adopt(config: Config): Promise<void> {
    await this.#shares.survey(config.rules).catch((error: unknown) => {
      if (!hasCode(error, 'DATABASE_UNREACHABLE')) throw error;
    });
    this.config = config;
  }

  troubles(): string[] {
    return [
      ...(this.#databaseTrouble ? ['the database is unreachable'] : []),
      ...this.#shareTroubles.map(({ state }) => `a share is ${state}`),
      ...this.runningRules.flatMap((running) => troubleOf(running) ?? []),
    ];
  }

  get hasDatabase(): boolean {
    return this.#databaseTrouble === undefined;
  }

  /** Lets running jobs finish, until the drain timeout or `hurry`. Those that are cut short go back to the queue. */
  async stop(hurry: AbortSignal, otherUsers?: Promise<void>): Promise<void> {
    const { claimants, log } = this.services;
    this.#stopping = true;
    for (const [share, runner] of this.#runners) this.#stopRunner(share, runner);
    const drained = Promise.all(this.#draining.values());
    if (!(await endsWithin(this.config.drainTimeoutMs, unlessAborted(drained, hurry)))) {
      log.write('warn', 'agent.interrupting', 'stopping the jobs that are still running; other agents will redo them');
      this.#shutdown.abort(new Error('the agent is stopping'));
      await endsWithin(2 * GOODBYE_MS, drained);
    }
    await otherUsers;
    this.#stopped.abort();
    if (!this.#databaseTrouble)
      await endsWithin(GOODBYE_MS, Promise.all([this.#peers.leave(), this.#activity.write()]));
    await endsWithin(GOODBYE_MS, Promise.all([this.runtime.close(), claimants.close()]));
  }

  async #exchangeWithPeers({ live }: Survey, runners: ShareRunner[]): Promise<void> {
    const runningRules = runners.flatMap((runner) => runner.runningRules);
    const running = runningRules.map(({ known: { id, name }, context }) => ({
      id,
      name,
      fingerprint: context.rule.fingerprint,
      settingsFingerprint: context.rule.settingsFingerprint,
    }));
    // A rule whose share is down here is still reported, so that other rules do not remove files that it has yet to see.
    const resting = this.#rules.filter(
      ({ name }) => this.config.rules.some((rule) => rule.name === name) && !running.some((rule) => rule.name === name),
    );
    this.#rules = [...running, ...resting];
    await this.#activity.write();
    const report: AgentReport = {
      config: path.resolve(this.config.file),
      shareFormat: FORMAT,
      shares: [
        ...live.map(({ share }): ShareReport => ({ root: share.info.root, state: 'up' })),
        ...this.#shareTroubles,
        ...runningRules.flatMap((running): ShareReport[] => {
          const trouble = troubleOf(running);
          return trouble
            ? [{ root: running.context.rule.dir, state: 'down', detail: running.scanFailure ?? trouble }]
            : [];
        }),
      ],
      rules: this.#rules,
      unplaced: this.config.rules.flatMap(({ name }) => (this.#rules.some((rule) => rule.name === name) ? [] : name)),
      jobs: this.runningJobs(),
    };
    const elsewhere = await this.#peers.exchange(report);
    for (const runner of runners) await runner.setPeerRules(elsewhere.rules, elsewhere.absent);
  }

  /** A runner that has been replaced still has jobs. */
  #rulesWithJobs(): RunningRule[] {
    return [...this.runners, ...this.#draining.keys()].flatMap(({ runningRules }) => runningRules);
  }

  runningJobs(): JobReport[] {
    const jobs = this.#rulesWithJobs().flatMap(({ known, context }) =>
      [...context.control.running].map(({ path, startedAt }) => ({ ruleId: known.id, path, ageMs: now() - startedAt })),
    );
    return jobs.sort((a, b) => b.ageMs - a.ageMs).slice(0, REPORTED_JOBS);
  }

  #stopRunner(share: OpenShare, runner: ShareRunner): void {
    this.#runners.delete(share);
    this.#draining.set(
      runner,
      runner.drain().finally(() => this.#draining.delete(runner)),
    );
  }

  #noteShares({ troubles }: Survey): void {
    const { log } = this.services;
    for (const { root, state, detail } of this.#daemon ? troubles : []) {
      if (!this.#shareTroubles.some((old) => old.root === root && old.state === state))
        log.write('warn', 'share.away', `waiting for a share: ${detail}`, { path: root });
    }
    for (const { root } of this.#shareTroubles)
      if (!troubles.some((current) => current.root === root))
        log.write('info', 'share.back', `${root} is there now`, { path: root });
    this.#shareTroubles = troubles.map(({ root, state, detail }) => ({ root, state, detail }));
  }

  #noteDatabase(error: unknown): void {
    if (this.#stopping || hasCode(error, 'CLOSED')) return;
    const trouble = error === undefined ? undefined : explain(error);
    if (trouble && !this.#databaseTrouble)
      this.services.log.write('warn', 'database.away', `waiting for the database: ${trouble}`);
    if (!trouble && this.#databaseTrouble) this.services.log.write('info', 'database.back', 'the database is back');
    this.#databaseTrouble = trouble;
  }
}

function troubleOf({ known: { name }, scanFailure, context }: RunningRule): string | undefined {
  const { lack } = context.obstruction;
  return scanFailure ? `rule ${name} cannot scan its folder` : lack && `rule ${name} is waiting for ${lack}`;
}

function runsRulesOf({ runningRules }: ShareRunner, { rules }: LiveShare): boolean {
  const describe = ({ config, dir, fingerprint }: LiveShare['rules'][number]): string =>
    JSON.stringify([config, dir, fingerprint]);
  if (runningRules.some(({ isForgotten }) => isForgotten)) return false;
  return runningRules.map(({ context }) => describe(context.rule)).join() === rules.map(describe).join();
}
