import { once } from 'node:events';
import { setImmediate as tick } from 'node:timers/promises';
import fc from 'fast-check';
import { expect } from 'vitest';
import { deferred } from '../../dist/support/async.js';
import { CLI } from '../support/child.js';
import { increment, range, test, until } from '../support/world.js';

const connections = async (world) =>
  (
    await world.sql(
      `select from pg_stat_activity where datname = current_database() and application_name like 'pathlock%'`,
    )
  ).length;

test('20 calls on one path go in one at a time, in order', async ({ world }) => {
  const share = await world.open();
  const events = [];
  const visit = (index) =>
    share.withLock('f', async () => {
      events.push(index);
      await tick();
      events.push(index);
    });
  await Promise.all(range(20).map(visit));
  expect(events).toEqual(range(20).flatMap((index) => [index, index]));
});

test('nested calls go ahead under the outer lock, one at a time, and keep others out', async ({ world }) => {
  const [share, other] = [await world.open(), await world.open()];
  let outsider;
  const entered = deferred();
  void entered.promise.then(() => (outsider = share.update('n', (text) => `${text}!`)));
  await share.withLock('n', async ({ env }) => {
    entered.resolve();
    const child = () =>
      world.spawn(
        [process.execPath, CLI, 'update', '--initial', '0', 'n', '--', 'sh', '-c', 'printf $(($(cat) + 1))'],
        { env },
      ).done;
    await Promise.all([
      share.update('n', increment),
      other.update('n', increment),
      share.withLock('n', () => share.update('n', increment)),
      child(),
      child(),
    ]);
    expect(await share.read('n')).toBe('5');
  });
  expect(await outsider).toBe('5!');
  const lock = await share.lock('n');
  expect(await lock.within(() => share.update('n', () => 'within'))).toBe('within');
});

test('nesting that cannot work fails at once', async ({ world }) => {
  const share = await world.open();
  await expect(share.update('f', () => share.append('f', 'x'))).rejects.toMatchObject({ code: 'NESTED_LOCK' });
  await expect(share.withLock('f', () => share.write('f', 'x'), { shared: true })).rejects.toMatchObject({
    code: 'NESTED_LOCK',
  });
  expect(await share.update('f', async () => `${await share.read('f')} ${await share.update('g', increment)}`)).toBe(
    'undefined 1',
  );
});

test('work that outlasts its outer lock takes the lock for itself', async ({ world }) => {
  const [share, other] = [await world.open(), await world.open()];
  const lock = await share.lock('f');
  await lock.release();
  await other.lock('f');
  expect(await lock.within(() => share.tryLock('f'))).toBeUndefined();
});

test('timeouts and aborts that race with the release leave nothing in pg_locks', async ({ world }) => {
  const shares = await Promise.all(range(4).map(() => world.open()));
  const delays = fc.sample(fc.integer({ min: 1, max: 5 }), { seed: 2, numRuns: 800 });
  const outcomes = new Set();
  const contend = async (share) => {
    for (let ms; (ms = delays.pop());) {
      const options = ms % 2 ? { timeout: ms } : { signal: AbortSignal.timeout(ms) };
      const hold = () => new Promise((resolve) => setTimeout(resolve, 6 - ms));
      outcomes.add(
        await share.withLock('f', hold, options).then(
          () => 'held',
          (error) => (error.name === 'TimeoutError' ? 'aborted' : error.code),
        ),
      );
    }
  };
  await Promise.all([...shares, ...shares].map(contend));
  expect([...outcomes].sort()).toEqual(['TIMEOUT', 'aborted', 'held']);
  await until('no lock is left', async () => (await world.advisoryLocks()).length === 0, 2000);
  expect(await connections(world)).toBeGreaterThan(4);
});

test('waiters in different processes are served in order of arrival', async ({ world }) => {
  const first = await (await world.open()).lock('f');
  const order = [];
  const turns = [];
  for (const index of range(5)) {
    turns.push((await world.open()).withLock('f', () => order.push(index)));
    await world.waiters(index + 1);
  }
  await first.release();
  await Promise.all(turns);
  expect(order).toEqual(range(5));
});

