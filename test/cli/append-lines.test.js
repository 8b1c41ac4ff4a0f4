import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI, memoryOf } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { Proxy } from '../support/proxy.js';
import { range, test, until } from '../support/world.js';

const start = (world, { args = ['log'], ...options } = {}) => world.start(['append', '--lines', ...args], options);
const shows = (world, text, file = 'log') => until(`the log has ${text}`, () => world.read(file) === text);
/** Resolves once the process has taken a signal, which it does by reading a pipe on its event loop. */
const signal = (child, name) => (
  void child.kill(name),
  until('the signal is taken', () => /ShdPnd:\s*0+\n/.test(fs.readFileSync(`/proc/${child.pid}/status`, 'latin1')))
);

test('commits each whole line as it comes, and ends the last', async ({ world }) => {
  const {
    process: { stdin },
    exited,
  } = start(world);
  stdin.write('one\ntw');
  await shows(world, 'one\n');
  await world.cli(['append', 'log'], { input: 'other\n' });
  stdin.end('o\nthree');
  expect(await exited).toBe(0);
  expect(world.read('log')).toBe('one\nother\ntwo\nthree\n');
});

test('keeps the lines of several fast services whole and in order', async ({ world }) => {
  const linesOf = (name) => range(200_000).map((index) => `${name} ${index}`);
  await Promise.all([...'abc'].map((name) => start(world, { input: linesOf(name).join('\n') }).done));
  const lines = world.lines('log');
  for (const name of 'abc')
    expect(lines.filter((line) => line[0] === name).join() === linesOf(name).join(), name).toBe(true);
});

test('a line that is longer than the buffer arrives too', async ({ world }) => {
  const input = `short\n${'x'.repeat(20 << 20)}\nlast\n`;
  expect(await start(world, { input }).exited).toBe(0);
  expect(world.read('log') === input).toBe(true);
});

describe('after SIGTERM', () => {
  test('it reads to the end of its input', async ({ world }) => {
    const writer = start(world);
    writer.process.stdin.write('up\nshutting ');
    await shows(world, 'up\n');
    await signal(writer, 'SIGTERM');
    writer.process.stdin.write('down\n');
    await shows(world, 'up\nshutting down\n');
    writer.process.stdin.end('bye');
    expect([await writer.exited, world.read('log')]).toEqual([143, 'up\nshutting down\nbye\n']);
  });

  test('it passes the signal to its command, and keeps what that prints', async ({ world }) => {
    const service = `trap 'sleep 2.5; echo saved; exit' TERM; echo up; while :; do sleep 0.05; done 2>/dev/null`;
    const writer = start(world, { args: ['log', '--', 'sh', '-c', service] });
    await shows(world, 'up\n');
    await writer.kill('SIGTERM');
    expect(world.read('log')).toBe('up\nsaved\n');
  });

  test.for([
    ['-w has passed', ['-w', '1', 'log'], () => {}],
    ['a second signal has come', ['log'], (writer) => writer.kill('SIGINT')],
  ])('it ends with its input open once %s', async ([, args, more], { world }) => {
    const writer = start(world, { args });
    writer.process.stdin.write('whole\nhalf');
    await shows(world, 'whole\n');
    await signal(writer, 'SIGTERM');
    void more(writer);
    expect([await writer.exited, world.read('log')]).toEqual([143, 'whole\nhalf\n']);
  });

  test('it waits for a busy lock', async ({ world }) => {
    const lock = await (await world.open()).lock('log');
    const writer = start(world, { input: 'read\n' });
    await world.waiters(1);
    await signal(writer, 'SIGTERM');
    await lock.release();
    await writer.exited;
    expect(world.read('log')).toBe('read\n');
  });
});

