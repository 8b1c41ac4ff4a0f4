import { setImmediate as tick } from 'node:timers/promises';
import { setEnvironmentData } from 'node:worker_threads';
import { expect, vi } from 'vitest';
import { check, observeAppend, violationsIn } from '../support/checker.js';
import { openLockless } from '../support/lockless.js';
import { range, test } from '../support/world.js';
import { IS_SHORT, seeded } from './seeded.js';

const [STATE, ORDER, FILESYSTEM] = [0, 1, 2];
const [FREE, RUNNING, WAITING] = [0, 1, 2];
const STATFS_TYPES = { CIFS: 0xfe534d42, FUSE: 0x65735546, NFS: 0x6969 };
const SCHEDULES = IS_SHORT ? 100 : 1000;

/** A writer with no lock, whose every filesystem call and database statement waits for its turn. */
async function gatedWriter(world, disk) {
  const cells = new Int32Array(new SharedArrayBuffer(12));
  cells[FILESYSTEM] = STATFS_TYPES[disk] ?? 0;
  setEnvironmentData('turnstile', cells);
  process.env.NODE_OPTIONS = `--require "${import.meta.dirname}/turnstile.cjs"`;
  const writer = await openLockless(world.root, world.url).finally(() => delete process.env.NODE_OPTIONS);
  world.defer(() => (Atomics.store(cells, STATE, FREE), Atomics.notify(cells, STATE), writer.close()));
  // Sweeping is a step of the schedule instead of a timer.
  writer.mount.sweeper.usedFor = () => {};
  const query = writer.database.query.bind(writer.database);
  writer.database.query = async (...args) => {
    for (Atomics.store(cells, STATE, WAITING); Atomics.load(cells, STATE) === WAITING;) await tick();
    return query(...args);
  };
  return { ...writer, cells };
}

/** Lets one writer go for a while, then another. Long stretches are what a freeze looks like. */
async function runSchedule(world, writers, file, random) {
  const unfinished = new Set(writers);
  const history = writers.map(async (writer, index) => {
    Atomics.store(writer.cells, STATE, RUNNING);
    const event = await observeAppend(file, `w${index}`, writer.append).finally(() =>
      writer.mount.io.call('sweep', { staging: world.path('.pathlock-stage'), staleMs: Infinity }),
    );
    unfinished.delete(writer);
    return event;
  });
  const stretch = [2, 8, 30][Math.floor(random() * 3)];
  for (let steps = 0; unfinished.size > 0;) {
    const writer = [...unfinished][Math.floor(random() * unfinished.size)];
    // Ever longer stretches end what would be a livelock without a lock.
    for (let left = 1 + random() * (stretch + steps / 20); left > 0 && unfinished.has(writer); left--, steps++) {
      const arrival = async () => {
        while (unfinished.has(writer) && Atomics.load(writer.cells, STATE) !== WAITING) await tick();
      };
      await arrival();
      writer.cells[ORDER] = Number(random() < 0.15);
      Atomics.store(writer.cells, STATE, RUNNING);
      Atomics.notify(writer.cells, STATE);
      await arrival();
    }
  }
  return Promise.all(history);
}

test.for([
  [2, 'a local disk'],
  [3, 'a local disk'],
  [2, 'CIFS'],
  [3, 'CIFS'],
  [2, 'FUSE'],
  [2, 'NFS'],
])('%i writers with no lock, as on %s, lose and double nothing in any schedule', async ([count, disk], { world }) => {
  // Writers back off by how long their calls took, which here would include their wait for the scheduler.
  const clock = vi.spyOn(process, 'uptime').mockReturnValue(process.uptime());
  world.defer(() => clock.mockRestore());
  const writers = [];
  while (writers.length < count) writers.push(await gatedWriter(world, disk));
  const history = [];
  for (const seed of range(SCHEDULES)) {
    const file = `f${seed}`;
    if (seed % 3 > 0) history.push(await observeAppend(file, 'before', async (...args) => world.write(...args)));
    history.push(...(await runSchedule(world, writers, file, seeded(seed))));
    expect(
      violationsIn(
        check(
          history.filter((event) => event.file === file),
          (name) => world.read(name),
        ),
      ),
      `seed ${seed}`,
    ).toEqual({});
  }
  const { acknowledged, unknown, refused } = check(history, (name) => world.read(name));
  const [{ evictions }] = await world.sql('select count(*)::int as evictions from pathlock.evictions');
  console.log(
    `${count} writers, ${disk}: ${SCHEDULES} schedules, ${evictions} evictions, ${acknowledged} acknowledged, ${refused} refused, ${unknown} unknown`,
  );
  expect(evictions).toBeGreaterThan(SCHEDULES / 2);
  expect(acknowledged).toBeGreaterThan(SCHEDULES * count);
});
