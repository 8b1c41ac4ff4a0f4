import fs from 'node:fs';
import { expect } from 'vitest';
import { Database } from '../../dist/db/database.js';
import { check, observeAppend, violationsIn } from '../support/checker.js';
import { Schedule, stopTheWorld } from './scheduler.js';

/** The steps that show which paths a schedule has taken. */
const SIGHTS = {
  quick: /^\d create \S+-q$/,
  quickPublished: /^\d rename \S+-q \S+\/f$/,
  quickEvicted: /^\d rename \S+-q \S+-q\.evicted$/,
  generalPublished: /^\d rename \S+_[0-9a-f]{16} \S+\/f$/,
  copiedBackups: /^\d rename \S+\.partial-\S+ \S+\.base$/,
};

/** A step as a line that is the same in every world. */
function lineOf(world, { host, call, paths, fate, error }) {
  const plain = (path) =>
    path
      .replace(world.top, '')
      .replace(/[0-9a-f]{16}\.\w+_(?=[0-9a-f]{16})/g, '_')
      .replace(/^\/(tmp|proc).*/, 'outside');
  return [host, call, ...paths.map(plain), ...(error ? [error, fate] : [])].join(' ');
}

function countSights(lines, seen) {
  for (const line of lines) {
    for (const [sight, pattern] of Object.entries(SIGHTS)) if (pattern.test(line)) seen[sight]++;
    const [, host, staged] = /^(\d) link \S+\/f (\S+-q)\.base$/.exec(line) ?? [];
    if (staged && lines.includes(`${host} create ${staged}`)) seen.ownBackups++;
  }
}

/** Judges the files as a reader gets them, and then as they are once the next writer has ended what was left. */
async function judge(world, schedule, history, dist) {
  const { share } = await schedule.addHost({ dist });
  const files = [...new Set(history.map((event) => event.file))];
  const contents = new Map();
  for (const file of files) contents.set(file, (await share.read(file))?.toString());
  const asRead = check(history, (file) => contents.get(file));
  for (const file of files) await share.repair(file);
  return Object.keys(violationsIn(asRead)).length > 0 ? asRead : check(history, (file) => world.read(file));
}

/**
 * Runs one schedule after another, each on a file of its own, until the checker finds fault. `runOne` adds the hosts, runs
 * them and gives their events. SEED=n runs only that schedule, and prints its steps.
 */
export async function explore(world, seeds, runOne, { dist, isEverAbsent = true, before = 'before' }) {
  const database = await Database.find({ database: world.url });
  world.defer(() => database.close());
  await database.id();
  const seen = Object.fromEntries(['acknowledged', 'ownBackups', ...Object.keys(SIGHTS)].map((sight) => [sight, 0]));
  let trace;
  const { seedIds, restore } = await stopTheWorld(dist);
  try {
    for (const seed of process.env.SEED ? [Number(process.env.SEED)] : seeds) {
      const file = `${seed}/f`;
      world.mkdir(`${seed}/sub`);
      const isThere = !isEverAbsent || seed % 3 > 0;
      const history = isThere ? [await observeAppend(file, before, async (...args) => world.write(...args))] : [];
      seedIds(seed);
      const schedule = new Schedule(world, database, seed);
      const events = await runOne(schedule, file, seed).catch((cause) => {
        throw new Error(`seed ${seed}: ${cause.message}`, { cause });
      });
      history.push(...events);
      trace = schedule.trace.map((step) => lineOf(world, step));
      const verdict = await judge(world, schedule, history, dist);
      if (process.env.SEED) console.log(trace.join('\n'), history, world.read(file));

      expect(await schedule.close(), `descriptors, seed ${seed}`).toEqual({ usedAfterClose: [], leftOpen: [] });
      // A writer that the simulated mount turns away would pass every check without having done anything.
      const turnedAway = history.filter(({ why }) => why?.includes('EINVAL'));
      expect(turnedAway, `writers that the mount turned away, seed ${seed}`).toEqual([]);
      const violations = violationsIn(verdict);
      if (Object.keys(violations).length > 0) {
        console.log(`seed ${seed}: ${JSON.stringify(violations)}`);
        return { seed, violations };
      }
      seen.acknowledged += verdict.acknowledged - Number(isThere);
      countSights(trace, seen);
      fs.rmSync(world.path(`${seed}`), { recursive: true });
    }
  } finally {
    restore();
  }
  const [recorded] = await world.sql(`
    select count(*)::int as evictions, count(*) filter (where linked and attempt like '%-q')::int as "rolledForward"
    from pathlock.evictions`);
  if (seeds.length > 2) console.log(`${seeds.length} schedules: ${JSON.stringify({ ...seen, ...recorded })}`);
  return { violations: {}, ...seen, ...recorded, trace };
}
