// Cases that need their size, and so take too long for `npm test`.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { setImmediate as tick } from 'node:timers/promises';
import { expect } from 'vitest';
import { connect } from '../support/api.js';
import { CLI, memoryOf } from '../support/child.js';
import { Cluster, MEMORY_FOLDER } from '../support/cluster.js';
import { increment, range, test, until } from '../support/world.js';

const shell = (script, ...args) => ['sh', '-c', script, 'sh', ...args];

test('three times as many waiters as connections all succeed, and leave room for the holder and status', async ({
  world,
}) => {
  const cluster = await Cluster.create({ max_connections: 15, superuser_reserved_connections: 0 }, MEMORY_FOLDER);
  world.defer(() => cluster.destroy());
  await world.bind(await cluster.createDatabase());
  const gate = world.gate();
  const holder = world.start(['lock', 'n', 'sh', '-c', `${gate.wait}; echo 0 | ${process.execPath} ${CLI} write n`]);
  await gate.reached();
  const waiters = [];
  while (waiters.length < 45) {
    const share = await world.open();
    waiters.push(share.update('n', increment).finally(() => share.close()));
  }
  expect((await world.cli(['status'])).stdout).toMatch(/holding/);
  gate.open();
  expect(await holder.exited, holder.stderr).toBe(0);
  await Promise.all(waiters);
  expect(world.read('n')).toBe('45');
});

test('among 100,000 finished files one more is found with no scan, and a scan costs no lease', async ({ world }) => {
  const config = world.config({ run: world.recorder() }, { scanEvery: '1h' });
  await world.settled(config);
  const known = world.script(({ fs }) => {
    const files = [];
    for (let index = 0; index < 100_000; index++) {
      const file = `in/d${index % 100}/${index}`;
      if (index < 100) fs.mkdirSync(`in/d${index}`);
      if (index < 100) fs.writeFileSync(file, '');
      else fs.linkSync(`in/d${index % 100}/${index % 100}`, file);
      files.push(file);
    }
    return files.map((path) =>
      (({ ino, size, mtimeMs, ctimeMs }) => ({
        path,
        seen: `${ino}:${size}:${Math.floor(mtimeMs)}:${Math.floor(ctimeMs)}`,
      }))(fs.statSync(path)),
    );
  });
  await world.sql(
    `insert into pathlock.history (rule_id, path, seen, digest, outcome)
    select (select id from pathlock.rules), path, seen, 'x', 'succeeded' from json_to_recordset($1) as known (path text, seen text)`,
    [(await known.done).stdout],
  );
  const agent = await world.agent(config, { env: { PATHLOCK_LEASE: '2s' } });
  world.deliver('in/d42/new', 'one more');
  await until('it has run', () => world.runs().length > 0);
  expect([world.runs(), agent.stderr.includes('100,000 files'), agent.stderr.includes('"warn"')]).toEqual([
    ['new one more'],
    true,
    false,
  ]);
});

test('a large body streams in both directions', async ({ world }) => {
  const server = await world.serve();
  const source = world.write('../big', randomBytes(1 << 20));
  fs.truncateSync(source, 300 << 20);
  const curl = `curl -fsS --unix-socket ${server.socket} http://localhost/v1/files${world.root}/big`;
  const script = `${curl} -T - < ${source} && ${curl} | cmp - ${source}`;
  expect(await world.spawn(['sh', '-c', script]).done).toMatchObject({ status: 0, stderr: '' });
  expect(memoryOf(server.pid)).toBeLessThan(220);
  expect(await connect(world).edit('big')).toMatchObject({ status: 413, code: 'OVER_LIMIT' });
  expect((await connect(world).call('POST', '/v1/reads', { paths: [world.path('big')] })).status).toBe(413);
});

test('20,000 paths wanted at once take their turn', async ({ world }) => {
  const share = await world.open();
  let [inside, most] = [0, 0];
  const visit = (index) =>
    share.withLock(`f${index}`, async () => {
      most = Math.max(most, ++inside);
      await (index === 0 ? world.sql('select count(*) from pathlock.meta') : tick());
      inside--;
    });
  await Promise.all(range(20_000).map(visit));
  expect(most).toBeGreaterThan(100);
  expect(most).toBeLessThanOrEqual(512);
});

test('a large file is merged and rewritten without being held in memory', async ({ world }) => {
  const size = 200 << 20;
  const config = world.config([
    { watch: 'a', update: shell('cat; printf end') },
    { watch: 'b', mergeInto: 'ledger', format: 'bytes', onSuccess: 'delete' },
    { watch: 'c', run: shell('grep VmHWM /proc/$PPID/status > runs') },
  ]);
  for (const file of ['a/f', 'b/f']) fs.truncateSync(world.write(file, ''), size);
  await world.agent(config);
  await until('both are done', () => fs.statSync(world.path('a/f')).size === size + 3 && world.list('b').length === 0);
  world.write('c/f', 'x');
  await until('it has reported', () => world.runs().length);
  expect([fs.statSync(world.path('ledger')).size, Number(/\d+/.exec(world.runs())) * 1024 < size]).toEqual([
    size,
    true,
  ]);
});

test('a file far larger than the memory of the command streams through it', async ({ world }) => {
  const size = 400 << 20;
  fs.truncateSync(world.write('big', ''), size);
  const { status, stderr } = await world.cli([
    'update',
    'big',
    '--',
    'sh',
    '-c',
    'cat; printf end; grep VmHWM /proc/$PPID/status >&2',
  ]);
  expect([status, fs.statSync(world.path('big')).size]).toEqual([0, size + 3]);
  expect(Number(/\d+/.exec(stderr)) * 1024).toBeLessThan(size / 2);
});
