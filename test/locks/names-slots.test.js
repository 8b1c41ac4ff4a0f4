import { expect } from 'vitest';
import { openLocks } from '../../dist/index.js';
import { range, test, until } from '../support/world.js';

async function named(world) {
  const locks = await openLocks({ database: world.url });
  world.defer(() => locks.close());
  return locks;
}

test('a name is one lock for the library, the command line and SQL, and needs no share', async ({ world }) => {
  const lock = await (await named(world)).lock('Nightly');
  const run = (...args) => world.cli(['lock', '-n', '--name', ...args], { cwd: world.top });
  expect((await run('nightly', 'true')).status).toBe(1);
  expect((await run('other', '-c', 'echo ran')).stdout).toBe('ran\n');
  expect((await run('', 'true')).status).toBe(64);
  expect(
    await world.sql(
      `select pg_try_advisory_lock(pathlock.key('00000000-0000-0000-0000-000000000000', 'nightly')) as free`,
    ),
  ).toEqual([{ free: false }]);
  await lock.release();
  expect((await run('nightly', 'true')).status).toBe(0);
});

test('the next holder of a name evicts what the last was writing, in a share that it was not told of', async ({
  world,
}) => {
  world.write('n', 'old');
  const { env } = await (await named(world)).lock('job');
  const late = world.start(['write', 'n'], { input: 'late', env, faults: [{ call: 'rename', then: 'stop' }] });
  await late.stopped();
  await world.terminateHolders();
  const successor = await world.cli(
    ['lock', '--name', 'job', '-c', `echo "$(cat ${world.root}/n) next" > ${world.root}/n`],
    { cwd: world.top },
  );
  late.kill('SIGCONT');
  expect([successor.status, await late.exited, world.read('n')]).toEqual([0, 76, 'old next\n']);
});

test('slots let exactly that many in, over several processes, and everyone gets a turn', async ({ world }) => {
  const shares = await Promise.all(range(3).map(() => world.open()));
  const [inside, sizes] = [new Set(), new Set()];
  const work = async ({ slot }) => {
    expect(inside.has(slot)).toBe(false);
    sizes.add(inside.add(slot).size);
    await until('all slots have been in use at once', () => sizes.has(4));
    inside.delete(slot);
  };
  await Promise.all(range(24).map((index) => shares[index % 3].withLock('gpu', work, { slots: 4 })));
  expect(Math.max(...sizes)).toBe(4);
});

test('--slots tells each holder its slot, frees that of a dead one, and excludes an exclusive lock', async ({
  world,
}) => {
  const hold = () => world.start(['lock', '--slots', '2', 'gpu', '-c', 'echo "slot $PATHLOCK_SLOT"; read x']);
  const first = hold();
  await first.prints('slot 0');
  await hold().prints('slot 1');
  for (const flags of [['-n', '--slots', '2'], ['-w', '0.1', '--slots', '2'], ['-n']])
    expect((await world.cli(['lock', ...flags, 'gpu', 'true'])).status, flags.join(' ')).toBe(1);
  const third = hold();
  await first.kill();
  await third.prints('slot 0');
  expect((await world.cli(['lock', '--slots', '2', '-s', 'gpu', 'true'])).status).toBe(64);
});

test('a wait for a slot ends with its signal', async ({ world }) => {
  const locks = await named(world);
  await locks.lock('gpu', { slots: 1 });
  await expect(locks.lock('gpu', { slots: 1, signal: AbortSignal.timeout(100) })).rejects.toMatchObject({
    name: 'TimeoutError',
  });
  expect(await world.advisoryLocks()).toHaveLength(2);
});

test('a holder of a slot can take it again while another waits', async ({ world }) => {
  const [locks, other] = [await named(world), await named(world)];
  const lock = await locks.lock('gpu', { slots: 1 });
  const next = other.withLock('gpu', () => 'next', { slots: 1 });
  await until(
    'it is at the head of the line',
    async () => (await world.advisoryLocks()).filter(({ mode }) => mode === 'ExclusiveLock').length === 2,
  );
  expect(await lock.within(() => locks.withLock('gpu', ({ slot }) => slot, { slots: 1 }))).toBe(0);
  await lock.release();
  expect(await next).toBe('next');
});