describe('it outlasts', () => {
  test('the signals that make a service reload', async ({ world }) => {
    const writer = start(world, { args: ['-w', '0.5', 'log'] });
    writer.process.stdin.write('before\n');
    await shows(world, 'before\n');
    for (const name of ['SIGHUP', 'SIGUSR1', 'SIGUSR2']) await signal(writer, name);
    writer.process.stdin.end('after\n');
    expect([await writer.done, world.read('log')]).toEqual([{ status: 0, stdout: '', stderr: '' }, 'before\nafter\n']);
  });

  test('a database that is away when it starts', async ({ world }) => {
    const proxy = await Proxy.to(world.url);
    world.defer(() => proxy.close());
    const port = proxy.targetPort;
    proxy.targetPort = 1;
    const writer = start(world, { input: 'early\n', env: { PATHLOCK_DATABASE_URL: proxy.url } });
    await writer.prints('will keep trying: cannot reach the database');
    proxy.targetPort = port;
    expect([await writer.exited, world.read('log')]).toEqual([0, 'early\n']);
  });

  test('a folder that is missing for a while', async ({ world }) => {
    const writer = start(world, { args: ['logs/log'] });
    writer.process.stdin.write('one\n');
    await writer.prints('there is no folder');
    world.mkdir('logs');
    writer.process.stdin.end('two\n');
    await shows(world, 'one\ntwo\n', 'logs/log');
  });

  test('a mount that hangs in mid-append, and appends nothing twice', async ({ world }) => {
    world.write('log', 'old\n');
    const faults = [{ call: 'fsync', path: '/log$', then: 'hang', until: `${world.top}/back` }];
    const writer = start(world, { input: 'new\n', faults, env: { PATHLOCK_IO_TIMEOUT: '1s' } });
    await writer.prints('cannot tell whether');
    world.write('../back', '');
    expect([await writer.exited, world.read('log')]).toEqual([0, 'old\nnew\n']);
  });

  test.runIf(isRoot).for([
    ['before a commit', 0],
    ['between a commit and its write', 4096],
  ])('a disk that fills up %s, in bounded memory', async ([, freeBytes], { world }) => {
    world.mkdir('small');
    world.mount(world.path('small'), '-t', 'tmpfs', '-o', 'size=128m', 'small');
    // The log fills its block, so the one that is free takes the append's record and nothing more.
    const old = 'old\n'.repeat(1024);
    world.write('small/log', old);
    world.write('small/filler', Buffer.alloc((128 << 20) - 4096 - freeBytes));
    const input = range(3_000_000).join(' some text\n');
    const writer = start(world, { args: ['small/log'] });
    writer.process.stdin.write(input.slice(0, 3000));
    await writer.prints(freeBytes ? /cannot tell whether.*ENOSPC/ : /cannot write.*ENOSPC/);
    writer.process.stdin.end(input.slice(3000));
    const bytesRead = () => Number(/rchar: (\d+)/.exec(fs.readFileSync(`/proc/${writer.pid}/io`, 'latin1'))[1]);
    await until('its buffer is full', () => bytesRead() > 8 << 20);
    expect(writer.process.stdin.writableLength, 'what the feeder still holds').toBeGreaterThan(0);
    fs.rmSync(world.path('small/filler'));
    await until('half is there', () => fs.statSync(world.path('small/log')).size > 1 << 20);
    expect(memoryOf(writer.pid)).toBeLessThan(200);
    expect(await writer.exited, writer.stderr).toBe(0);
    expect(world.read('small/log') === `${old}${input}\n`).toBe(true);
  });
});

test('a wrong path is an error once nobody is feeding it, and the lines go to stdout', async ({ world }) => {
  const script = `echo kept | "$@" append --lines ../outside`;
  expect(await world.spawn(['sh', '-c', script, 'sh', CLI]).done).toMatchObject({
    status: 78,
    stdout: 'kept\n',
    stderr: expect.stringContaining('not in a share'),
  });
});

test('with -w it gives up, and the lines go to stdout', async ({ world }) => {
  await (await world.open()).lock('log');
  const writer = start(world, { args: ['-w', '0.2', 'log'] });
  writer.process.stdin.write('kept\n');
  expect(await writer.done).toMatchObject({ status: 1, stdout: 'kept\n' });
});
