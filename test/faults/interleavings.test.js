import { describe, expect, vi } from 'vitest';
import { check, observeAppend, observeAppendToAll, observeRead, violationsIn } from '../support/checker.js';
import { NO_LOCK, openLockless } from '../support/lockless.js';
import { buildMutant } from '../support/mutant.js';
import { range, test } from '../support/world.js';
import { gatedHost, runSchedule } from './scheduler.js';
import { IS_SHORT, seeded } from './seeded.js';

const SCHEDULES = IS_SHORT ? 100 : 1000;
/** A control stops at its first loss. */
const CONTROL_SCHEDULES = 2000;

const without = (world, mechanism) => buildMutant(world.top, mechanism).replace(/\/index\.js$/, '');

/** Runs one schedule after another, each on a file of its own, until the checker finds fault. */
async function explore(world, schedules, runOne, { dist, isEverAbsent = true }) {
  // Writers back off by how long their calls took, which here would include their wait for the scheduler.
  const clock = vi.spyOn(process, 'uptime').mockReturnValue(process.uptime());
  world.defer(() => clock.mockRestore());
  const reader = await openLockless(world.root, world.url, { dist });
  world.defer(reader.close);
  let acknowledged = 0;
  for (const seed of range(schedules)) {
    const file = `${seed}/f`;
    world.mkdir(`${seed}/sub`);
    const isThere = !isEverAbsent || seed % 3 > 0;
    const history = isThere ? [await observeAppend(file, 'before', async (...args) => world.write(...args))] : [];
    history.push(...(await runOne(file, seeded(seed), seed)));
    // A writer that the simulated mount turns away would pass every check without having done anything.
    expect(
      history.filter(({ why }) => why?.includes('EINVAL')),
      `seed ${seed}`,
    ).toEqual([]);
    const files = [...new Set(history.map((event) => event.file))];
    const contents = new Map();
    for (const each of files) contents.set(each, (await reader.share.read(each))?.toString());
    let verdict = check(history, (each) => contents.get(each));
    // The files themselves must be as right, once the next writer has ended what was left.
    for (const each of files) await reader.share.repair(each);
    if (Object.keys(violationsIn(verdict)).length === 0) verdict = check(history, (each) => world.read(each));
    if (Object.keys(violationsIn(verdict)).length > 0) return { seed, violations: violationsIn(verdict) };
    acknowledged += verdict.acknowledged - Number(isThere);
  }
  const [{ evictions }] = await world.sql('select count(*)::int as evictions from pathlock.evictions');
  console.log(`${schedules} schedules, ${evictions} evictions, ${acknowledged} acknowledged`);
  return { violations: {}, evictions, acknowledged };
}

async function exploreLockless(world, schedules, { count, dist, ...options }) {
  const hosts = [];
  while (hosts.length < count) hosts.push(await gatedHost(world, { dist, ...options }));
  const runOne = (file, random, seed) => {
    const sweep = { place: String(seed), staleMs: Infinity };
    const append = (host, index) =>
      observeAppend(file, `w${index}`, host.append).finally(() => host.share.io.call('sweep', sweep).catch(() => {}));
    return runSchedule(hosts, append, random, { cutsOff: seed % 2 === 1 });
  };
  return explore(world, schedules, runOne, { dist });
}

describe('writers with no lock lose and double nothing in any schedule', () => {
  test.for([
    { count: 2, disk: 'a local disk' },
    { count: 3, disk: 'a local disk' },
    { count: 2, disk: 'CIFS' },
    { count: 3, disk: 'CIFS' },
    { count: 2, disk: 'FUSE', targetIsOpen: true },
    { count: 2, disk: 'NFS', targetIsOpen: true },
    { count: 3, disk: 'NFS', targetIsOpen: true },
  ])('$count writers, as on $disk', async (options, { world }) => {
    const { seed, violations, evictions, acknowledged } = await exploreLockless(world, SCHEDULES, options);
    expect(violations, `seed ${seed}`).toEqual({});
    expect(evictions, 'evictions').toBeGreaterThan(SCHEDULES / 3);
    expect(acknowledged, 'acknowledged').toBeGreaterThan(SCHEDULES * (options.count - 1));
  });

  test.for(['tombstones', 'backups'])(
    'control: without %s, a two-step rename loses updates',
    async (name, { world }) => {
      const options = { count: 2, disk: 'NFS', targetIsOpen: true, dist: without(world, name) };
      expect((await exploreLockless(world, CONTROL_SCHEDULES, options)).violations).toHaveProperty('lost');
    },
  );
});

/** What a host can do in a schedule. Each gives its events. */
const ROLES = {
  appends: (host, file, value) => observeAppend(file, value, host.appendInPlace),
  replaces: (host, file, value) => observeAppend(file, value, host.append),
  'replaces the other': (host, file, value) => observeAppend(otherOf(file), value, host.append),
  'changes both': (host, file, value) => observeAppendToAll([file, otherOf(file)], value, host.appendToAll),
  reads: (host, file) =>
    observeRead(file, async () => (await host.share.read(file))?.toString()).catch((error) =>
      error.hint ? [] : Promise.reject(error),
    ),
};
const otherOf = (file) => file.replace(/f$/, 'sub/f');

