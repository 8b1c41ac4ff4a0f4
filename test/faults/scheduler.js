// Runs the real commit code of several hosts, one filesystem call or database statement at a time, in a seeded order.
import { setImmediate as tick } from 'node:timers/promises';
import { setEnvironmentData } from 'node:worker_threads';
import { openLockless } from '../support/lockless.js';

const [STATE, ORDER, FILESYSTEM, TARGET_IS_OPEN, AT_RENAME] = [0, 1, 2, 3, 4];
const [FREE, RUNNING, WAITING] = [0, 1, 2];
const [HONEST, LIE, CUT_OFF] = [0, 1, 2];
const STATFS_TYPES = { CIFS: 0xfe534d42, FUSE: 0x65735546, NFS: 0x6969 };

/** A host whose every step waits for its turn. `options` are those of `openLockless`. */
export async function gatedHost(world, { disk, targetIsOpen = false, ...options }) {
  const cells = new Int32Array(new SharedArrayBuffer(20));
  cells[FILESYSTEM] = STATFS_TYPES[disk] ?? 0;
  cells[TARGET_IS_OPEN] = Number(targetIsOpen);
  setEnvironmentData('turnstile', cells);
  process.env.NODE_OPTIONS = `--require "${import.meta.dirname}/turnstile.cjs"`;
  const host = await openLockless(world.root, world.url, options).finally(() => delete process.env.NODE_OPTIONS);
  world.defer(() => (Atomics.store(cells, STATE, FREE), Atomics.notify(cells, STATE), host.close()));
  // Sweeping is a step of the schedule instead of a timer.
  host.share.sweeper.usedFor = () => {};
  const awaitTurn = async () => {
    if (Atomics.load(cells, STATE) === FREE) return;
    for (Atomics.store(cells, STATE, WAITING); Atomics.load(cells, STATE) === WAITING;) await tick();
  };
  const query = host.database.query.bind(host.database);
  host.database.query = (...args) => awaitTurn().then(() => query(...args));
  return { ...host, cells, awaitTurn };
}

/**
 * Lets one host go for a while, then another, until each has done its `work`. Long stretches are what a freeze looks
 * like. With `cutsOff`, the first host loses the file server for good at some step, which is also what a crash looks like.
 */
export async function runSchedule(hosts, work, random, { cutsOff = false, steps: usualSteps = 50 } = {}) {
  const unfinished = new Set(hosts);
  const results = hosts.map(async (host, index) => {
    Atomics.store(host.cells, STATE, RUNNING);
    try {
      return await work(host, index);
    } finally {
      // Calls are served in order, so this also waits for those that nobody awaits.
      await host.share.io.call('close', -1).catch(() => {});
      unfinished.delete(host);
      Atomics.store(host.cells, STATE, FREE);
    }
  });
  const stretch = [2, 8, 30][Math.floor(random() * 3)];
  let stepsUntilCut = cutsOff ? Math.floor(random() * usualSteps) : Infinity;
  const frozenUntil = new Map();
  for (let steps = 0; unfinished.size > 0;) {
    const awake = [...unfinished].filter((host) => !(frozenUntil.get(host) > steps));
    const candidates = awake.length > 0 ? awake : [...unfinished];
    const host = candidates[Math.floor(random() * candidates.length)];
    const arrival = async () => {
      while (unfinished.has(host) && Atomics.load(host.cells, STATE) !== WAITING) await tick();
    };
    // Ever longer stretches end what would be a livelock without a lock.
    for (let left = 1 + random() * (stretch + steps / 20); left > 0; left--, steps++) {
      await arrival();
      if (!unfinished.has(host)) break;
      // The worst moment to freeze is the rename or the write in place, which a random choice would seldom hit.
      if (host.cells[AT_RENAME] && !frozenUntil.has(host) && random() < 0.5) {
        frozenUntil.set(host, steps + random() * 200);
        break;
      }
      const isCutOff = host === hosts[0] && stepsUntilCut-- <= 0;
      host.cells[ORDER] = isCutOff ? CUT_OFF : random() < 0.15 ? LIE : HONEST;
      Atomics.store(host.cells, STATE, RUNNING);
      Atomics.notify(host.cells, STATE);
      await arrival();
    }
  }
  return Promise.all(results);
}
