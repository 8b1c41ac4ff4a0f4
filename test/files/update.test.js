import fs from 'node:fs';
import { PassThrough, Readable } from 'node:stream';
import { expect } from 'vitest';
import { CLI } from '../support/child.js';
import { pretend } from '../support/pretend.js';
import { increment, range, test, until } from '../support/world.js';

test('8 processes add 1 a hundred times each, and a reader without a lock never sees half a file', async ({
  world,
}) => {
  world.write('n.json', '{"n":0}');
  const writers = range(8).map(() =>
    world.script(async ({ share }) => {
      for (let count = 0; count < 100; count++) await share.updateJson('n.json', ({ n }) => ({ n: n + 1 }));
    }),
  );
  const seen = new Set();
  await until(
    'the writers are done',
    () => seen.add(JSON.parse(world.read('n.json')).n) && writers.every(({ isRunning }) => !isRunning),
  );
  expect(await Promise.all(writers.map(({ exited }) => exited))).toEqual(range(8).map(() => 0));
  expect(seen.size).toBeGreaterThan(2);
  expect(world.read('n.json')).toBe('{"n":800}');
  expect(world.list()).toEqual(['n.json']);
});

test('a file that appears after it was read as absent is not replaced', async ({ world }) => {
  // The target's look-ups all say "absent", as a stale cache would, until the link has been refused.
  world.write('f', 'theirs ');
  const faults = [
    { call: 'lstat', path: '/f$', then: 'fail', errno: 'ENOENT' },
    { call: 'open', path: '/f$', then: 'fail', errno: 'ENOENT' },
    { call: 'open', path: '/f$', nth: 2, then: 'fail', errno: 'ENOENT' },
    { call: 'lstat', path: '/f$', nth: 2, then: 'fail', errno: 'ENOENT' },
  ];
  const writer = world.script(
    async ({ share }) => {
      const seen = [];
      await share.update('f', (text) => (seen.push(text ?? null), `${text ?? ''}ours`));
      return seen;
    },
    { faults },
  );
  expect(JSON.parse((await writer.done).stdout)).toEqual([null, 'theirs ']);
  expect(world.read('f')).toBe('theirs ours');
});

test('combined callers each get their own result or error, and share one commit', async ({ world }) => {
  const writer = world.script(
    async ({ share }) => {
      const results = await Promise.allSettled([
        share.update('f', () => 'a'),
        share.append('f', 'b'),
        share.update('f', () => Promise.reject(new Error('mine'))),
        share.update('f', () => undefined),
        share.updateBytes('f', (bytes) => {
          bytes.fill(0);
          throw new Error('spoilt');
        }),
        share.update('f', (text) => `${text}c`),
      ]);
      return results.map(({ value, reason }) => reason?.message ?? value ?? null);
    },
    { faults: [{ call: 'fsync', path: 'stage/', nth: 2, then: 'kill' }] },
  );
  expect(JSON.parse((await writer.done).stdout)).toEqual(['a', null, 'mine', 'ab', 'spoilt', 'abc']);
  expect(world.read('f')).toBe('abc');
});

test('a caller that changed nothing fails with the commit whose content it saw', async ({ world }) => {
  const writer = world.script(
    async ({ share }) =>
      (await Promise.allSettled([share.write('f', 'new'), share.update('f', () => undefined)])).map(
        ({ reason }) => reason?.code,
      ),
    { faults: [{ call: 'fsync', path: 'stage/', then: 'fail', errno: 'ENOSPC' }] },
  );
  expect(JSON.parse((await writer.done).stdout)).toEqual(['WRITE_FAILED', 'WRITE_FAILED']);
});

test('an update is acknowledged only after the file and its folder are synced', async ({ world }) => {
  for (const [path, content] of [
    ['stage/', 'old'],
    ['/share$', 'new'],
  ]) {
    world.write('f', 'old');
    const { status } = await world.cli(['write', 'f'], {
      input: 'new',
      faults: [{ call: 'fsync', path, then: 'kill' }],
    });
    expect([status, world.read('f')]).toEqual(['SIGKILL', content]);
  }
});

test('an update that changes nothing leaves the file itself in place', async ({ world }) => {
  const { ino } = fs.statSync(world.write('f', 'same'));
  const share = await world.open();
  expect(await share.update('f', (text) => text)).toBe('same');
  expect(await share.update('absent', () => undefined)).toBeUndefined();
  await share.close();
  expect([fs.statSync(world.path('f')).ino, world.list()]).toEqual([ino, ['f']]);
});

