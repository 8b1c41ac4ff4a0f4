import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { stage } from '../../dist/files/protocol/fence.js';
import { discard } from '../../dist/files/protocol/doubt.js';
import { newAttemptId } from '../../dist/files/protocol/layout.js';
import { createShare } from '../../dist/share/init.js';
import { keyOf } from '../../dist/share/key.js';
import { PROJECT } from '../support/child.js';
import { openLockless } from '../support/lockless.js';
import { pretend } from '../support/pretend.js';
import { increment, range, test } from '../support/world.js';

const adder = ({ share }) =>
  share
    .update('n', (text) => String(Number(text ?? 0) + 100))
    .then(
      () => 'acknowledged',
      (error) => error.code,
    );

describe('a writer that is frozen past its lease cannot publish over its successor', () => {
  // At the rename it is past every check that a process could make: only the fence stops it.
  test.for([
    ['after reading', '0', { call: 'write', path: 'stage/' }],
    ['at the rename', '0', { call: 'rename', path: 'stage/' }],
    ['at the link that creates the file', undefined, { call: 'link', path: 'stage/' }],
  ])('%s', async ([, initial, fault], { world }) => {
    if (initial) world.write('n', initial);
    const frozen = world.script(adder, { faults: [{ ...fault, then: 'stop' }], env: { PATHLOCK_LEASE: '1s' } });
    await frozen.stopped();
    const share = await world.open();
    for (let count = 0; count < 10; count++) await share.update('n', increment);
    await share.close();
    frozen.kill('SIGCONT');
    expect((await frozen.done).stdout).toBe('"acknowledged"\n');
    expect([world.read('n'), world.list()]).toEqual(['110', ['n']]);
  });
});

test('a write under a lock that was lost meanwhile is refused', async ({ world }) => {
  const [first, second] = [await world.open(), await world.open()];
  const outcome = first.withLock('n', async () => {
    const stale = await first.read('n');
    await world.terminateHolders();
    await world.script(({ share }) => share.write('n', 'successor')).done;
    await first.write('n', increment(stale));
  });
  await expect(outcome).rejects.toMatchObject({ code: 'LOCK_LOST' });
  expect(await second.read('n')).toBe('successor');
});

describe('a call that succeeds and reports an error is not repeated', () => {
  test.for([
    ['rename', '0', 'ENOENT'],
    ['rename', '0', 'EIO'],
    ['link', undefined, 'EEXIST'],
  ])('%s on %s, with %s', async ([call, initial, errno], { world }) => {
    if (initial) world.write('n', initial);
    const { stdout } = await world.script(adder, { faults: [{ call, then: 'failAfter', errno }] }).done;
    expect([stdout, world.read('n'), world.list()]).toEqual(['"acknowledged"\n', '100', ['n']]);
  });
});

test('a caller is told when the outcome cannot be known', async ({ world }) => {
  world.write('n', '0');
  // The rename lands; before it reports an error, the lock is lost and a successor replaces the result.
  const faults = [
    { call: 'rename', then: 'failAfter', errno: 'ENOENT' },
    { call: 'rmdir', path: 'aside', then: 'stop' },
  ];
  const frozen = world.script(adder, { faults });
  await frozen.stopped();
  await world.terminateHolders();
  await (await world.open()).update('n', increment);
  frozen.kill('SIGCONT');
  expect([(await frozen.done).stdout, world.read('n')]).toEqual(['"OUTCOME_UNKNOWN"\n', '101']);
});

test('a writer that dies with its target aside, as on CIFS, loses nothing', async ({ world }) => {
  world.write('n', '7');
  await world.script(adder, { faults: [...pretend('cifs'), { call: 'rename', path: 'aside', then: 'killAfter' }] })
    .done;
  expect(world.read('n')).toBeUndefined();
  const share = await world.open();
  expect(await share.read('n')).toBe('7');
  await share.close();
  expect(world.list()).toEqual(['n']);
});

test('a staging folder that another host removes as soon as it is made is made again', async ({ world }) => {
  const writer = world.start(['write', world.path('f')], {
    input: 'new',
    faults: [{ call: 'mkdir', path: 'stage$', then: 'stopAfter' }],
  });
  await writer.stopped();
  fs.rmdirSync(world.path('.pathlock-stage'));
  void writer.kill('SIGCONT');
  expect([(await writer.done).status, world.read('f')]).toEqual([0, 'new']);
});

test('a hung mount fails its callers, frees its lock and piles nothing up', async ({ world }) => {
  const faults = [{ call: 'fsync', then: 'hang', until: `${world.top}/back` }];
  const hung = world.script(
    async ({ share, fs, given }) => {
      const codeOf = (call) =>
        call.then(
          () => 'ok',
          (error) => error.code,
        );
      const first = await codeOf(share.write('f', 'late'));
      const threads = fs.readdirSync('/proc/self/task').length;
      const later = await Promise.all(Array.from({ length: 200 }, (_, index) => codeOf(share.read(`f${index}`))));
      console.log(first, ...new Set(later), fs.readdirSync('/proc/self/task').length - threads);
      while (!fs.existsSync(given) || (await codeOf(share.read('f'))) !== 'ok')
        await new Promise((resolve) => setTimeout(resolve, 20));
    },
    { faults, given: `${world.top}/back`, env: { PATHLOCK_IO_TIMEOUT: '2s' } },
  );
  await hung.prints('SHARE_HUNG SHARE_HUNG 0');
  const share = await world.open();
  await Promise.all(range(3).map(() => share.update('f', increment)));
  world.write('../back', '');
  expect([await hung.exited, world.read('f')]).toEqual([0, '3']);
});

