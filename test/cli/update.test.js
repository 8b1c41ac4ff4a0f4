import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI, isAlive } from '../support/child.js';
import { freePort, isRoot } from '../support/cluster.js';
import { test } from '../support/world.js';

describe('a failure leaves the original, and exits with its cause', () => {
  const fault = (call, errno) => [{ call, path: 'stage/', then: 'fail', errno }];
  test.for([
    ['half an output and exit 3', ['sh', '-c', 'printf half; exit 3'], undefined, 3, 'exited with 3'],
    ['a killed filter', ['sh', '-c', 'printf half; kill -KILL $$'], undefined, 137, 'SIGKILL'],
    ['a missing filter', ['no-such-filter'], undefined, 69, 'not found'],
    ['no output', ['true'], undefined, 74, '--allow-empty'],
    ['a full disk', ['cat'], fault('write', 'ENOSPC'), 74, 'Free some space'],
    ['a failing sync', ['cat'], fault('fsync', 'EIO'), 74, 'EIO'],
    ['a failing close', ['cat'], fault('close', 'EDQUOT'), 74, 'quota'],
    ['a failing read', ['cat'], [{ call: 'read', path: '/f$', nth: 2, then: 'fail' }], 74, 'EIO'],
  ])('%s', async ([, filter, faults, status, cause], { world }) => {
    const original = 'original\n'.repeat(200_000);
    world.write('f', original);
    expect(await world.cli(['update', 'f', '--', ...filter], { faults })).toMatchObject({
      status,
      stderr: expect.stringContaining(cause),
    });
    expect([world.read('f') === original, world.list()]).toEqual([true, ['f']]);
  });

  test.runIf(isRoot)('a disk that really is full', async ({ world }) => {
    world.mkdir('small');
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=64k', 'small', world.path('small')]);
    world.defer(() => execFileSync('umount', [world.path('small')]));
    world.write('small/f', 'original');
    expect(await world.cli(['update', 'small/f', '--', 'yes'])).toMatchObject({
      status: 74,
      stderr: expect.stringContaining('ENOSPC'),
    });
    expect([world.read('small/f'), world.list('small')]).toEqual(['original', ['f']]);
  });
});

test('an unread input is no failure', async ({ world }) => {
  world.write('f', Buffer.alloc(5 << 20));
  expect(await world.cli(['update', 'f', '--', 'echo', 'new'])).toEqual({ status: 0, stdout: '', stderr: '' });
  expect(world.read('f')).toBe('new\n');
});

test('an absent file needs --initial, and emptying one --allow-empty', async ({ world }) => {
  expect(await world.cli(['update', 'f', '--', 'jq', '.n += 1'])).toMatchObject({
    status: 66,
    stderr: expect.stringContaining('--initial'),
  });
  await world.cli(['update', '--initial', '{}', 'f', '--', 'jq', '-c', '.n += 1']);
  await world.cli(['append', 'f'], { input: 'more' });
  expect((await world.cli(['write', 'f'])).status).toBe(74);
  expect(world.read('f')).toBe('{"n":1}\nmore');
  await world.cli(['update', '--allow-empty', 'f', '--', 'true']);
  await world.cli(['write', 'new']);
  expect([world.read('f'), world.read('new')]).toEqual(['', '']);
});

test('-w gives up with exit code 1', async ({ world }) => {
  await (await world.open()).lock('f');
  expect(await world.cli(['append', '-w', '0.05', 'f'], { input: 'x' })).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('still locked'),
  });
});

test('a signal stops the filter and leaves nothing behind', async ({ world }) => {
  world.write('f', 'old');
  const update = world.start(['update', 'f', '--', 'sh', '-c', 'sleep 60 & echo "pid $!" >&2; wait']);
  const [, pid] = await update.prints(/pid (\d+)/);
  expect(await update.kill('SIGTERM')).toBe(143);
  expect([isAlive(pid), world.read('f'), world.list()]).toEqual([false, 'old', ['f']]);
});

