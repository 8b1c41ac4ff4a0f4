import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { keyOf } from '../../dist/share/key.js';
import { isRoot } from '../support/cluster.js';
import { test, until } from '../support/world.js';

const inodeOf = (world, file) => fs.statSync(world.path(file)).ino;
const HALFWAY = { call: 'write', path: '/log$', torn: true };
const COMMITTED = { call: 'rename', path: 'committed$', then: 'killAfter' };

/** Leaves a committed append of "new line" that its writer did not finish. */
async function dieAppending(world, fault = { ...HALFWAY, then: 'kill' }, file = 'log') {
  world.write(file, 'old\n');
  expect((await world.cli(['append', file], { input: 'new line\n', faults: [fault] })).status).toBe('SIGKILL');
}

test('a program that has the log open sees each append, and loses no line of its own', async ({ world }) => {
  const share = await world.open();
  const service = fs.openSync(world.write('log', ''), 'a');
  world.defer(() => fs.closeSync(service));
  await share.append('log', 'library\n');
  await world.cli(['append', 'log'], { input: 'command\n' });
  world.write('in/f', 'rule\n');
  await world.settled(world.config({ mergeInto: 'log', onSuccess: 'delete' }));
  fs.writeSync(service, 'service\n');
  expect(world.lines('log')).toEqual(['library', 'command', 'rule', 'service']);
  expect(world.list()).toEqual(['in', 'log']);
});

test('a large stream and a large arrival are appended in place too', async ({ world }) => {
  const [inode, large] = [inodeOf(world, world.write('log', 'old\n')), 'line\n'.repeat(2_000_000)];
  await world.cli(['append', 'log'], { input: large });
  world.write('in/f', large);
  await world.settled(world.config({ mergeInto: 'log', onSuccess: 'delete' }));
  expect(inodeOf(world, 'log')).toBe(inode);
  expect(world.read('log') === `old\n${large}${large}`).toBe(true);
});

test('appends that wait together share one commit', async ({ world }) => {
  world.write('log', '');
  const appendAll = async ({ share }) =>
    void (await Promise.all([...'abcdefgh'].map((each) => share.append('log', each))));
  const { status } = await world.script(appendAll, { faults: [{ ...COMMITTED, nth: 2 }] }).done;
  expect(status).toBe(0);
  expect(world.read('log')).toBe('abcdefgh');
});

test('the record is on disk before the file is touched, and the file before the answer', async ({ world }) => {
  world.write('log', 'old\n');
  for (const [path, status, content] of [
    ['stage/[^/]*-a$', 74, 'old\n'],
    ['/log$', 79, 'old\nnew\n'],
  ]) {
    const faults = [{ call: 'fsync', path, then: 'fail', every: true }];
    expect((await world.cli(['append', 'log'], { input: 'new\n', faults })).status, path).toBe(status);
    expect(world.read('log'), path).toBe(content);
  }
  world.write('other', 'old\n');
  await world.cli(['append', 'other'], { input: 'new\n', faults: [{ call: 'fsync', path: 'stage$', then: 'kill' }] });
  expect(world.read('other')).toBe('old\n');
});

test('a log that a snapshot has linked is still appended to in place', async ({ world }) => {
  const service = fs.openSync(world.write('log', 'old\n'), 'a');
  world.defer(() => fs.closeSync(service));
  fs.linkSync(world.path('log'), world.path('snapshot'));
  await (await world.open()).append('log', 'new\n');
  fs.writeSync(service, 'service\n');
  expect(world.lines('log')).toEqual(['old', 'new', 'service']);
});

test('a link that another user could have planted does not lead an append to its file', async ({ world }) => {
  world.mkdir('open');
  fs.chmodSync(world.path('open'), 0o777);
  fs.linkSync(world.write('private/file', 'old\n'), world.path('open/log'));
  await (await world.open()).append('open/log', 'new\n');
  expect([world.read('private/file'), world.read('open/log')]).toEqual(['old\n', 'old\nnew\n']);
});

