// On a network share, helpers take some steps of an update side by side. The lab runs the same code on real mounts.
import fs from 'node:fs';
import os from 'node:os';
import { getAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import { expect, vi } from 'vitest';
import { ThreadBudget } from '../../dist/files/io/thread-budget.js';
import { PROJECT } from '../support/child.js';
import { test, until } from '../support/world.js';

/** Adds a `+` to `d/f` once the helpers are at work. Its `result` has the versions that its function saw, and any error. */
function updater(world, faults = [], env = {}) {
  const preload = ['as-nfs', 'fs-faults'].map((name) => `--require "${PROJECT}/test/support/${name}.cjs"`).join(' ');
  const child = world.script(
    async ({ share, fs }) => {
      while (!fs.existsSync(`${process.env.HOME}/helped`))
        await share.update('warm-up', (text) => `${text?.length}`.repeat(2) + Math.random());
      const seen = [];
      const error = await share
        .update('d/f', (text) => (seen.push(text), `${text}+`))
        .then(
          () => undefined,
          ({ code }) => code,
        );
      return { seen, error };
    },
    { faults, env: { NODE_OPTIONS: preload, ...env } },
  );
  const reaches = (call) => until(`it reaches ${call}`, () => child.stderr.includes(`FAULT hang ${call}`));
  return { reaches, result: child.done.then(({ stdout, stderr }) => JSON.parse(stdout || stderr)) };
}

const hangAt = (world, call, path) => ({ call, path, then: 'hang', until: `${world.top}/gate` });
const reportAt = (call, path) => ({ call, path, then: 'hang', until: '/' });
const STAGED = 'd/.pathlock-stage/';

test('an update keeps the mode and the attributes that it read ahead, and leaves nothing behind', async ({ world }) => {
  const file = world.write('d/f', 'old');
  fs.chmodSync(file, 0o640);
  setAttributeSync(file, 'user.origin', 'partner');
  expect(await updater(world).result).toEqual({ seen: ['old'] });
  expect([world.read('d/f'), fs.statSync(file).mode & 0o777, world.list('d')]).toEqual(['old+', 0o640, ['f']]);
  expect(String(getAttributeSync(file, 'user.origin'))).toBe('partner');
});

test.for([
  ['another inode', {}],
  ['the same inode number, size and times', { SAME_STATS: '1' }],
])(
  'what was read ahead is dropped if a version with %s lands before the fence is passed',
  async ([, env], { world }) => {
    world.write('d/f', 'old');
    const { reaches, result } = updater(world, [reportAt('close', 'd/f$'), hangAt(world, 'fstat', STAGED)], env);
    await Promise.all([reaches('close'), reaches('fstat')]);
    world.deliver('d/f', 'new');
    world.gate().open();
    expect([await result, world.read('d/f')]).toEqual([{ seen: ['new'] }, 'new+']);
  },
);

test('what was opened ahead is dropped if another version lands before the update has staged', async ({ world }) => {
  world.write('d/f', 'old');
  const { reaches, result } = updater(world, [reportAt('fstat', 'd/f$'), hangAt(world, 'open', STAGED)]);
  await Promise.all([reaches('fstat'), reaches('open')]);
  world.deliver('d/f', 'new');
  world.gate().open();
  expect([await result, world.read('d/f')]).toEqual([{ seen: ['new'] }, 'new+']);
});

const rotate = (world) => (fs.renameSync(world.path('d'), world.path('d.1')), world.write('d/f', 'new'));

test.for([
  ['replaces the file', (world) => world.deliver('d/f', 'new'), 'new'],
  ['rewrites the file', (world) => world.write('d/f', 'new'), 'new'],
  ['rotates the folder', rotate, 'new'],
  ['sets an attribute', (world) => setAttributeSync(world.path('d/f'), 'user.origin', 'partner'), 'older'],
])('a program that %s during a slow sync makes the update start again', async ([, change, latest], { world }) => {
  world.write('d/f', 'older');
  const { reaches, result } = updater(world, [hangAt(world, 'fsync', STAGED)]);
  await reaches('fsync');
  // The sync counts as slow once it has outlasted the steps beside it.
  await world.cli(['key', 'd/f']);
  change(world);
  world.gate().open();
  expect([await result, world.read('d/f'), world.list('d')]).toEqual([
    { seen: ['older', latest] },
    `${latest}+`,
    ['f'],
  ]);
});

test('a folder that is rotated during an update keeps its file as it was, and nothing else', async ({ world }) => {
  world.write('d/f', 'old');
  const { reaches, result } = updater(world, [hangAt(world, 'fstat', STAGED)]);
  await reaches('fstat');
  rotate(world);
  world.gate().open();
  expect((await result).error).toBeUndefined();
  expect([world.read('d/f'), world.read('d.1/f'), world.list('d.1')]).toEqual(['new+', 'old', ['f']]);
});

test('an update starts again if the rights of its folder have changed since it staged', async ({ world }) => {
  world.write('d/f', 'old');
  const { reaches, result } = updater(world, [hangAt(world, 'fstat', STAGED)]);
  await reaches('fstat');
  fs.chmodSync(world.path('d'), 0o700);
  world.gate().open();
  expect([await result, world.read('d/f')]).toEqual([{ seen: ['old', 'old'] }, 'old+']);
});

test.for(['write', 'fsync', 'close'])(
  'a full disk at a helper’s %s fails the update cleanly',
  async (call, { world }) => {
    world.write('d/f', 'old');
    const { result } = updater(world, [{ call, path: STAGED, then: 'fail', errno: 'ENOSPC' }]);
    expect(await result).toEqual({ seen: ['old'], error: 'WRITE_FAILED' });
    expect([world.read('d/f'), world.list('d')]).toEqual(['old', ['f']]);
  },
);

test('calls to a server are spread over more threads only while a processor is idle', ({ onTestFinished }) => {
  let [time, idle] = [0, 0];
  vi.spyOn(process, 'uptime').mockImplementation(() => time / 1000);
  vi.spyOn(os, 'cpus').mockImplementation(() => [{ times: { idle } }]);
  onTestFinished(() => vi.restoreAllMocks());
  const budget = new ThreadBudget();
  const after = (ms, idleMs) => (
    (time += ms),
    (idle += idleMs),
    [budget.batchSize(30, 5), budget.allowsAnother(5, 100)]
  );
  expect(after(200, 200)).toEqual([30, false]);
  budget.isOnNfs = true;
  expect([after(200, 200), after(200, 10), after(200, 150)]).toEqual([
    [2, true],
    [6, false],
    [2, true],
  ]);
  expect(budget.allowsAnother(16, 1000)).toBe(false);
});