test('a change by a program that takes no lock restarts the update, and endless ones end it', async ({ world }) => {
  const share = await world.open();
  world.write('f', 'a');
  const meddleOnce = (text) => (text === 'a' && fs.appendFileSync(world.path('f'), 'b'), `${text}c`);
  expect(await share.update('f', meddleOnce)).toBe('abc');
  await expect(share.update('f', () => (fs.appendFileSync(world.path('f'), '.'), 'never'))).rejects.toMatchObject({
    code: 'CONFLICT',
  });
  expect(world.read('f')).toMatch(/^abc\.+$/);
});

test('bytes pass unchanged, and text that is not UTF-8 is refused', async ({ world }) => {
  const share = await world.open();
  const binary = Buffer.from(range(700_000).map((index) => index % 251));
  for (const content of [Buffer.from('\ufeffa\r\nb\r\n'), Buffer.alloc(0), binary]) {
    world.write('f', content);
    expect((await world.cli(['update', 'f', '--', 'cat'])).status).toBe(0);
    await share.updateStream('f', (input) => input);
    await share.append('f', 'x');
    await share.updateBytes('f', (bytes) => bytes.subarray(0, -1));
    expect((await share.readBytes('f')).equals(content)).toBe(true);
  }
  await expect(share.update('f', () => '')).rejects.toMatchObject({ code: 'INVALID_CONTENT' });
  world.write('f', '\ufeffa\r\n');
  expect(await share.update('f', (text) => `${text}b`)).toBe('\ufeffa\r\nb');
});

test('a large stream is appended whole, and one that fails leaves the file', async ({ world }) => {
  const share = await world.open();
  const chunks = range(20).map((index) => Buffer.alloc(1 << 20, index));
  world.write('f', 'start');
  await share.append('f', Readable.from(chunks));
  const failing = async function* () {
    yield 'half';
    throw new Error('source broke');
  };
  await expect(share.write('f', failing())).rejects.toThrow('source broke');
  await expect(share.updateStream('f', failing)).rejects.toThrow('source broke');
  expect(fs.readFileSync(world.path('f')).equals(Buffer.concat([Buffer.from('start'), ...chunks]))).toBe(true);
});

test('updateJson keeps the style of the file, and refuses what it would damage', async ({ world }) => {
  const share = await world.open();
  const styles = {
    '\ufeff{\r\n\t"a": 1\r\n}\r\n': '\ufeff{\r\n\t"a": 2\r\n}\r\n',
    '{"a":1}': '{"a":2}',
    '': '{\n  "a": 2\n}\n',
  };
  for (const [before, after] of Object.entries(styles)) {
    world.write('f', before);
    expect(await share.updateJson('f', (value) => ({ ...value, a: 2 }))).toEqual({ a: 2 });
    expect(world.read('f')).toBe(after);
  }
  for (const text of ['{"a":', '{"a":1} // note']) {
    world.write('f', text);
    await expect(share.updateJson('f', (value) => value)).rejects.toMatchObject({ code: 'INVALID_CONTENT', path: 'f' });
  }
});

test('a wait can time out or be aborted without failing the callers beside it', async ({ world }) => {
  const [holder, share] = [await world.open(), await world.open()];
  for (let count = 0; count < 20; count++) await share.update('f', increment, { timeout: 0 });
  const lock = await holder.lock('f');
  const abort = new AbortController();
  const [hasty, aborted, patient] = [{ timeout: 20 }, { signal: abort.signal }, {}].map((options) =>
    share.update('f', increment, options),
  );
  await expect(hasty).rejects.toMatchObject({ code: 'TIMEOUT' });
  abort.abort(new Error('enough'));
  await expect(aborted).rejects.toThrow('enough');
  await lock.release();
  expect(await patient).toBe('21');
});

test('a busy process lets another have its turn', async ({ world }) => {
  const hog = world.script(({ share }) =>
    Promise.all(
      Array.from({ length: 16 }, async () => {
        for (;;) await share.update('f', (text) => String(Number(text ?? 0) + 1));
      }),
    ),
  );
  await until('it is under way', () => world.read('f'));
  const share = await world.open();
  for (let count = 0; count < 20; count++) await share.update('f', increment);
  expect(hog.isRunning).toBe(true);
});

