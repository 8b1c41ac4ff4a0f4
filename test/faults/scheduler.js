// Runs the real commit code of several hosts, one filesystem call or database statement at a time, in a seeded order.
import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';
import { PROJECT } from '../support/child.js';
import { openLockless } from '../support/lockless.js';
import { seeded } from './seeded.js';
import { Inodes, simulatedFs } from './simulated-fs.js';

const INTACT = `${PROJECT}/dist`;
/** Leaves each share more room than its calls ever take, so that the scheduler gets to order them all. */
const POOL_SIZE = 1024;
const MAX_STEPS = 100_000;

/**
 * Takes time and chance from the engine until `restore` is called. The clock stands still, so no timer finds anything due.
 * A pause ends at once, whatever Math.random has made its length: the scheduler decides how long a host waits.
 */
export async function stopTheWorld(dist = INTACT) {
  const { threadPoolSize } = await import(`${dist}/support/thread-pool.js`);
  const { env } = process;
  process.env = { ...env, UV_THREADPOOL_SIZE: String(POOL_SIZE) };
  const size = threadPoolSize();
  process.env = env;
  if (size !== POOL_SIZE) throw new Error('the engine has sized its pool before the explorer could');

  const { uptime } = process;
  const { randomUUID } = crypto;
  const { setTimeout } = timers;
  const { stackTraceLimit } = Error;
  // Most steps end in an expected error, whose stack costs more than its call.
  if (!process.env.SEED) Error.stackTraceLimit = 0;
  const stoppedAt = uptime();
  process.uptime = () => stoppedAt;
  timers.setTimeout = async () => {};
  let nextId = randomUUID;
  crypto.randomUUID = () => nextId();
  syncBuiltinESMExports();
  return {
    seedIds(seed) {
      let count = 0;
      nextId = () => crypto.hash('md5', `${seed}:${count++}`).replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
    },
    restore() {
      Error.stackTraceLimit = stackTraceLimit;
      [process.uptime, crypto.randomUUID, timers.setTimeout] = [uptime, randomUUID, setTimeout];
      syncBuiltinESMExports();
    },
  };
}

/** Its hosts are new, so it owes nothing to earlier schedules. Outside `run`, their steps are taken at once. */
export class Schedule {
  /** Each step that `run` has taken: its host's index, its call, paths and fate, and its `error`. */
  trace = [];
  hosts = [];
  #world;
  #database;
  #inodes;
  #isRunning = false;

  constructor(world, database, seed) {
    [this.#world, this.#database, this.random] = [world, database, seeded(seed)];
    this.#inodes = new Inodes({ isCoarse: this.random() < 0.3 });
  }

  /** `wrap` may put another `Fs` around the host's. The other options are those of `simulatedFs` and `openLockless`. */
  async addHost({ dist, locks, wrap = (calls) => calls, ...mount } = {}) {
    const waiting = [];
    const step = (about, perform) =>
      this.#isRunning
        ? new Promise((resolve, reject) => waiting.push({ about, perform, resolve, reject }))
        : perform('honest');
    const awaitTurn = (call = 'wait', perform = async () => {}) => step({ call, paths: [], isWeighty: true }, perform);
    const database = {
      leaseMs: this.#database.leaseMs,
      query: (...args) => awaitTurn('statement', () => this.#database.query(...args)),
    };
    const { calls, misuses, leaks } = simulatedFs(this.#inodes, step, mount);
    const pooled = wrap(calls);
    const options = { dist, locks, database, calls: { pooled, blocking: pooled } };
    const { share, ...edits } = await openLockless(this.#world.root, undefined, options);
    // Sweeping is a step of the schedule instead of a timer.
    share.sweeper.usedFor = () => {};
    const host = { ...edits, share, awaitTurn, waiting, misuses, leaks };
    this.hosts.push(host);
    return host;
  }

  /**
   * Lets one host go for a while, then another, until each has done its `work`. Long stretches are what a freeze looks
   * like. With `cutsOff`, the first host loses the file server for good at some step, which is also what a crash looks like.
   */
  async run(work, { cutsOff = false, steps: usualSteps = 50 } = {}) {
    const { hosts, random } = this;
    const pick = (choices) => choices[Math.floor(random() * choices.length)];
    this.#isRunning = true;
    let hasEnded = false;
    const results = Promise.all(hosts.map(work));
    void results.catch(() => {}).then(() => (hasEnded = true));
    await timers.setImmediate();

    const stretch = pick([2, 8, 30]);
    let stepsUntilCut = cutsOff ? Math.floor(random() * usualSteps) : Infinity;
    // Hosts that all start at once would seldom be alone, as a quick attempt has to be.
    const frozenUntil = new Map(hosts.map((host) => [host, random() < 0.5 ? 0 : (random() * usualSteps) / 2]));
    const frozenAt = new Set();
    for (let steps = 0, able; (able = hosts.filter(({ waiting }) => waiting.length > 0)).length > 0;) {
      if (this.trace.length > MAX_STEPS) throw new Error('the hosts go on without end');
      const awake = able.filter((host) => !(frozenUntil.get(host) > steps));
      const host = pick(awake.length > 0 ? awake : able);
      // Ever longer stretches end what would be a livelock without a lock.
      for (let left = 1 + random() * (stretch + steps / 20); left > 0 && host.waiting.length > 0;) {
        const step = pick(host.waiting);
        // A random choice would seldom hit the worst moments to freeze.
        const moment = `${hosts.indexOf(host)} ${step.about.call}`;
        if (step.about.isCritical && !frozenAt.has(moment) && random() < 0.5) {
          frozenAt.add(moment);
          frozenUntil.set(host, steps + random() * pick([20, 200]));
          break;
        }
        const isCutOff = host === hosts[0] && stepsUntilCut <= 0;
        await this.#take(host, step, isCutOff ? 'cut off' : random() < 0.15 ? 'lie' : 'honest');
        if (!step.about.isWeighty) continue;
        [left, steps] = [left - 1, steps + 1];
        if (host === hosts[0]) stepsUntilCut--;
      }
    }
    this.#isRunning = false;
    if (!hasEnded) throw new Error('a host hangs: it has not finished, and waits for no step');
    return results;
  }

  /** Gives what the hosts have done wrong with their descriptors. */
  async close() {
    for (const host of this.hosts) await host.close();
    await timers.setImmediate();
    this.#inodes.close();
    return {
      usedAfterClose: this.hosts.flatMap(({ misuses }) => misuses),
      leftOpen: this.hosts.flatMap(({ leaks }) => leaks()),
    };
  }

  /** Resolves once the host has done all that it can without another step. */
  async #take(host, step, fate) {
    host.waiting.splice(host.waiting.indexOf(step), 1);
    const error = await step.perform(fate).then(step.resolve, (error) => (step.reject(error), error.code));
    this.trace.push({ host: this.hosts.indexOf(host), call: step.about.call, paths: step.about.paths, fate, error });
    await timers.setImmediate();
  }
}
