// The usual update takes its steps side by side. The lab runs the same code on real mounts.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { getAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import { expect } from 'vitest';
import { pretend } from '../support/pretend.js';
import { test, until } from '../support/world.js';

/** Adds a `+` to `d/f`, as on NFS. Its `result` has the versions that its function saw, and any error. */
function updater(world, faults = []) {
  const child = world.script(
    async ({ share }) => {
      const seen = [];
      const error = await share
        .update('d/f', (text) => (seen.push(text), text === 'keep' ? undefined : `${text}+`))
        .then(
          () => undefined,
          ({ code }) => code,
        );
      return { seen, error };
    },
    { faults: [...pretend('nfs'), ...faults] },
  );
  const reaches = (call) => until(`it reaches ${call}`, () => child.stderr.includes(`FAULT hang ${call}`));
  return { child, reaches, result: child.done.then(({ stdout, stderr }) => JSON.parse(stdout || stderr)) };
}

const hangAt = (world, call, path) => ({ call, path, then: 'hang', until: `${world.top}/gate` });
const reportAt = (call, path) => ({ call, path, then: 'hang', until: '/' });
const STAGED = 'd/.pathlock-stage/';

test.for([
  [3, []],
  [2, [expect.stringMatching(/\.base$/)]],
])('the links that an update makes on a share of format %i', async ([format, links], { world }) => {
  world.useFormat(format);
  world.write('d/f', 'old');
  const { child, result } = updater(world, [{ ...reportAt('link', ''), every: true }]);
  await result;
  expect([world.read('d/f'), child.stderr.match(/FAULT hang link.*/g) ?? []]).toEqual(['old+', links]);
});

test.for([0o644, 0o640, 0o664])('an update keeps the mode %o and the attributes', async (mode, { world }) => {
  const file = world.write('d/f', 'old');
  fs.chmodSync(file, mode);
  setAttributeSync(file, 'user.origin', 'partner');
  expect(await updater(world).result).toEqual({ seen: ['old'] });
  expect([world.read('d/f'), fs.statSync(file).mode & 0o777, world.list('d')]).toEqual(['old+', mode, ['f']]);
  expect(String(getAttributeSync(file, 'user.origin'))).toBe('partner');
});

test('a staged file that was more open than its target never gets content', async ({ world }) => {
  fs.chmodSync(world.write('d/f', 'secret'), 0o600);
  const { reaches, result } = updater(world, [hangAt(world, 'readdir', 'stage')]);
  await reaches('readdir');
  const peeking = fs.openSync(world.path(world.list().find((name) => name.includes('stage/'))), 'r');
  world.gate().open();
  await result;
  expect([world.read('d/f'), fs.readFileSync(peeking, 'utf8')]).toEqual(['secret+', '']);
});

test.for([
  ['changes', 'old'],
  ['would leave as it is', 'keep'],
])('a version that the function %s is dropped if another lands before the listing', async ([, old], { world }) => {
  world.write('d/f', old);
  const { reaches, result } = updater(world, [reportAt('read', 'd/f$'), hangAt(world, 'readdir', 'stage')]);
  await Promise.all([reaches('read '), reaches('readdir')]);
  world.deliver('d/f', 'new');
  world.gate().open();
  expect([await result, world.read('d/f')]).toEqual([{ seen: [old, 'new'] }, 'new+']);
});

const rotate = (world) => (fs.renameSync(world.path('d'), world.path('d.1')), world.write('d/f', 'new'));