test('readers share a lock, and a stream of them does not starve a writer', async ({ world }) => {
  const [readers, writer] = [await world.open(), await world.open()];
  const early = [await readers.lock('f', { shared: true }), await readers.lock('f', { shared: true })];
  const writing = writer.lock('f');
  await world.waiters(1);
  expect(await readers.tryLock('f', { shared: true })).toBeUndefined();
  const late = readers.lock('f', { shared: true });
  await world.waiters(2);
  for (const lock of early) await lock.release();
  await (await writing).release();
  await late;
});

test('sets of paths do not deadlock, whatever their order', async ({ world }) => {
  const shares = await Promise.all(range(3).map(() => world.open()));
  const sets = fc.sample(fc.shuffledSubarray([...'abcdefA'], { minLength: 1 }), { seed: 3, numRuns: 200 });
  const inside = new Set();
  const visit = (paths, index) =>
    shares[index % 3].withLock(paths, async () => {
      const names = [...new Set(paths.map((path) => path.toLowerCase()))];
      expect(names.filter((name) => inside.has(name))).toEqual([]);
      names.forEach((name) => inside.add(name));
      await tick();
      names.forEach((name) => inside.delete(name));
    });
  await Promise.all(sets.map(visit));
});

test('a set that cannot be had keeps none of its locks', async ({ world }) => {
  const [share, other] = [await world.open(), await world.open()];
  await other.lock('c');
  expect(await share.tryLock([...'abcde'])).toBeUndefined();
  expect(await world.advisoryLocks()).toHaveLength(1);
  await expect(share.lock(range(513).map(String))).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test('more waiters than waiting sessions neither starve nor open more connections', async ({ world }) => {
  const [holder, share] = [await world.open(), await world.open()];
  const held = await Promise.all(range(30).map((index) => holder.lock(`f${index}`)));
  // Two processes that publish their locks' names at once can collide, and one then opens a session for statements.
  await until(
    'the names are published',
    async () => (await world.sql('select from pathlock.lock_names')).length === 30,
  );
  const waits = range(30).map((index) => share.lock(`f${index}`));
  await world.waiters(8);
  expect(await connections(world)).toBe(10);
  await held[29].release();
  await waits[29];
  await holder.close();
  await Promise.all(waits);
});

test('a lost session aborts its locks, and the next call connects again', async ({ world }) => {
  const share = await world.open();
  const locks = [await share.lock('a'), await share.lock('b')];
  const aborted = locks.map(({ signal }) => once(signal, 'abort'));
  await world.terminateHolders();
  await Promise.all(aborted);
  expect(locks.map(({ signal }) => [signal.reason.code, signal.reason.path])).toEqual(
    ['a', 'b'].map((name) => ['LOCK_LOST', world.path(name)]),
  );
  await locks[0].release();
  await expect(share.withLock('a', () => world.terminateHolders().then(() => share.key('a')))).rejects.toMatchObject({
    code: 'LOCK_LOST',
  });
  expect(await share.update('a', increment)).toBe('1');
});

test("L7: an administrator's timeouts cut neither a long hold nor a long wait", async ({ world }) => {
  const name = new URL(world.url).pathname.slice(1);
  const settings = [
    'statement_timeout = 300',
    'lock_timeout = 100',
    'idle_session_timeout = 300',
    `default_transaction_isolation = 'serializable'`,
    `search_path = ''`,
  ];
  await world.sql(settings.map((setting) => `alter database ${name} set ${setting}`).join(';'));
  const [holder, waiter] = [await world.open({ lease: 2000 }), await world.open({ lease: 2000 })];
  const lock = await holder.lock('f');
  const waiting = waiter.update('f', increment);
  await until(
    'the wait has outlasted the lease',
    async () =>
      (
        await world.sql(
          `select from pg_locks where waitstart < now() - interval '2.5 s' and database = (select oid from pg_database where datname = current_database())`,
        )
      ).length,
  );
  expect(lock.signal.aborted).toBe(false);
  await lock.release();
  expect(await waiting).toBe('1');
});
