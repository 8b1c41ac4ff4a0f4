import { expect } from 'vitest';
import { isAlive, memoryOf } from '../support/child.js';
import { test, until } from '../support/world.js';

test('push takes an argument or lines as people save them, and pop prints one at a time', async ({ world }) => {
  await world.cli(['queue', 'push', 'q', '--', '-héllo\nworld']);
  await world.cli(['queue', 'push', 'q'], { input: '\ufeffone\r\n\r\n two \u2028😀' });
  await world.cli(['queue', 'push', '--json', 'q', '{ "a": [1] }']);
  expect((await world.cli(['queue', 'stats'])).stdout).toMatch(/QUEUE +PENDING.*\nq +4 +0 +0 +0 +0/);
  for (const text of ['-héllo\nworld', 'one', ' two \u2028😀', '{"a":[1]}'])
    expect(await world.cli(['queue', 'pop', 'q'])).toEqual({ status: 0, stdout: `${text}\n`, stderr: '' });
  expect(await world.cli(['queue', 'pop', 'q'])).toEqual({ status: 1, stdout: '', stderr: '' });
  expect(JSON.parse((await world.cli(['queue', 'stats', '--json', 'q'])).stdout)).toMatchObject([
    { pending: 0, done: 4 },
  ]);
});

test('a bad line is named, with those before it pushed', async ({ world }) => {
  const inputs = [
    [[], Buffer.from('a\n\xff\nb\n', 'latin1'), 'not UTF-8'],
    [['--json'], '1\n{\n2\n', 'JSON'],
    [[], `a\n${'x'.repeat(9 << 20)}\n`, '8 MiB'],
  ];
  for (const [flags, input, cause] of inputs) {
    expect(await world.cli(['queue', 'push', ...flags, 'q'], { input })).toMatchObject({
      status: 64,
      stderr: expect.stringMatching(`line 2: .*${cause}`),
    });
  }
  expect(await world.sql('select message from pathlock.queue order by id')).toEqual([
    { message: 'a' },
    { message: 1 },
    { message: 'a' },
  ]);
});

test('pop -w waits, and a message that nobody reads is not lost', async ({ world }) => {
  expect((await world.cli(['queue', 'pop', '-w', '0.05', 'jobs'])).status).toBe(1);
  const queue = await world.queue();
  const deaf = world.start(['queue', 'pop', '-w', '30', 'jobs']);
  deaf.process.stdout.destroy();
  await queue.push('precious');
  expect(await deaf.exited).toBe(141);
  expect((await world.cli(['queue', 'pop', 'jobs'])).stdout).toBe('precious\n');
});

test('work feeds a command, keeps the reason for a failure, and drains on SIGTERM', async ({ world }) => {
  const queue = await world.queue();
  await queue.pushMany([{ n: 1 }, 'bad', 'slow', 'untouched']);
  const gate = world.gate();
  const script = `m=$(cat); echo "$PATHLOCK_JOB_ID.$PATHLOCK_ATTEMPT $m"; case $m in bad) echo broken >&2; exit 3;; slow) ${gate.wait};; esac`;
  const worker = world.start(['queue', 'work', '--attempts', '1', 'jobs', '--', 'sh', '-c', script]);
  await gate.reached();
  worker.kill('SIGTERM');
  gate.open();
  expect(await worker.done).toMatchObject({ status: 0, stdout: '1.1 {"n":1}\n2.1 bad\n3.1 slow\n' });
  expect(await world.sql('select status, error from pathlock.queue order by id')).toEqual([
    { status: 'done', error: null },
    { status: 'failed', error: 'sh exited with 3\nbroken' },
    { status: 'done', error: null },
    { status: 'pending', error: null },
  ]);
});

test('a missing command costs no attempt, and a killed worker takes its command along', async ({ world }) => {
  await (await world.queue()).push('job');
  expect((await world.cli(['queue', 'work', 'jobs', '--', 'no-such-command'])).status).toBe(69);
  const worker = world.start([
    'queue',
    'work',
    'jobs',
    '--',
    'sh',
    '-c',
    'echo "pid $$ attempt $PATHLOCK_ATTEMPT"; exec sleep 60',
  ]);
  const [, pid] = await worker.prints(/pid (\d+) attempt 1/);
  await worker.kill();
  await until('the command is gone', () => !isAlive(pid));
});

test.for([
  ['ends a string with one newline', [], 'a\nb\n{"id":12345678901234567890,"price":1.10}\n'],
  ['adds nothing with --raw', ['--raw'], 'ab\n{"id":12345678901234567890,"price":1.10}'],
])('work keeps every digit, and %s', async ([, flags, printed], { world }) => {
  await (await world.queue()).pushMany(['a', 'b\n']);
  await world.cli(['queue', 'push', '--json', 'jobs', '{ "id": 12345678901234567890, "price": 1.10 }']);
  expect(await world.cli(['queue', 'work', '--until-empty', ...flags, 'jobs', '--', 'cat'])).toMatchObject({
    status: 0,
    stdout: printed,
  });
});

test('work --until-empty exits 1 if a message has failed', async ({ world }) => {
  await (await world.queue()).pushMany(['bad', 'good']);
  const work = ['queue', 'work', '--until-empty', '--attempts', '1', 'jobs', '--', 'grep', 'good'];
  expect(await world.cli(work)).toMatchObject({ status: 1, stdout: 'good\n' });
});

test("work holds little of a command's stderr, even while nobody reads its own", async ({ world }) => {
  await (await world.queue()).push('job');
  const script = 'timeout 1 head -c 400M /dev/zero >&2; echo "exit $?"; exec sleep 60';
  const worker = world.start(['queue', 'work', 'jobs', '--', 'sh', '-c', script]);
  worker.process.stderr.pause();
  await worker.prints('exit 124');
  expect(memoryOf(worker.pid), 'megabytes').toBeLessThan(150);
});