test('appends through two names of one file take turns', async ({ world }) => {
  fs.linkSync(world.write('log', ''), world.path('alias'));
  const faults = [{ call: 'write', path: '/log$', then: 'stop' }];
  const first = world.start(['append', 'log'], { input: 'one\n', faults, env: { PATHLOCK_LEASE: '60s' } });
  await first.stopped();
  const second = world.start(['append', 'alias'], { input: 'two\n' });
  await Promise.race([world.waiters(1), second.exited]);
  expect([await first.kill('SIGCONT'), await second.exited]).toEqual([0, 0]);
  expect(world.lines('log')).toEqual(['one', 'two']);
});

test.for([
  ['renamed', 0, () => {}],
  ['renamed and deleted', 79, fs.rmSync],
])('an append to a log that is %s just before its write exits with %i', async ([, status, then], { world }) => {
  world.write('log', '');
  const writer = world.start(['append', 'log'], {
    input: 'line\n',
    faults: [{ call: 'write', path: '/log$', then: 'stop' }],
  });
  await writer.stopped();
  fs.renameSync(world.path('log'), world.path('log.1'));
  world.write('log', '');
  then(world.path('log.1'));
  expect(await writer.kill('SIGCONT')).toBe(status);
  expect([world.read('log'), world.read('log.1')]).toEqual(['', status === 0 ? 'line\n' : undefined]);
});

test.runIf(isRoot)('an append that would fill the volume halfway is refused whole', async ({ world }) => {
  world.mkdir('small');
  world.mount(world.path('small'), '-t', 'tmpfs', '-o', 'size=1m', 'tmpfs');
  world.write('small/log', 'old\n');
  const { status, stderr } = await world.cli(['append', 'small/log'], { input: 'line\n'.repeat(130_000) });
  expect([status, stderr]).toEqual([74, expect.stringContaining('Free some space')]);
  expect([world.read('small/log'), world.list('small')]).toEqual(['old\n', ['log']]);
});

describe('a merge whose agent has died is not made a second time', () => {
  const RULE = { mergeInto: 'log', onSuccess: 'delete' };
  const expectDoubt = async (world) => {
    await world.once(world.config(RULE));
    expect((await world.cli(['failed'])).stdout).toContain('cannot tell whether it was merged');
    expect(world.read('in/f')).toBe('a\nb\nc\nd\n');
  };
  const dieMerging = async (world, fault) => {
    world.write('log', '');
    world.write('in/f', 'a\nb\nc\nd\n');
    expect((await world.once(world.config(RULE), { faults: [fault] })).status).toBe('SIGKILL');
  };

  test('if another program has appended after its first half', async ({ world }) => {
    await dieMerging(world, { ...HALFWAY, then: 'kill' });
    fs.appendFileSync(world.path('log'), 'service\n');
    await expectDoubt(world);
    expect(world.lines('log')).toEqual(['a', 'b', 'service']);
  });

  test('into the next log, if the one that has it was rotated to another folder', async ({ world }) => {
    await dieMerging(world, { call: 'write', path: '/log$', then: 'killAfter' });
    world.mkdir('old');
    fs.renameSync(world.path('log'), world.path('old/log'));
    world.write('log', '');
    await expectDoubt(world);
    expect([world.read('old/log'), world.read('log')]).toEqual(['a\nb\nc\nd\n', '']);
  });
});

describe('half an append of a writer that has died', () => {
  test('is not shown by read', async ({ world }) => {
    await dieAppending(world);
    expect(world.read('log')).toBe('old\nnew ');
    expect(await (await world.open()).read('log')).toBe('old\n');
  });

  test.for([
    ['the next append', ['append', 'log']],
    ['an update', ['update', 'log', '--', 'cat']],
    ['the holder of its lock', ['lock', 'log', 'true']],
  ])('is finished by %s', async ([, command], { world }) => {
    await dieAppending(world);
    expect((await world.cli(command)).status).toBe(0);
    expect(world.read('log')).toBe('old\nnew line\n');
  });

  test('is finished by an agent, in a folder that it does not watch', async ({ world }) => {
    await world.agent(world.config({ run: ['true'] }));
    await dieAppending(world, undefined, 'elsewhere/log');
    await until('only the file is left', () => world.list('elsewhere').length === 1);
    expect(world.read('elsewhere/log')).toBe('old\nnew line\n');
  });

  test('is finished in the rotated file, if the log has been renamed', async ({ world }) => {
    await dieAppending(world);
    fs.renameSync(world.path('log'), world.path('log.1'));
    await world.cli(['append', 'log'], { input: 'next\n' });
    expect(world.read('log.1')).toBe('old\nnew line\n');
    expect(world.read('log')).toBe('next\n');
  });
});

