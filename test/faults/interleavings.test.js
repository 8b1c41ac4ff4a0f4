import { describe, expect } from 'vitest';
import { intercept } from '../../dist/files/fs/fs.js';
import { sweep } from '../../dist/files/protocol/sweep.js';
import { observeAppend, observeAppendToAll, observeRead } from '../support/checker.js';
import { NO_LOCK } from '../support/lockless.js';
import { buildMutant } from '../support/mutant.js';
import mutations from '../support/mutations.cjs';
import { range, test, World } from '../support/world.js';
import { explore } from './explorer.js';
import { IS_SHORT } from './seeded.js';

const SCHEDULES = Number(process.env.SCHEDULES ?? (IS_SHORT ? 100 : 1000));
/** A control stops at its first loss. */
const CONTROL_SCHEDULES = 2000;
const [NFS, FUSE] = ['NFS', 'FUSE'].map((disk) => ({ disk, targetIsOpen: true }));

/** The options for hosts that lack a mechanism. */
function without(world, mechanism) {
  if (mutations.isAtFs(mechanism)) return { wrap: (calls) => mutations.without(mechanism, calls) };
  return { dist: buildMutant(world.top, mechanism).replace(/\/index\.js$/, '') };
}

/** Each writer adds a line of `lineBytes`, or a short one, and then sweeps. */
function exploreLockless(world, seeds, { count, format, lineBytes = 0, isEverAbsent, ...options }) {
  if (format) world.useFormat(format);
  const padded = (value) => value.padEnd(lineBytes - 1, '.');
  const runOne = async (schedule, file, seed) => {
    while (schedule.hosts.length < count) await schedule.addHost(options);
    const append = (host, index) =>
      observeAppend(file, padded(`w${index}`), host.append).finally(() =>
        sweep(host.share.tree, String(seed), Infinity).catch(() => {}),
      );
    return schedule.run(append, { cutsOff: seed % 2 === 1 });
  };
  return explore(world, seeds, runOne, { dist: options.dist, isEverAbsent, before: padded('before') });
}

/** Also makes sure that the writers have met each other, and have got their work done. */
async function expectNoLoss(world, options) {
  const { seed, violations, ...seen } = await exploreLockless(world, range(SCHEDULES), options);
  expect(violations, `seed ${seed}`).toEqual({});
  expect(seen.evictions, 'evictions').toBeGreaterThan(SCHEDULES / 3);
  expect(seen.acknowledged, 'acknowledged').toBeGreaterThan(SCHEDULES * (options.count - 1));
  return seen;
}

