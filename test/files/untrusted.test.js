// Whoever can write in a share must not gain the rights of the process that runs pathlock, or block it for good.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { keyOf } from '../../dist/share/key.js';
import { isRoot } from '../support/cluster.js';
import { test } from '../support/world.js';

const [MALLORY, BOB] = [5001, 5002];
const STAGING = 'd/.pathlock-stage';

const attemptAt = (world, file) => `${STAGING}/${keyOf(world.shareId, file)}.a`;
const write = (world, options) => world.start(['write', 'd/f'], { input: 'new', ...options });

function privateFolder(world) {
  for (const name of ['f', 'notes']) world.write(`../private/${name}`, 'SECRET');
  return world.path('../private');
}

function swapForSymlink(world, relative, target) {
  fs.renameSync(world.path(relative), world.path('.swapped'));
  fs.symlinkSync(target, world.path(relative));
  return () => (fs.unlinkSync(world.path(relative)), fs.renameSync(world.path('.swapped'), world.path(relative)));
}

describe('a folder that is swapped for a symlink in mid-step redirects nothing', () => {
  test("an evicted attempt's own folder", async ({ world }) => {
    const outside = privateFolder(world);
    const attempt = attemptAt(world, 'd/f');
    for (const name of ['d/f', attempt, `${attempt}.aside/x`]) world.write(name, '');
    const writer = write(world, { faults: [{ call: 'rename', path: 'evicted$', then: 'stopAfter' }] });
    await writer.stopped();
    swapForSymlink(world, `${attempt}.aside`, outside);
    expect(await writer.kill('SIGCONT')).toBe(0);
    expect([world.list(outside), world.list('d')]).toEqual([['f', 'notes'], ['f']]);
  });

  test('the folder of a file that a rule is about to move', async ({ world }) => {
    const outside = privateFolder(world);
    world.write('in/sub/f', 'harmless');
    const config = world.config({ run: ['true'], onSuccess: { moveTo: 'done' } });
    const agent = world.start(['agent', '--config', config, '--once'], {
      faults: [{ call: 'rename', path: 'taken/file$', then: 'stop' }],
    });
    await agent.stopped();
    swapForSymlink(world, 'in/sub', outside);
    await agent.kill('SIGCONT');
    expect([world.list(outside), world.read('done/sub/f')]).toEqual([['f', 'notes'], 'harmless']);
  });

  test("the folder of a command's input, even if it is swapped back in time", async ({ world }) => {
    const outside = privateFolder(world);
    const [beforeRead, afterRead] = [world.gate('before'), world.gate('after')];
    world.write('in/sub/f', 'harmless');
    fs.chmodSync(world.path('in'), 0o777);
    const run = ['sh', '-c', `${beforeRead.wait}; cat "$1"; ${afterRead.wait}`, 'sh', '{path}'];
    const agent = world.once(world.config({ run, output: 'out/{name}' }));
    await beforeRead.reached();
    const swapBack = swapForSymlink(world, 'in/sub', outside);
    beforeRead.open();
    await afterRead.reached();
    swapBack();
    afterRead.open();
    expect([(await agent).status, world.read('out/f')]).toEqual([0, 'harmless']);
  });
});

test('an input that is swapped while its job waits for the target is not read through the symlink', async ({
  world,
}) => {
  const outside = privateFolder(world);
  const afterRead = world.gate();
  world.write('ledger', '');
  world.write('in/f', 'harmless');
  fs.chmodSync(world.path('in'), 0o777);
  const lock = await (await world.open()).lock('ledger');
  const filter = ['sh', '-c', `cat - "$1"; ${afterRead.wait}`, 'sh', '{path}'];
  const agent = world.once(world.config({ mergeInto: 'ledger', with: filter, onSuccess: 'keep' }));
  await world.waiters(1);
  const swapBack = swapForSymlink(world, 'in/f', `${outside}/f`);
  await lock.release();
  await afterRead.reached();
  swapBack();
  afterRead.open();
  expect([(await agent).status, world.read('ledger')]).toEqual([0, 'harmless']);
});