test.for([
  ['appended to', (file) => fs.appendFileSync(file, 'foreign\n'), 'old\nforeign\nnext\n'],
  ['emptied', (file) => fs.truncateSync(file), 'next\n'],
  ['rewritten', (file) => fs.writeFileSync(file, 'all different\n'), 'all different\nnext\n'],
])(
  "a dead writer's append overwrites nothing in a file that another program has %s",
  async ([, change, content], { world }) => {
    await dieAppending(world, COMMITTED);
    change(world.path('log'));
    expect((await world.cli(['append', 'log'], { input: 'next\n' })).status).toBe(0);
    expect(world.read('log')).toBe(content);
    expect(world.list()).toEqual(['log']);
  },
);

test('an append that another program overtakes goes after that one', async ({ world }) => {
  world.write('log', 'old\n');
  const writer = world.start(['append', 'log'], { input: 'ours\n', faults: [{ ...COMMITTED, then: 'stopAfter' }] });
  await writer.stopped();
  fs.appendFileSync(world.path('log'), 'foreign\n');
  expect(await writer.kill('SIGCONT')).toBe(0);
  expect(world.lines('log')).toEqual(['old', 'foreign', 'ours']);
});

test('a writer that wakes after its append was finished and the file replaced succeeds, and adds nothing', async ({
  world,
}) => {
  world.write('log', 'old\n');
  const late = world.start(['append', 'log'], { input: 'late\n', faults: [{ ...HALFWAY, then: 'stop' }] });
  await late.stopped();
  await world.terminateHolders();
  await world.cli(['update', 'log', '--', 'tr', 'a-z', 'A-Z']);
  expect(await late.kill('SIGCONT')).toBe(0);
  expect(world.read('log')).toBe('OLD\nLATE\n');
});

test.runIf(isRoot)('a record of a user who may not write the file is not carried out', async ({ world }) => {
  await dieAppending(world, COMMITTED);
  const record = world.list().find((name) => name.endsWith('-a'));
  expect(record).toContain(keyOf(world.shareId, 'log'));
  fs.chownSync(world.path(record), 5001, 5001);
  await world.cli(['append', 'log'], { input: 'next\n' });
  expect(world.lines('log')).toEqual(['old', 'next']);
});

test.runIf(isRoot)("a member of the file's group appends in place, and leaves it its owner's", async ({ world }) => {
  const inode = inodeOf(world, world.write('team/log', 'old\n'));
  for (const [name, mode] of [
    ['team', 0o770],
    ['team/log', 0o660],
  ]) {
    fs.chownSync(world.path(name), 5001, 5100);
    fs.chmodSync(world.path(name), mode);
  }
  expect(await world.startAs(5002, ['append', 'team/log'], { input: 'new\n', groups: [5100] }).exited).toBe(0);
  expect(fs.statSync(world.path('team/log'))).toMatchObject({ ino: inode, uid: 5001, size: 8 });
});

test('a log that another program appends to all the time can be read', async ({ world }) => {
  const share = await world.open();
  world.write('log', 'first\n');
  const service = world.spawn(['sh', '-c', 'echo started; while :; do echo x; done >> log']);
  await service.prints('started');
  for (let count = 0; count < 30; count++) {
    expect((await share.read('log'))?.slice(0, 6)).toBe('first\n');
    expect((await share.readAll(['log']))[0]?.slice(0, 6)).toBe('first\n');
  }
});
