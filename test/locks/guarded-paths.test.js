import { expect } from 'vitest';
import { CLI } from '../support/child.js';
import { pretend } from '../support/pretend.js';
import { Proxy } from '../support/proxy.js';
import { range, test } from '../support/world.js';

// test/lab/conformance.js shows on real caches that a refresh works. These show which files get one.

/** The files that a lock opens for its holder's sake, where the share passes for a FUSE mount. */
async function refreshedBy(world, ...args) {
  const faults = [...pretend('fuse'), { call: 'open', path: '/data/[^./]+$', every: true, then: 'lag', ms: 0 }];
  const { status, stderr } = await world.cli(['lock', ...args, 'true'], { faults });
  expect(status, stderr).toBe(0);
  return [...new Set(stderr.match(/(?<=\/data\/)\w+/g))].sort();
}

test('a lock refreshes what each kind of change has written under it, and nothing else', async ({ world }) => {
  for (const name of ['moved', 'other']) world.write(`data/${name}`, '');
  const share = await world.open();
  await share.withLock('job', async () => {
    await share.write('data/written', 'x');
    await share.append('data/log', 'x');
    await share.updateAll(['data/first', 'data/second'], () => ['1', '2']);
    await share.move('data/moved', 'data/target');
  });
  const all = ['first', 'log', 'second', 'target', 'written'];
  expect(await refreshedBy(world, 'job')).toEqual(expect.arrayContaining(all));
  expect(await refreshedBy(world, '-s', 'job')).toEqual(expect.arrayContaining(all));
  expect(await refreshedBy(world, 'unrelated')).toEqual([]);
});

test("a dead writer's note costs a statement only to the next holder of that lock", async ({ world }) => {
  const faults = [{ call: 'rename', path: '/n$', then: 'kill' }];
  world.write('n', 'old');
  await world.script(({ share }) => share.withLock('job', () => share.write('n', 'new')), { faults }).exited;
  expect(await world.sql('table pathlock.guarded_writes')).toHaveLength(1);

  const proxy = await Proxy.to(world.url);
  let sent = '';
  proxy.onRequest = (chunk) => (sent += chunk);
  const share = await world.open({ database: proxy.url });
  await share.update('other', () => 'new');
  expect(sent).not.toMatch('list guarded');
  await share.withLock('job', () => {});
  expect(sent).toMatch('list guarded writes');
  await share.close().finally(() => proxy.close());
});

test('a named lock finds the share that was written in', async ({ world }) => {
  world.mkdir('data');
  await world.cli(['lock', '--name', 'job', 'sh', '-c', `echo 1 | ${CLI} write data/state`]);
  expect(await refreshedBy(world, '--name', 'job')).toEqual(['state']);
});

test('NAME.lock refreshes NAME, whoever has written it', async ({ world }) => {
  world.write('data/state', 'by a plain program');
  expect(await refreshedBy(world, 'data/state.lock')).toEqual(['state']);
});

test('a mount is refreshed once for each of many files, and then only for the latest', async ({ world }) => {
  world.mkdir('data');
  const share = await world.open();
  const names = range(30).map((index) => `f${index + 10}`);
  await share.withLock('job', async () => {
    for (const name of names) await share.write(`data/${name}`, '');
  });
  expect(await refreshedBy(world, 'job')).toEqual(names);
  expect(await refreshedBy(world, 'job')).toEqual(names.slice(-8));
  await share.withLock('job', async () => {
    for (const name of names.slice(0, 10)) await share.write(`data/${name}`, 'again');
  });
  expect(await refreshedBy(world, 'job')).toEqual(names.slice(0, 10));
});

test('the list keeps 1,000 writes for each lock, for 40 days', async ({ world }) => {
  const note = (key, count) =>
    world.sql(
      `insert into pathlock.guarded_writes select $1, gen_random_uuid(), $2, n, '' from generate_series(1, $3::int) n`,
      [key, world.shareId, count],
    );
  await note(1, 5);
  await world.sql(`update pathlock.guarded_paths set at = now() - interval '41 days'`);
  await note(2, 1100);
  expect(await world.sql('select lock_key, count(*), min(path::int) from pathlock.guarded_paths group by 1')).toEqual([
    { lock_key: '2', count: '1000', min: 101 },
  ]);
});
