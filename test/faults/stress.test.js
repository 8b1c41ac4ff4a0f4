// Cases that need their size, and so take too long for `npm test`.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { expect } from 'vitest';
import { connect } from '../support/api.js';
import { CLI, memoryOf } from '../support/child.js';
import { Cluster, MEMORY_FOLDER } from '../support/cluster.js';
import { increment, test, until } from '../support/world.js';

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
