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

test('a file with a hard link is copied, so that the other name keeps its content', async ({ world }) => {
  fs.linkSync(world.write('log', 'old\n'), world.path('backup'));
  await (await world.open()).append('log', 'new\n');
  expect(world.read('log')).toBe('old\nnew\n');
  expect(world.read('backup')).toBe('old\n');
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