test('in folders that a team shares, busy jobs run once each, and find the files beside their input', async ({
  world,
}) => {
  const names = ['a', 'b', 'c', 'd', 'e', 'f'];
  for (const name of names) for (const ending of ['csv', 'meta']) world.write(`in/${name}.${ending}`, name);
  for (const folder of ['', 'in']) fs.chmodSync(world.path(folder), 0o775);
  const run = world.recorder('$1', 'sleep 0.1; cat "${1%csv}meta"');
  await world.settled(
    world.config({ include: ['*.csv'], run, output: `${world.root}/{stem}`, onSuccess: 'delete', concurrency: 3 }),
  );
  expect(world.runs().sort()).toEqual(names.map((name) => world.path(`in/${name}.csv`)));
  expect(names.map((name) => world.read(name))).toEqual(names);
});

test.for([
  ['an output', { run: ['cat', '{path}'], output: 'out/{relpath}' }],
  ['an archive', { run: ['true'], onSuccess: { moveTo: 'out' } }],
])('%s does not follow a symlink below its configured folder', async ([, rule], { world }) => {
  world.write('in/sub/f', 'planted');
  world.write('payroll/f', 'kept');
  world.mkdir('out');
  fs.symlinkSync('../payroll', world.path('out/sub'));
  const agent = await world.agent(world.config(rule));
  await agent.prints('out/sub is not a folder');
  expect([world.list('payroll'), world.read('payroll/f'), world.read('in/sub/f')]).toEqual([['f'], 'kept', 'planted']);
});

test.for([
  ['a symlink in place of the staging folder', (world) => fs.symlinkSync(privateFolder(world), world.path(STAGING))],
  ['a FIFO in place of the staging folder', (world) => execFileSync('mkfifo', [world.path(STAGING)])],
  ['a full folder in place of a staged file', (world) => world.write(`${attemptAt(world, 'd/f')}/x`, '')],
  [
    'a full folder in place of an evicted file',
    (world) => ['', '.evicted/x'].forEach((suffix) => world.write(attemptAt(world, 'd/f') + suffix, '')),
  ],
  ["a file in place of an attempt's folder", (world) => world.write(`${attemptAt(world, 'd/f')}.aside`, '')],
  [
    'a FIFO in place of a marker',
    (world) => (world.mkdir('d/.pathlock'), execFileSync('mkfifo', [world.path('d/.pathlock/share.json')])),
  ],
])('%s does not block a write', async ([, plant], { world }) => {
  world.write('d/f', 'old');
  plant(world);
  expect(await write(world).done).toMatchObject({ status: 0, stderr: '' });
  expect(world.read('d/f')).toBe('new');
});

describe.runIf(isRoot)("another user's staging folder", () => {
  function plantStaging(world, folderMode, stagingMode, name = 'x') {
    fs.chownSync(world.write('d/f', 'old'), BOB, BOB);
    fs.chmodSync(world.path('d'), folderMode);
    world.write(`${STAGING}/${name}`, '');
    fs.chownSync(world.path(STAGING), MALLORY, MALLORY);
    fs.chmodSync(world.path(STAGING), stagingMode);
  }
  const writeAsBob = (world) => world.startAs(BOB, ['write', 'd/f'], { input: 'new' }).done;

  test('is moved away if it is closed and holds no attempt', async ({ world }) => {
    plantStaging(world, 0o777, 0o755);
    expect([(await writeAsBob(world)).status, world.read('d/f')]).toEqual([0, 'new']);
  });

  test('is named as the obstacle if it is closed and may hold one', async ({ world }) => {
    plantStaging(world, 0o777, 0o700);
    expect(await writeAsBob(world)).toMatchObject({
      status: 74,
      stderr: expect.stringContaining(`.pathlock-stage belongs to uid ${MALLORY}`),
    });
  });

  test('is refused in a sticky folder, where its owner could swap our staged file', async ({ world }) => {
    plantStaging(world, 0o1777, 0o777);
    expect(await writeAsBob(world)).toMatchObject({ status: 74, stderr: expect.stringContaining('mkdir -m 1777') });
    expect(world.read('d/f')).toBe('old');
  });

  test("serves everyone in a sticky folder if it is root's, whatever others plant in it", async ({ world }) => {
    plantStaging(world, 0o1777, 0o1777);
    fs.chownSync(world.path(STAGING), 0, 0);
    fs.chownSync(world.write(attemptAt(world, 'd/f'), 'planted'), MALLORY, MALLORY);
    expect([(await writeAsBob(world)).status, world.read('d/f')]).toEqual([0, 'new']);
  });
});