async function exploreRoles(world, schedules, { roles, dist, ...options }) {
  const hosts = [];
  while (hosts.length < roles.length) hosts.push(await gatedHost(world, { dist, ...options }));
  const steps = roles.includes('changes both') ? 350 : 70;
  const runOne = async (file, random, seed) => {
    const work = (host, index) => ROLES[roles[index]](host, file, `w${index}`);
    return (await runSchedule(hosts, work, random, { cutsOff: seed % 2 === 1, steps })).flat();
  };
  return explore(world, schedules, runOne, { dist, isEverAbsent: roles.includes('changes both') });
}

describe('committed records are finished once, by whoever meets them, in any schedule', () => {
  test.for([
    { roles: ['appends', 'appends', 'appends'], disk: 'a local disk' },
    { roles: ['appends', 'replaces', 'reads'], disk: 'a local disk' },
    { roles: ['appends', 'replaces', 'appends'], disk: 'NFS', targetIsOpen: true },
    { roles: ['appends', 'appends', 'reads'], disk: 'CIFS' },
    { roles: ['changes both', 'changes both'], disk: 'a local disk' },
    { roles: ['changes both', 'appends', 'replaces the other'], disk: 'a local disk' },
    { roles: ['changes both', 'replaces', 'reads'], disk: 'NFS', targetIsOpen: true },
    { roles: ['changes both', 'replaces the other'], disk: 'CIFS' },
  ])('$roles, as on $disk', async (options, { world }) => {
    const schedules = options.roles.includes('changes both') ? SCHEDULES / 2 : SCHEDULES;
    const { seed, violations, acknowledged } = await exploreRoles(world, schedules, options);
    expect(violations, `seed ${seed}`).toEqual({});
    expect(acknowledged, 'acknowledged').toBeGreaterThan(schedules);
  });

  test('control: if a committed append is evicted, lines are lost, doubled or torn', async ({ world }) => {
    const options = { roles: ['appends', 'appends'], dist: without(world, 'committed appends') };
    expect((await exploreRoles(world, CONTROL_SCHEDULES, options)).violations).not.toEqual({});
  });

  test('control: if a committed member is evicted, half a commit stays', async ({ world }) => {
    const options = { roles: ['changes both', 'replaces the other'], dist: without(world, 'committed plans') };
    expect((await exploreRoles(world, CONTROL_SCHEDULES, options)).violations).toHaveProperty('halves');
  });
});

/** A writer's lock is taken away at some step without its knowing. The next holder reads with a plain call, then writes. */
async function exploreLockReadWrite(world, schedules, { disk, dist, confirms = true, writes = 'append' }) {
  let isTakenAway;
  const lost = Object.assign(new Error('the lock is lost'), { hint: 'Try again.' });
  const displacedLocks = {
    async acquire() {
      if (isTakenAway) throw lost;
      const held = {
        ...NO_LOCK,
        confirm: () => writer.awaitTurn().then(() => confirms && isTakenAway && (held.lost = lost)),
      };
      return held;
    },
  };
  const writer = await gatedHost(world, { disk, dist, locks: displacedLocks });
  const holder = await gatedHost(world, { disk, dist });
  const lockReadWrite = (random) => async (file, line) => {
    for (let turns = 1 + random() * 20; turns > 0; turns--) await holder.awaitTurn();
    isTakenAway = true;
    await holder.share.lock([file], {});
    await holder.awaitTurn();
    const read = world.read(file);
    for (let turns = 1 + random() * 10; turns > 0; turns--) await holder.awaitTurn();
    await holder.share.editor.edit(file, { kind: 'replace', bytes: Buffer.from(read + line) });
  };
  const runOne = (file, random) => {
    isTakenAway = false;
    const append = (host, index) =>
      observeAppend(file, `w${index}`, host === writer ? host[writes] : lockReadWrite(random));
    return runSchedule([writer, holder], append, random);
  };
  return explore(world, schedules, runOne, { dist, isEverAbsent: false });
}

describe('lock, plain read, write: a displaced writer never lands in between', () => {
  test.for([
    { disk: 'a local disk', writes: 'append' },
    { disk: 'NFS', writes: 'append' },
    { disk: 'CIFS', writes: 'append' },
    { disk: 'NFS', writes: 'appendInPlace' },
  ])('$writes, as on $disk', async (options, { world }) => {
    const { seed, violations, acknowledged } = await exploreLockReadWrite(world, SCHEDULES, options);
    expect(violations, `seed ${seed}`).toEqual({});
    expect(acknowledged, 'acknowledged').toBeGreaterThan(SCHEDULES);
  });

  test('control: if granting the lock evicts nothing, an update is lost', async ({ world }) => {
    const options = { dist: without(world, 'eviction by a lock') };
    expect((await exploreLockReadWrite(world, CONTROL_SCHEDULES, options)).violations).toHaveProperty('lost');
  });

  test('control: if the writer does not confirm its lock after staging, an update is lost', async ({ world }) => {
    expect((await exploreLockReadWrite(world, CONTROL_SCHEDULES, { confirms: false })).violations).toHaveProperty(
      'lost',
    );
  });
});
