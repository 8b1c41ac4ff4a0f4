import pg from 'pg';
import { expect } from 'vitest';
import { deferred } from '../../dist/support/async.js';
import { range, test, until } from '../support/world.js';

test('holders and consumers outlast a lock on every table, as VACUUM FULL takes it', async ({ world }) => {
  const env = { PATHLOCK_LEASE: '2s' };
  await (await world.queue()).push('job');
  const [holding, working] = [world.gate('holding'), world.gate('working')];
  const holder = world.start(['lock', '--once-per', '1h', 'f', 'sh', '-c', holding.wait], { env });
  const worker = world.start(['queue', 'work', '--until-empty', '-j2', 'jobs', '--', 'sh', '-c', working.wait], {
    env,
  });
  const share = await world.open({ lease: 2000 });
  await Promise.all([holding.reached(), working.reached()]);

  const admin = new pg.Client(world.url);
  await admin.connect();
  world.defer(() => admin.end());
  const tables = await world.sql(
    `select 'pathlock.' || tablename as name from pg_tables where schemaname = 'pathlock'`,
  );
  // A lock that is held for a moment has its name published, which meets the locked tables.
  const lock = await share.lock('g');
  await admin.query(`begin; lock table ${tables.map(({ name }) => name)}; select pg_sleep(4); commit`);
  expect(lock.signal.aborted, 'the lock is lost').toBe(false);

  for (const gate of [holding, working]) gate.open();
  expect(await holder.exited, holder.stderr).toBe(0);
  expect(await worker.exited, worker.stderr).toBe(0);
  expect(await world.sql('select status, attempts from pathlock.queue')).toEqual([{ status: 'done', attempts: 1 }]);
});

test.for([
  ['withLock', (share, path, work) => share.withLock(path, work)],
  ['lock', (share, path, work) => share.lock(path).then((lock) => work().finally(() => lock.release()))],
])('700 callers of %s that each write other files stay near the cap of 512', async ([, hold], { world }) => {
  const [share, isFull] = [await world.open(), deferred()];
  let [holders, most] = [0, 0];
  const work = async (index) => {
    if (++holders === 512) isFull.resolve();
    await isFull.promise;
    await Promise.all(range(2).map((part) => share.write(`result${index}.${part}`, 'x')));
  };
  let isOver = false;
  const all = Promise.all(range(700).map((index) => hold(share, `job${index}`, () => work(index))));
  void all.finally(() => (isOver = true));
  await until('all are done', async () => ((most = Math.max(most, (await world.advisoryLocks()).length)), isOver));
  expect(world.list().filter((name) => name.startsWith('result'))).toHaveLength(1400);
  expect(most).toBeGreaterThan(100);
  expect(most).toBeLessThan(600);
});

test('2,000 callers that lock a child and then its parent all finish', async ({ world }) => {
  const share = await world.open();
  const nodes = range(2000).map((index) => 2000 - index);
  const finished = nodes.map((node) => share.withLock(`${node}`, () => share.withLock(`${node >> 1}`, () => node)));
  expect(await Promise.all(finished)).toEqual(nodes);
});