test('bad arguments get an error that names them', async ({ world }) => {
  const share = await world.open();
  world.mkdir('folder');
  const calls = [
    ['INVALID_ARGUMENT', () => share.update('f', () => 42)],
    ['INVALID_ARGUMENT', () => share.write('', 'x')],
    ['INVALID_ARGUMENT', () => share.write('f', 'x', { timeout: -1 })],
    ['CANNOT_OPEN', () => share.write('folder', 'x')],
    ['CANNOT_OPEN', () => share.read('folder')],
    ['CANNOT_OPEN', () => share.write('no/folder', 'x')],
  ];
  for (const [code, call] of calls)
    await expect(call(), String(call)).rejects.toMatchObject({ code, hint: expect.any(String) });
  await share.close();
  await expect(share.read('f')).rejects.toMatchObject({ code: 'CLOSED' });
  expect(world.list()).toEqual(['folder']);
});

test('the library installs no signal handler, prints nothing, and lets an idle process end', async ({ world }) => {
  const script = world.script(async ({ share }) => {
    await share.write('f', 'x');
    share.close = () => {};
    return process.eventNames().filter((name) => /^SIG/.test(String(name)));
  });
  expect(await script.done).toEqual({ status: 0, stdout: '[]\n', stderr: '' });
  expect(world.list()).toEqual(['f']);
});

test('a program that never closes its network share waits for no timer, and leaves nothing', async ({ world }) => {
  const script = world.script(
    async ({ share }) => {
      await share.write('f', 'x');
      share.close = () => {};
      return process.getActiveResourcesInfo().includes('Timeout');
    },
    { faults: pretend('nfs') },
  );
  expect([(await script.done).stdout, world.list()]).toEqual(['false\n', ['f']]);
});

test('the lock is free as soon as an update resolves, even if the caller then blocks', async ({ world }) => {
  const script = world.script(
    async ({ share, given }) => {
      await share.write('f', 'x');
      const { status } = process
        .getBuiltinModule('child_process')
        .spawnSync(process.execPath, [given, 'lock', '-w', '5', 'f', 'true']);
      await share.withLock('f', () => share.write('f', 'y'));
      return [
        status,
        Boolean(await share.tryLock('f')),
        (await share.withLock('no/f', () => share.read('no/f'))) ?? null,
      ];
    },
    { given: CLI },
  );
  expect(JSON.parse((await script.done).stdout)).toEqual([0, true, null]);
});

test('a stream that stalls gives up its lock on an abort, or when its input fails', async ({ world }) => {
  const share = await world.open();
  world.write('f', 'old');
  const abort = new AbortController();
  await expect(
    share.updateStream('f', () => (abort.abort(new Error('enough')), new PassThrough()), abort),
  ).rejects.toThrow('enough');
  await expect(
    share.updateStream('f', (input) => input.destroy(new Error('stale')).pipe(new PassThrough())),
  ).rejects.toThrow('stale');
  expect(await share.update('f', (text) => text)).toBe('old');
});

test('close lets the calls under way finish, with the calls that they make, and refuses new ones', async ({
  world,
}) => {
  const [holder, share] = [await world.open(), await world.open()];
  const lock = await holder.lock('busy');
  const calls = [
    ...range(20).map((index) => share.append(`log${index % 4}`, 'x')),
    share.withLock('busy', () => share.write('nested', 'x')),
  ];
  const closing = share.close();
  await expect(share.write('late', 'x')).rejects.toMatchObject({ code: 'CLOSED' });
  await lock.release();
  await closing;
  expect(['log0', 'log3', 'nested'].map((name) => world.read(name))).toEqual(['xxxxx', 'xxxxx', 'x']);
  await Promise.all(calls);
});

test('updateBytes rejects a function that changes its argument and returns nothing', async ({ world }) => {
  world.write('f', 'abc');
  const changing = (await world.open()).updateBytes('f', (bytes) => void bytes.fill(0));
  await expect(changing).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test('close takes away a lock that was never released, so that the calls behind it finish', async ({ world }) => {
  const share = await world.open();
  const lock = await share.lock('f');
  const appending = share.append('f', 'x');
  await share.close();
  await appending;
  expect(lock.signal.aborted).toBe(true);
  expect(world.read('f')).toBe('x');
});