describe('writers with no lock lose and double nothing in any schedule', () => {
  test.for([
    { count: 2, disk: 'a local disk' },
    { count: 3, disk: 'a local disk' },
    { count: 2, disk: 'CIFS' },
    { count: 3, disk: 'CIFS' },
  ])('$count writers, as on $disk', (options, { world }) => expectNoLoss(world, options));

  test.for([
    { count: 2, ...FUSE },
    { count: 2, ...NFS },
    { count: 3, ...NFS },
  ])('$count writers on the general path, as on $disk', async (options, { world }) => {
    const seen = await expectNoLoss(world, { ...options, format: 2 });
    expect(seen.quick, 'quick attempts').toBe(0);
    expect(seen.generalPublished, 'general attempts published').toBeGreaterThan(SCHEDULES);
  });

  test.for([
    { count: 2, ...NFS },
    { count: 3, ...NFS },
    { count: 2, ...FUSE },
    { count: 3, ...FUSE },
  ])('$count writers on the quick path, as on $disk', async (options, { world }) => {
    const seen = await expectNoLoss(world, options);
    expect(seen.quickPublished, 'quick attempts published').toBeGreaterThan(0);
    expect(seen.quickEvicted, 'quick attempts evicted').toBeGreaterThan(0);
    expect(seen.rolledForward, 'quick attempts rolled forward').toBeGreaterThan(0);
  });

  const QUICK = { ...NFS, isEverAbsent: false };

  test.for([2, 3])('%i quick writers whose content ends with a sector', async (count, { world }) => {
    const seen = await expectNoLoss(world, { ...QUICK, count, lineBytes: 512 });
    expect(seen.ownBackups, 'backups that a quick attempt has linked itself').toBeGreaterThan(0);
    expect(seen.rolledForward, 'quick attempts rolled forward').toBe(0);
  });

  test('3 quick writers whose writes stop after each sector', async ({ world }) => {
    const seen = await expectNoLoss(world, { ...QUICK, count: 3, lineBytes: 300 });
    expect(seen.rolledForward, 'quick attempts rolled forward').toBeGreaterThan(0);
  });

  test.for([2, 3])('%i quick writers who may not link', async (count, { world }) => {
    const seen = await expectNoLoss(world, { ...QUICK, count, mayLink: false });
    expect(seen.copiedBackups, 'backups that are copies').toBeGreaterThan(0);
    expect(seen.rolledForward, 'quick attempts rolled forward').toBeGreaterThan(0);
  });

  test.for([
    { mechanism: 'fence', count: 2, disk: 'a local disk' },
    { mechanism: 'tombstones', count: 2, ...NFS, format: 2 },
    { mechanism: 'backups', count: 2, ...NFS, format: 2 },
    { mechanism: 'the link before evicting', count: 2, ...QUICK },
    { mechanism: 'the roll forward', count: 2, ...QUICK },
    { mechanism: 'the mark of a roll forward', count: 3, ...QUICK, lineBytes: 300, likely: 732 },
    { mechanism: 'writing only when alone', count: 3, ...QUICK, likely: 92 },
    // Its writer takes the attempt for evicted, and either repeats it or reports a failure.
    { mechanism: 'rolling only quick attempts forward', count: 3, ...QUICK, harm: /doubled|ghosts/, likely: 31 },
  ])('control: the checker catches writers without $mechanism', async ({ mechanism, ...options }, { world }) => {
    const { harm = /lost/, likely = 0, ...hosts } = { ...options, ...without(world, mechanism) };
    // Trying the likely seed first only saves time. A change to the engine's calls moves the harm to another.
    const seeds = [...new Set([likely, ...range(CONTROL_SCHEDULES)])];
    const { violations } = await exploreLockless(world, seeds, hosts);
    expect(Object.keys(violations).join(), 'violations').toMatch(harm);
  });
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

function exploreRoles(world, seeds, { roles, ...options }) {
  const steps = roles.includes('changes both') ? 350 : 70;
  const runOne = async (schedule, file, seed) => {
    while (schedule.hosts.length < roles.length) await schedule.addHost(options);
    const work = (host, index) => ROLES[roles[index]](host, file, `w${index}`);
    return (await schedule.run(work, { cutsOff: seed % 2 === 1, steps })).flat();
  };
  return explore(world, seeds, runOne, { isEverAbsent: roles.includes('changes both') });
}

describe('committed records are finished once, by whoever meets them, in any schedule', () => {
  test.for([
    { roles: ['appends', 'appends', 'appends'], disk: 'a local disk' },
    { roles: ['appends', 'replaces', 'reads'], disk: 'a local disk' },
    { roles: ['appends', 'replaces', 'appends'], ...NFS },
    { roles: ['replaces', 'replaces', 'reads'], ...NFS },
    { roles: ['appends', 'appends', 'reads'], disk: 'CIFS' },
    { roles: ['changes both', 'changes both'], disk: 'a local disk' },
    { roles: ['changes both', 'appends', 'replaces the other'], disk: 'a local disk' },
    { roles: ['changes both', 'replaces', 'reads'], ...NFS },
    { roles: ['changes both', 'replaces the other'], disk: 'CIFS' },
  ])('$roles, as on $disk', async (options, { world }) => {
    const schedules = options.roles.includes('changes both') ? SCHEDULES / 2 : SCHEDULES;
    const { seed, violations, acknowledged } = await exploreRoles(world, range(schedules), options);
    expect(violations, `seed ${seed}`).toEqual({});
    expect(acknowledged, 'acknowledged').toBeGreaterThan(schedules);
  });

  test('control: if a committed append is evicted, lines are lost, doubled or torn', async ({ world }) => {
    const options = { roles: ['appends', 'appends'], ...without(world, 'committed appends') };
    expect((await exploreRoles(world, range(CONTROL_SCHEDULES), options)).violations, 'violations').not.toEqual({});
  });

  test('control: if a committed member is evicted, half a commit stays', async ({ world }) => {
    const options = { roles: ['changes both', 'replaces the other'], ...without(world, 'committed plans') };
    const { violations } = await exploreRoles(world, range(CONTROL_SCHEDULES), options);
    expect(violations, 'violations').toHaveProperty('halves');
  });
});

describe('a seed fixes its schedule', () => {
  test.for([
    ['quick writers', (world, seeds) => exploreLockless(world, seeds, { count: 3, ...NFS })],
    ['writers who copy', (world, seeds) => exploreLockless(world, seeds, { count: 3, ...FUSE, mayLink: false })],
    ['records', (world, seeds) => exploreRoles(world, seeds, { roles: ['changes both', 'appends'], disk: 'CIFS' })],
  ])('%s take the same steps alone as after other schedules', async ([, run], { world }) => {
    const other = await World.create();
    world.defer(() => other.destroy());
    for (const seed of [1, 2, 3, 4]) {
      const { trace } = await run(world, [seed]);
      expect(trace.length, `steps of seed ${seed}`).toBeGreaterThan(100);
      expect((await run(other, [seed + 10, seed])).trace, `trace of seed ${seed}`).toEqual(trace);
    }
  });
});

/** A writer's lock is taken away at some step without its knowing. The next holder reads with a plain call, then writes. */
function exploreLockReadWrite(world, seeds, { confirms = true, lockEvicts = true, writes = 'append', ...mount }) {
  const lost = Object.assign(new Error('the lock is lost'), { hint: 'Try again.' });
  const runOne = async (schedule, file) => {
    let [isTakenAway, isLocking] = [false, false];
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
    const blindWhileLocking = (calls) => {
      const blind = mutations.without('fence', calls);
      return intercept(calls, (call, name, args) => (isLocking ? blind[name](...args) : call()));
    };
    const writer = await schedule.addHost({ ...mount, locks: displacedLocks });
    const holder = await schedule.addHost({ ...mount, ...(!lockEvicts && { wrap: blindWhileLocking }) });
    const lockReadWrite = async (_, line) => {
      for (let turns = 1 + schedule.random() * 20; turns > 0; turns--) await holder.awaitTurn();
      isTakenAway = isLocking = true;
      await holder.share.lock([file], {});
      isLocking = false;
      await holder.awaitTurn();
      const read = world.read(file);
      for (let turns = 1 + schedule.random() * 10; turns > 0; turns--) await holder.awaitTurn();
      await holder.share.editor.edit(file, { kind: 'replace', bytes: Buffer.from(read + line) });
    };
    return schedule.run((host, index) =>
      observeAppend(file, `w${index}`, host === writer ? host[writes] : lockReadWrite),
    );
  };
  return explore(world, seeds, runOne, { isEverAbsent: false });
}

describe('lock, plain read, write: a displaced writer never lands in between', () => {
  test.for([
    { disk: 'a local disk', writes: 'append' },
    { disk: 'NFS', writes: 'append' },
    { disk: 'CIFS', writes: 'append' },
    { disk: 'NFS', writes: 'appendInPlace' },
  ])('$writes, as on $disk', async (options, { world }) => {
    const { seed, violations, acknowledged } = await exploreLockReadWrite(world, range(SCHEDULES), options);
    expect(violations, `seed ${seed}`).toEqual({});
    expect(acknowledged, 'acknowledged').toBeGreaterThan(SCHEDULES);
  });

  test.for([
    ['granting the lock evicts nothing', { lockEvicts: false }],
    ['the writer does not confirm its lock after staging', { confirms: false }],
  ])('control: if %s, an update is lost', async ([, options], { world }) => {
    const { violations } = await exploreLockReadWrite(world, range(CONTROL_SCHEDULES), options);
    expect(violations, 'violations').toHaveProperty('lost');
  });
});
