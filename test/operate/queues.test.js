import { expect } from 'vitest';
import { isAlive } from '../support/child.js';
import { told, toldAsJson } from '../support/operator.js';
import { test, until } from '../support/world.js';

/** Gives the queue `jobs` one message of each status, whose text is that status. */
async function fill(world) {
  const queue = await world.queue();
  const ids = {};
  for (const status of ['done', 'failed', 'running', 'pending']) ids[status] = await queue.push(status);
  ids.delayed = await queue.push('delayed', { delay: 3_600_000 });
  const gate = world.gate();
  const script = `case $(cat) in failed) echo no good >&2; exit 2;; running) ${gate.wait};; esac`;
  world.start(['queue', 'work', 'jobs', '--attempts', '1', '--', 'sh', '-c', script]);
  await gate.reached();
  return ids;
}

const listed = async (world, ...flags) =>
  (await toldAsJson(world, 'queue', 'list', 'jobs', ...flags)).map(({ message }) => message);

test('list shows each message with its status and error', async ({ world }) => {
  const ids = await fill(world);
  const all = await toldAsJson(world, 'queue', 'list', 'jobs');
  expect(all).toMatchObject(
    ['failed', 'running', 'pending', 'delayed', 'done'].map((status) => ({ status, message: status, id: ids[status] })),
  );
  expect(await listed(world, '--status', 'delayed')).toEqual(['delayed']);
  expect(await told(world, 'queue', 'list', 'jobs')).toMatch(/failed +1 .*"failed" +sh exited with 2: no good/);
  expect(await told(world, 'queue', 'list', 'jobs', '--id', String(ids.failed))).toMatch(
    /its last error:\n.*\n +no good/,
  );
  expect((await world.cli(['queue', 'list', 'jobs', '--limit', '2'])).stderr).toContain('raise --limit');
});

test('list keeps every digit of a message', async ({ world }) => {
  await told(world, 'queue', 'push', 'jobs', '--json', '{"id":12345678901234567890,"price":1.10}');
  expect(await told(world, 'queue', 'list', 'jobs', '--json')).toContain('{"id":12345678901234567890,"price":1.10}');
});

test('purge deletes what it is asked to, and never a running message or that of another queue', async ({ world }) => {
  const ids = await fill(world);
  const other = await (await world.queue('other')).push('other');
  const purge = (...flags) => world.cli(['queue', 'purge', 'jobs', ...flags]);
  expect((await purge('--id', String(ids.running))).stderr).toContain('is running');
  expect((await purge('--id', String(other))).stderr).toContain('has no message');
  expect((await purge('--id', String(ids.pending))).stdout).toBe('1 message deleted\n');
  await purge('--status', 'failed');
  expect(await listed(world)).toEqual(['running', 'delayed', 'done']);
  await world.sql(
    `insert into pathlock.queue (queue, message, bytes) select 'jobs', '1', 1 from generate_series(1, 10001)`,
  );
  expect(await toldAsJson(world, 'queue', 'purge', 'jobs')).toEqual({ deleted: 10_003 });
  expect((await toldAsJson(world, 'status')).queues).toMatchObject([
    { queue: 'jobs', running: 1 },
    { queue: 'other', pending: 1 },
  ]);
});

test('work --timeout stops a command that hangs and goes on, and one message can be retried', async ({ world }) => {
  const queue = await world.queue();
  const [first] = [await queue.push('a'), await queue.push('b')];
  const script = `echo $$ >> ${world.top}/runs; exec sleep 600`;
  const { status } = await world.cli([
    'queue',
    'work',
    'jobs',
    '-j2',
    '--timeout',
    '300ms',
    '--attempts',
    '1',
    '--until-empty',
    '--',
    'sh',
    '-c',
    script,
  ]);
  expect(status).toBe(1);
  await until('the commands have ended', () => !world.runs().some(isAlive));
  expect(await toldAsJson(world, 'queue', 'list', 'jobs')).toMatchObject(
    Array(2).fill({ status: 'failed', error: 'timed out after 300ms' }),
  );
  await told(world, 'retry', '--queue', 'jobs', '--id', String(first));
  expect(await listed(world, '--status', 'pending')).toEqual(['a']);
});