test('a filter that updates its own file fails at once', async ({ world }) => {
  world.write('f', 'old');
  const result = await world.cli(['update', 'f', '--', process.execPath, CLI, 'update', 'f', '--', 'cat']);
  expect(result).toMatchObject({ status: 64, stderr: expect.stringContaining('from inside an update') });
});

test('an unreachable database gives 75, shows no password, and starts no private server', async ({ world }) => {
  const url = `postgres://app:hunter2@127.0.0.1:${await freePort()}/db`;
  const { status, stderr } = await world.cli(['write', '--database', url, 'f'], { input: 'x' });
  expect([status, fs.readdirSync(world.top), world.list()]).toEqual([75, ['share'], []]);
  expect(stderr).toMatch(/ECONNREFUSED.*\n.*Check that PostgreSQL/);
  for (const args of [
    ['--database', url],
    ['--database', 'postgres://app:hunter2/x@127.0.0.1/db'],
    ['--database', 'password=hunter2'],
    ['--database', `postgres://app:x@127.0.0.1/hunter2@127.0.0.1/db?host=${world.top}`],
    [`--databse=${url}`],
  ]) {
    expect((await world.cli(['status', ...args])).stderr).not.toContain('hunter2');
  }
});

test('names reach the terminal as text', async ({ world }) => {
  expect((await world.cli(['update', 'a\x1b[2Jb', '--', 'cat'])).stderr).toContain('a\\u001b[2Jb does not exist');
});

test('a filter may open its input and output by name', async ({ world }) => {
  world.write('f', 'old\n');
  await world.cli(['update', 'f', '--', 'sh', '-c', 'cat /dev/stdin; echo new > /dev/stdout']);
  expect(world.read('f')).toBe('old\nnew\n');
});

test('a name that would be taken for another is refused', async ({ world }) => {
  const latin1 = await world.spawn([
    'sh',
    '-c',
    `echo x | "${process.execPath}" "${CLI}" append "$(printf 'caf\\351')"`,
  ]).done;
  expect(latin1).toMatchObject({ status: 64, stderr: expect.stringContaining('not UTF-8') });
  expect(await world.cli(['write', 'folder/'], { input: 'x' })).toMatchObject({
    status: 66,
    stderr: expect.stringContaining('names a folder'),
  });
  expect(world.list()).toEqual([]);
});

test('--initial applies to an empty file', async ({ world }) => {
  world.write('f', '');
  await world.cli(['update', '--initial', 'seed', 'f', '--', 'tr', 'a-z', 'A-Z']);
  expect(world.read('f')).toBe('SEED');
});

test.for([
  ['write', 'new'],
  ['append', 'oldnew'],
])('%s publishes what a command prints only if it exits 0', async ([verb, result], { world }) => {
  world.write('f', 'old');
  const publish = (script) => world.cli([verb, 'f', '--', 'sh', '-c', script]);
  expect((await publish('printf half; exit 3')).status).toBe(3);
  expect(world.read('f')).toBe('old');
  expect((await publish('printf new')).status).toBe(0);
  expect(world.read('f')).toBe(result);
});

test('words after the path are not run without --', async ({ world }) => {
  expect((await world.cli(['append', 'log', 'touch', 'ran'])).status).toBe(64);
  expect(world.list()).toEqual([]);
});

test.for([
  ['prints nothing', ['sed', '-i', 's/^/x/', 'f']],
  ['prints the result too', ['sh', '-c', 'sed -i s/^/x/ f; cat f']],
])('a filter that edits the file itself and %s runs once, and is told so', async ([, filter], { world }) => {
  world.write('f', 'a\n');
  const { status, stderr } = await world.cli(['update', 'f', '--', ...filter]);
  expect(status).toBe(74);
  expect(stderr).toContain('That change stands');
  expect(stderr).not.toContain('unchanged');
  expect(world.read('f')).toBe('xa\n');
});
