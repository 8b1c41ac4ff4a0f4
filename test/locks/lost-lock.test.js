import { describe, expect } from 'vitest';
import { increment, test, until } from '../support/world.js';

const ADD_100 = ['update', 'n', '--', 'awk', '{ print $1 + 100 }'];
const FREEZE_AT_RENAME = [{ call: 'rename', path: '/n$', then: 'stop' }];

/** Wakes the frozen writer between the holder's plain read and its write. */
async function readThenWrite(world, lockPath, wake) {
  const share = await world.open();
  await share.withLock(lockPath, async () => {
    const read = world.read('n');
    await wake();
    await share.write('n', increment(read));
  });
}

describe("a displaced writer cannot land between the next holder's plain read and its write", () => {
  test('under the lock on the file itself', async ({ world }) => {
    world.write('n', '0');
    const late = world.start(ADD_100, { faults: FREEZE_AT_RENAME });
    await late.stopped();
    await world.terminateHolders();
    await readThenWrite(world, 'n', async () => {
      void late.kill('SIGCONT');
      await until(
        'it has started again, or ended',
        async () => !late.isRunning || (await world.advisoryLocks()).length > 1,
      );
    });
    expect([await late.exited, Number(world.read('n'))]).toEqual([0, 101]);
  });

  test('under the lock on another path, in another folder', async ({ world }) => {
    world.write('n', '0');
    world.mkdir('locks');
    const late = world.script(
      ({ share }) => share.withLock('locks/n', () => share.write('n', '100')).catch(({ code }) => code),
      {
        faults: FREEZE_AT_RENAME,
      },
    );
    await late.stopped();
    await world.terminateHolders();
    await readThenWrite(world, 'locks/n', async () => {
      await late.kill('SIGCONT');
      expect(world.read('n'), 'after the late rename').toBe('0');
    });
    expect([(await late.done).stdout, world.read('n')]).toEqual(['"LOCK_LOST"\n', '1']);
    expect(await world.sql('table pathlock.guarded_writes')).toEqual([]);
  });
});

test.for([
  ['its share', '.'],
  ['another share', '../other'],
])("a write to %s from inside an update is evicted by that file's next update", async ([, folder], { world }) => {
  const other = world.path(folder);
  await world.cli(['init', other]);
  world.write(`${other}/n`, '0');
  const write = async ({ share, openShare, given }) => {
    const second = await openShare(given);
    await share.update('index', () => second.write('n', 'late')).catch(() => {});
  };
  const late = world.script(write, { given: other, faults: FREEZE_AT_RENAME });
  await late.stopped();
  await world.terminateHolders();
  const share = await world.open();
  await share.update('index', async () => {
    void late.kill('SIGCONT');
    await world.waiters(1);
    expect(world.read(`${other}/n`)).toBe('0');
  });
});

test("a child's write to another path is refused once its parent's lock is lost", async ({ world }) => {
  world.write('n', 'old');
  const lock = await (await world.open()).lock('n.lock');
  const write = (input) => world.cli(['write', 'n'], { input, env: lock.env });
  expect((await write('in time')).status).toBe(0);
  await world.terminateHolders();
  expect([(await write('late')).status, world.read('n')]).toEqual([76, 'in time']);
});

test('a child that outlives its lock may still update a file, but not replace it unseen', async ({ world }) => {
  for (const name of ['n', 'other']) world.write(name, 'kept\n');
  const env = { PATHLOCK_HELD: (await world.cli(['lock', 'n.lock', 'printenv', 'PATHLOCK_HELD'])).stdout.trim() };
  const statusOf = async (...args) => (await world.cli(args, { env, input: 'late\n' })).status;
  const blind = [await statusOf('write', 'n'), await statusOf('rm', 'n'), await statusOf('mv', 'other', 'n')];
  expect([blind, await statusOf('append', 'n'), world.read('n')]).toEqual([[76, 76, 76], 0, 'kept\nlate\n']);
});

test('a lock in another database does not keep a write from landing', async ({ world }) => {
  const other = await world.constructor.create();
  world.defer(() => other.destroy());
  const [locked, written] = [await other.open(), await world.open()];
  await locked.withLock('job', () => written.write('f', 'landed'));
  expect(world.read('f')).toBe('landed');
});

describe('pathlock lock on a hung mount', () => {
  const hang = (world) => [{ path: '/share/', every: true, then: 'hang', until: `${world.top}/never` }];

  test('gives up after -w, and runs nothing', async ({ world }) => {
    const { status, stderr } = await world.cli(['lock', '-w', '0.1', 'f', 'touch', '../ran'], { faults: hang(world) });
    expect(stderr).toContain('has not answered');
    expect([status === 0, world.read('../ran')]).toEqual([false, undefined]);
  });

  test('ends on SIGTERM', async ({ world }) => {
    const lock = world.start(['lock', 'f', 'true'], { faults: hang(world), env: { PATHLOCK_IO_TIMEOUT: '1h' } });
    await lock.prints('FAULT hang');
    expect(await lock.kill('SIGTERM')).not.toBe(0);
  });
});