test('a rename that hangs has an unknown outcome, and cannot land once a successor has come', async ({ world }) => {
  world.write('n', '0');
  const faults = [...pretend('nfs'), { call: 'rename', then: 'hang', until: `${world.top}/back` }];
  const hung = world.script(adder, { faults, env: { PATHLOCK_IO_TIMEOUT: '1s' } });
  await hung.prints('OUTCOME_UNKNOWN');
  await (await world.open()).update('n', increment);
  world.write('../back', '');
  expect([await hung.exited, world.read('n')]).toEqual([0, '1']);
});

test("a hung share leaves room in libuv's default pool for another", async ({ world }) => {
  const second = `${world.top}/second`;
  createShare(second, world.marker().databaseId);
  world.write('f', '');
  // Opening a FIFO holds a thread in the kernel, as a hung mount does.
  execFileSync('mkfifo', [`${world.top}/fifo`]);
  const program = `
    import { Runtime } from '${PROJECT}/dist/runtime/runtime.js';
    const { runtime, share } = await Runtime.forPath('.', { ioTimeout: 1000 });
    const stuck = Array.from({ length: 20 }, () => share.tree.fs.pooled.open('${world.top}/fifo', 0).catch(({ code }) => code));
    await (await runtime.open('${second}')).editor.edit('f', { kind: 'replace', bytes: Buffer.from('served') });
    console.log(...new Set(await Promise.all(stuck)));`;
  await world.spawn([process.execPath, '--input-type=module', '-e', program]).prints('SHARE_HUNG');
  expect(world.read(`${second}/f`)).toBe('served');
});

test('a slow mount is not taken for hung, however many calls wait for it', async ({ world }) => {
  const slow = world.script(
    ({ share }) => Promise.all(Array.from({ length: 40 }, (_, index) => share.write(`f${index}`, 'x'))),
    {
      faults: [{ call: 'rename|link', every: true, then: 'lag', ms: 50 }],
      env: { PATHLOCK_IO_TIMEOUT: '1s' },
    },
  );
  expect([await slow.exited, world.list().filter((name) => name.startsWith('f')).length]).toEqual([0, 40]);
});

test("a dead writer's leftovers go with any later update in the folder, and a slow writer's file stays", async ({
  world,
}) => {
  const gate = world.gate();
  await world.cli(['write', 'dead'], { input: 'x', faults: [{ call: 'fsync', then: 'kill' }] });
  const slow = world.cli([
    'update',
    '--initial',
    '',
    'slow',
    '--',
    'sh',
    '-c',
    `echo ran >> ../runs; ${gate.wait}; echo done`,
  ]);
  await gate.reached();
  for (const name of world.list().slice(1)) fs.utimesSync(world.path(name), 5, 5);
  await world.cli(['write', 'other'], { input: 'x' });
  expect(world.list('.pathlock-stage')).toHaveLength(1);
  gate.open();
  expect([(await slow).status, world.runs(), world.list()]).toEqual([0, ['ran'], ['other', 'slow']]);
});

test('on GlusterFS, a writer killed with its spare link in place leaves the file as it was, and the next one tidies', async ({
  world,
}) => {
  world.write('n', '1');
  const faults = [...pretend('fuse', 'a / fuse.glusterfs rw'), { call: 'unlink', path: '-spare$', then: 'kill' }];
  expect(await world.script(adder, { faults }).exited).toBe('SIGKILL');
  expect(fs.statSync(world.path('n')).nlink).toBe(2);
  const share = await world.open();
  expect(await share.update('n', increment)).toBe('2');
  await share.close();
  expect(world.list('.')).toEqual(['n']);
});

// On CIFS an attempt starts with a folder, so an evictor can have dealt with it before it stages, or makes that again.
describe('an attempt that was stopped once is stopped again', () => {
  const stageAfter = async (world, leave) => {
    const { share, close } = await openLockless(world.root, world.url);
    world.defer(close);
    const key = await share.keyOf('n');
    leave(`.pathlock-stage/${key}.late`);
    const again = () => stage(share, { relative: 'n', key }, [{ id: `${key}.late`, verdict: 'evicted' }]);
    const first = await again();
    const { staged } = first.kind === 'again' ? await again() : first;
    await discard(share, staged);
    return staged.base?.bytes.toString();
  };

  test('if it has staged since', async ({ world }) => {
    await stageAfter(world, (late) => world.write(late, ''));
    expect(world.list('.pathlock-stage')).toEqual([expect.stringMatching(/late\.evicted$/)]);
  });

  test('if it has the target aside, and its evictor has not put that back yet', async ({ world }) => {
    const leave = (late) => (world.write(`${late}.evicted`, ''), world.write(`${late}.aside/n`, 'only copy'));
    expect(await stageAfter(world, leave)).toBe('only copy');
  });
});

test('an attempt that was caught while it started, and has created the file since, is recorded before that is replaced', async ({
  world,
}) => {
  const host = await openLockless(world.root, world.url);
  world.defer(host.close);
  const id = newAttemptId({ key: keyOf(world.shareId, 'f'), name: 'f' });
  world.mkdir(`.pathlock-stage/${id}.aside`);
  const { recovery } = host.share;
  const record = recovery.record.bind(recovery);
  recovery.record = (place, attempt) => {
    recovery.record = record;
    fs.linkSync(world.write(`.pathlock-stage/${id}`, 'first\n'), world.path('f'));
    return record(place, attempt);
  };
  await host.append('f', 'second\n');
  expect(world.lines('f')).toEqual(['first', 'second']);
  // Its writer asks this if its link has reported an error. Any other answer would make it write again.
  expect(await recovery.end({ id, folder: await host.share.tree.folder(''), name: 'f' })).toBe('linked');
});