test.for([
  ['replaces the file', (world) => world.deliver('d/f', 'new'), 'new'],
  ['rewrites the file', (world) => world.write('d/f', 'new'), 'new'],
  ['rotates the folder', rotate, 'new'],
  ['sets an attribute', (world) => setAttributeSync(world.path('d/f'), 'user.origin', 'partner'), 'older'],
])('a program that %s during a slow sync makes the update start again', async ([, change, latest], { world }) => {
  world.write('d/f', 'older');
  const { reaches, result } = updater(world, [hangAt(world, 'write', STAGED)]);
  await reaches('write');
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

test('a full disk fails the update cleanly', async ({ world }) => {
  world.write('d/f', 'old');
  const { result } = updater(world, [{ call: 'write', path: STAGED, then: 'fail', errno: 'ENOSPC' }]);
  expect(await result).toEqual({ seen: ['old'], error: 'WRITE_FAILED' });
  expect([world.read('d/f'), world.list('d')]).toEqual(['old', ['f']]);
});

test('a folder that is removed and made again between two updates is opened afresh', async ({ world }) => {
  const share = await world.open();
  for (const content of ['one', 'two']) {
    fs.rmSync(world.path('d'), { recursive: true, force: true });
    world.write('d/f', content);
    expect([await share.read('d/f'), await share.update('d/f', (text) => `${text}+`)]).toEqual([
      content,
      `${content}+`,
    ]);
  }
});

test('no attempt is quick while earlier releases may have the old marker cached', async ({ world }) => {
  world.useFormat(3, { isUpgrading: true });
  world.write('d/f', 'old');
  const { child, result } = updater(world, [{ ...reportAt('link', ''), every: true }]);
  await result;
  expect(child.stderr).toMatch(/FAULT hang link.*\.base$/m);
});

test('an attribute that is set just after the target has been opened is kept', async ({ world }) => {
  const file = world.write('d/f', 'old');
  const { reaches, result } = updater(world, [hangAt(world, 'fstat', 'd/f$')]);
  await reaches('fstat');
  setAttributeSync(file, 'user.origin', 'partner');
  world.gate().open();
  await result;
  expect([world.read('d/f'), String(getAttributeSync(file, 'user.origin'))]).toEqual(['old+', 'partner']);
});

test("a folder's default ACL is not forced on a file if the staged file's cannot be read", async ({ world }) => {
  const file = world.write('d/f', 'old');
  fs.chmodSync(file, 0o664);
  execFileSync('setfacl', ['-d', '-m', 'u:1234:rw', world.path('d')]);
  await updater(world, [{ call: 'getAttribute', path: STAGED, every: true, then: 'pretend', text: null }]).result;
  expect([world.read('d/f'), getAttributeSync(file, 'system.posix_acl_access')]).toEqual(['old+', null]);
});

test('a program can be executed as soon as its new version has its name', async ({ world }) => {
  const file = world.write('d/f', '#!/bin/sh\necho old');
  fs.chmodSync(file, 0o755);
  const faults = [...pretend('nfs'), { call: 'rename', then: 'stopAfter' }];
  await world.start(['write', 'd/f'], { input: '#!/bin/sh\necho new', faults }).stopped();
  expect(execFileSync(file, { encoding: 'utf8' })).toBe('new\n');
});

test('a stream that waits behind an update which gives up does not take over its quick attempt', async ({ world }) => {
  world.write('f', 'precious');
  const writer = world.script(
    async ({ share }) => {
      const stop = new AbortController();
      process.on('SIGUSR2', () => (stop.abort(), console.log('aborted')));
      share.update('f', () => 'unwanted', { signal: stop.signal }).catch(() => {});
      await share.updateStream('f', () => Buffer.alloc((1 << 20) + 100));
    },
    {
      faults: [
        ...pretend('nfs'),
        hangAt(world, 'readdir', 'stage'),
        { call: 'rename', path: '/f$', then: 'kill', hides: true },
      ],
    },
  );
  await writer.prints('FAULT hang');
  void writer.kill('SIGUSR2');
  await writer.prints('aborted');
  world.gate().open();
  expect([await writer.exited, await (await world.open()).read('f')]).toEqual(['SIGKILL', 'precious']);
});

test.for(['readdir', 'write', 'rename'])(
  'an attempt whose %s has hung is cleared once the share answers',
  async (call, { world }) => {
    world.write('f', 'old');
    const writer = world.script(
      async ({ share }) => {
        console.log(await share.update('f', () => 'new').catch(({ code }) => `failed with ${code}`));
        await new Promise((resolve) => process.stdin.once('data', resolve));
      },
      { faults: [...pretend('nfs'), hangAt(world, call, 'stage')], env: { PATHLOCK_IO_TIMEOUT: '500ms' } },
    );
    await writer.prints('failed with');
    world.gate().open();
    await until('nothing is staged', () => !world.list().some((name) => name.includes('stage/')));
    expect(writer.isRunning, 'its process lives on').toBe(true);
  },
);
