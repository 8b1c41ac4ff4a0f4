import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI, isAlive } from '../support/child.js';
import { range, test, until } from '../support/world.js';

const shell = (script, ...args) => ['sh', '-c', script, 'sh', ...args];
const ONE_TRY = { retry: { attempts: 1 } };

describe('a file that changes while its rule runs keeps its new content, which gets its own run', () => {
  test.for([
    ['update', (filter) => ({ update: filter }), { 'in/f': 'NEW' }],
    [
      'output and delete',
      (filter) => ({ run: filter, output: 'out/{name}', onSuccess: 'delete' }),
      { 'in/f': undefined, 'out/f': 'NEW' },
    ],
    [
      'run and archive',
      (filter) => ({ run: filter, onSuccess: { moveTo: 'done' } }),
      { 'in/f': undefined, 'done/f': 'new', 'done/f.1': undefined },
    ],
  ])('%s', async ([, rule, expected], { world }) => {
    const gate = world.gate();
    const config = world.config(
      rule(shell(`old=$(cat "$1"); echo $old >> runs; ${gate.wait}; printf $old | tr a-z A-Z`, '{path}')),
    );
    world.write('in/f', 'old');
    const running = world.once(config);
    await gate.reached();
    world.deliver('in/f', 'new');
    gate.open();
    expect([(await running).status, world.runs()]).toEqual([0, ['old', 'new']]);
    expect(Object.fromEntries(Object.keys(expected).map((file) => [file, world.read(file)]))).toEqual(expected);
  });

  test('replaced at the very moment that it is taken away', async ({ world }) => {
    const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
    world.write('in/f', 'old\n');
    const agent = world.start(['agent', '--config', config, '--once'], {
      faults: [{ call: 'rename', path: 'taken', then: 'stop' }],
    });
    await agent.stopped();
    world.deliver('in/f', 'new\n');
    expect([await agent.kill('SIGCONT'), world.lines('ledger'), world.list('in')]).toEqual([0, ['old', 'new'], []]);
  });
});

describe('rules that rewrite a file do so once per outside edit', () => {
  const stamp = (mark) => shell(`cat; printf ${mark}`);
  test('the same rule on two hosts', async ({ world }) => {
    const config = world.config({ update: stamp('+') });
    await world.agents(2, config);
    for (const edit of ['a', 'b', 'b']) {
      world.deliver('in/f', edit);
      await until('it is rewritten', () => world.read('in/f') !== edit);
      await world.settled(config);
      expect(world.read('in/f')).toBe(`${edit}+`);
    }
  });

  test('a different rule on each host', async ({ world }) => {
    const configs = ['A', 'B'].map((name) => world.config({ name, update: stamp(name) }, {}, `${name}.yaml`));
    for (const config of configs) await world.agent(config);
    world.deliver('in/f', 'x');
    await until('both have had it', () => world.read('in/f').length >= 3);
    for (const config of configs) await world.settled(config);
    expect(world.read('in/f')).toMatch(/^x(AB|BA)$/);
  });
});

test('a killed agent takes its command along, and another redoes the job under the same id', async ({ world }) => {
  const gate = world.gate();
  const config = world.config({
    run: shell(
      `echo "$PATHLOCK_JOB_ID $PATHLOCK_ATTEMPT $$" >> runs; echo half > "$1"; ${gate.wait}; echo whole > "$1"`,
      '{output}',
    ),
    output: 'out/{name}',
    ...ONE_TRY,
  });
  world.write('in/f', 'x');
  const victim = await world.agent(config);
  await gate.reached();
  await world.agent(config);
  await victim.kill();
  await until('it is taken over', () => world.runs().length === 2);
  const [first, second] = world.runs().map((line) => line.split(' '));
  expect([second[0], first[1], second[1], isAlive(first[2]), world.read('out/f')]).toEqual([
    first[0],
    '1',
    '2',
    false,
    undefined,
  ]);
  gate.open();
  await until('the output is there', () => world.read('out/f') === 'whole\n');
});

test('the same name and content, delivered again, runs again under a new id, and the archive keeps both', async ({
  world,
}) => {
  const config = world.config({ run: world.recorder('$PATHLOCK_JOB_ID'), onSuccess: { moveTo: 'done/{date}' } });
  await world.agents(2, config);
  for (const round of [1, 2, 3]) {
    world.deliver('in/sub/a.csv', 'same');
    await until('it is archived', () => world.list('done').filter((name) => name.endsWith('.csv')).length === round);
  }
  const day = world.list('done')[0];
  expect([day, world.list(`done/${day}/sub`), new Set(world.runs()).size]).toEqual([
    expect.stringMatching(/^\d{4}-\d\d-\d\d$/),
    ['a.1.csv', 'a.2.csv', 'a.csv'],
    3,
  ]);
});

test('waiting for a locked or unreadable file uses up no attempt', async ({ world }) => {
  const config = world.config({ run: world.recorder('$(basename $1) $PATHLOCK_ATTEMPT'), ...ONE_TRY });
  for (const name of ['locked', 'unreadable']) world.write(`in/${name}`, 'x');
  const lock = await (await world.open()).lock('in/locked');
  const agent = await world.agent(config, {
    faults: [{ call: 'open', path: 'unreadable', then: 'fail', errno: 'EACCES' }],
  });
  await until(
    'both have been put off',
    async () => (await world.sql('select from pathlock.queue where error is not null')).length === 2,
  );
  await lock.release();
  await until('both have run', () => world.runs().length === 2);
  expect([world.runs().sort(), agent.stderr.match(/waiting until it is readable/g).length]).toEqual([
    ['locked 1', 'unreadable 1'],
    1,
  ]);
});

test('an archive, an output or a merge target inside the watched folder makes no loop', async ({ world }) => {
  const config = world.config([
    { watch: 'a', mergeInto: 'a/ledger', onSuccess: { moveTo: 'a/done/{date}' } },
    { watch: 'b', run: ['cat', '{path}'], output: 'b/out/{name}' },
    { watch: 'c', run: ['cat', '{path}'], output: '{path}.copy' },
  ]);
  for (const folder of 'abc') world.write(`${folder}/f`, 'x');
  expect((await world.once(config)).stdout).toMatch(/^3 done, 0 failed/);
  expect([world.read('a/ledger'), world.list('b'), world.list('c')]).toEqual([
    'x\n',
    ['f', 'out', 'out/f'],
    ['f', 'f.copy'],
  ]);
});

test('a merge target in a folder that is not there yet is made, with its folder', async ({ world }) => {
  world.write('in/f', 'x');
  await world.once(world.config({ mergeInto: 'ledgers/new/all', onSuccess: 'delete', ...ONE_TRY }));
  expect([world.read('ledgers/new/all'), world.list('in')]).toEqual(['x\n', []]);
});

test('a failure is retried, set aside with the end of its stderr, and brought back by retry', async ({ world }) => {
  const script = `echo $PATHLOCK_JOB_ID >> runs; test -e mended || { yes noise | head -c 1000000; echo "$WHY"; exit 3; } >&2`;
  const config = world.config({
    run: shell(script),
    env: { WHY: 'bad header' },
    ready: { marker: '{name}.done' },
    retry: { attempts: 2, backoff: '10ms' },
    onSuccess: 'delete',
    onFailure: { moveTo: 'failed' },
  });
  world.write('in/sub/f', 'x');
  world.write('in/sub/f.done', '');
  const { status, stdout, stderr } = await world.once(config);
  expect([status, stdout, world.list('failed/sub'), world.runs()]).toEqual([
    1,
    expect.stringMatching(/^0 done, 1 failed/),
    ['f', 'f.done', 'f.error'],
    [world.runs()[0], world.runs()[0]],
  ]);
  expect(world.read('failed/sub/f.error')).toMatch(/^sh exited with 3\n[^]*bad header\n$/);
  expect(stderr.length).toBeLessThan(15_000);
  await world.settled(config);

  world.write('../mended', '');
  expect((await world.cli(['retry', '--rule', 'rule0'])).stdout).toContain('1 job queued again');
  await world.settled(config);
  expect([world.runs(), world.list('failed'), world.list('in')]).toEqual([
    range(3).map(() => world.runs()[0]),
    ['sub'],
    ['sub'],
  ]);
});

test('a failed file that stays is not run again until it changes or is retried', async ({ world }) => {
  const config = world.config({ update: shell('echo ran >> runs'), ...ONE_TRY });
  world.write('in/f', 'precious');
  expect(await world.once(config)).toMatchObject({ status: 1, stderr: expect.stringContaining('allowEmpty') });
  fs.utimesSync(world.path('in/f'), 5, 5);
  await world.settled(config);
  await world.cli(['retry', 'in/f']);
  expect([(await world.once(config)).status, world.runs().length, world.read('in/f')]).toEqual([1, 2, 'precious']);
  expect(await world.cli(['retry', '--rule', 'rul0'])).toMatchObject({
    status: 64,
    stderr: expect.stringContaining('Did you mean rule0?'),
  });
});

test('a timeout stops the whole process tree, and a slow rule holds up no other', async ({ world }) => {
  const config = world.config([
    { watch: 'slow', run: shell('setsid sleep 60 & echo $! >> runs; wait'), timeout: '300ms', ...ONE_TRY },
    { watch: 'stuck', run: ['sleep', '60'], concurrency: 1 },
    { mergeInto: 'ledger', onSuccess: 'delete' },
  ]);
  for (const file of ['slow/f', 'stuck/a', 'stuck/b', 'in/f']) world.write(file, 'x');
  await (await world.agent(config)).prints('timed out after 300ms');
  await until('the quick rule is done', () => world.read('ledger') === 'x\n');
  expect(world.runs().filter(isAlive)).toEqual([]);
});

test('a lost lock stops the command, and costs no attempt', async ({ world }) => {
  const config = world.config({ run: shell('echo "$$ $PATHLOCK_ATTEMPT" >> runs; sleep 60'), ...ONE_TRY });
  world.write('in/f', 'x');
  await world.agent(config);
  await until('it runs', () => world.runs().length === 1);
  await world.terminateHolders();
  await until('it runs again', () => world.runs().length === 2);
  expect(
    world
      .runs()
      .map((line) => line.split(' '))
      .map(([pid, attempt]) => [isAlive(pid), attempt]),
  ).toEqual([
    [false, '1'],
    [true, '1'],
  ]);
});

test('a burst gives one run under the lock of its folder, a file during it one more, and so does a deletion', async ({
  world,
}) => {
  const gate = world.gate();
  const config = world.config({
    batch: { quietFor: '700ms' },
    run: shell(`ls "$1" | wc -l >> runs; ${gate.wait}`, '{dir}'),
  });
  await world.agents(2, config);
  for (const index of range(40)) world.deliver(`in/${index}`, 'x');
  await gate.reached();
  expect(await (await world.open()).tryLock('in')).toBeUndefined();
  world.deliver('in/late', 'x');
  gate.open();
  await world.settled(config);
  fs.utimesSync(world.path('in/0'), 5, 5);
  await world.settled(config);
  fs.rmSync(world.path('in/late'));
  await world.settled(config);
  expect(world.runs()).toEqual(['40', '41', '40']);
});

test('maxWait ends a burst that never goes quiet', async ({ world }) => {
  await world.agent(world.config({ batch: { quietFor: '1h', maxWait: '100ms' }, run: shell('echo ran >> runs') }));
  world.deliver('in/f', 'x');
  await until('it has run', () => world.runs().length === 1);
});

test('modules run in the agent, and may use pathlock under the lock of their job', async ({ world }) => {
  const module = (name, source) => ({ module: world.write(`../${name}.mjs`, source) });
  const config = world.config([
    { watch: 'a', update: module('upper', 'export default ({ content }) => content.toString().toUpperCase()') },
    {
      watch: 'b',
      mergeInto: 'sum',
      initial: '0',
      with: module('add', 'export default ({ content, relpath }) => String(Number(content) + Number(relpath))'),
    },
    {
      watch: 'c',
      run: module('convert', 'export default ({ env, attempt, rule }) => `${env.GREETING} ${attempt} ${rule}`'),
      env: { GREETING: 'hi' },
      output: 'out/{stem}.txt',
    },
    {
      watch: 'd',
      run: module(
        'nested',
        `import { openShare } from '${CLI}/../../index.js';
      export default async ({ path }) => { const share = await openShare(path); await share.withLock(path, () => share.write('nested', 'ok')); await share.close(); }`,
      ),
    },
    {
      watch: 'e',
      run: [process.execPath, CLI, 'lock', '--database', world.url, '{path}', 'touch', world.path('nested-command')],
    },
  ]);
  for (const file of ['a/f', 'c/f.png', 'd/f', 'e/f', ...range(100).map((index) => `b/${index}`)])
    world.write(file, 'x');
  await world.settled(config);
  expect(['a/f', 'sum', 'out/f.txt', 'nested', 'nested-command'].map((file) => world.read(file))).toEqual([
    'X',
    '4950',
    'hi 1 rule2',
    'ok',
    '',
  ]);
});

test('a command that touches its input still uses up its attempts, and still gets its output', async ({ world }) => {
  const config = world.config([
    { run: world.recorder('$PATHLOCK_ATTEMPT', 'touch "$1"; exit 1'), retry: { attempts: 3, backoff: '10ms' } },
    { watch: 'b', run: shell('chmod 600 "$1"; cat "$1"', '{path}'), output: 'out/{name}' },
  ]);
  for (const file of ['in/f', 'b/f']) world.write(file, 'x');
  expect([(await world.once(config)).stdout, world.runs(), world.read('out/f')]).toEqual([
    expect.stringMatching(/^1 done, 1 failed/),
    ['1', '2', '3'],
    'x',
  ]);
});

test('a failing batch runs once per attempt, not once per file, and can be retried', async ({ world }) => {
  const config = world.config({
    batch: { quietFor: '300ms' },
    run: shell('echo ran >> runs; test -e mended'),
    retry: { attempts: 2, backoff: '10ms' },
  });
  for (const index of range(12)) world.write(`in/${index}`, 'x');
  expect([(await world.once(config)).status, world.runs().length]).toEqual([1, 2]);
  world.write('../mended', '');
  await world.cli(['retry', '--rule', 'rule0']);
  // The agent may itself run under the folder's lock.
  const { status } = await world.cli(['lock', 'in', process.execPath, CLI, 'agent', '--config', config, '--once']);
  expect([status, world.runs().length]).toEqual([0, 3]);
});

test('an archive that cannot take the file leaves it in view, and does not repeat the command', async ({ world }) => {
  const config = world.config({
    run: world.recorder(),
    onSuccess: { moveTo: 'done' },
    retry: { attempts: 1, backoff: '1ms' },
  });
  world.write('done', 'a file, not a folder');
  world.write('in/f', 'x');
  expect([(await world.once(config)).status, world.list('in')]).toEqual([1, ['f']]);
  fs.rmSync(world.path('done'));
  await world.cli(['retry', 'in']);
  await world.settled(config);
  expect([world.runs(), world.list('done')]).toEqual([['f x'], ['f']]);
});

test('retry does not put a marker beside a newer upload', async ({ world }) => {
  const config = world.config({
    run: ['false'],
    ready: { marker: '{name}.done' },
    onFailure: { moveTo: 'failed' },
    retry: { attempts: 1, backoff: '1ms' },
  });
  for (const name of ['f', 'f.done']) world.write(`in/${name}`, 'first');
  await world.once(config);
  world.write('in/f', 'half of the sec');
  await world.cli(['retry', 'failed']);
  expect((await world.once(config)).stderr).toContain('another file is at');
  expect([world.list('in'), world.read('failed/f')]).toEqual([['f'], 'first']);
});

test('a folder that is made in an archive is no more open than the one that its file came from', async ({ world }) => {
  const modes = { in: 0o751, 'in/private': 0o700, 'in/private/below': 0o755, 'in/team': 0o750, 'in/open': 0o777 };
  for (const [folder, mode] of Object.entries(modes)) {
    world.write(`${folder}/f`, '');
    fs.chmodSync(world.path(folder), mode);
  }
  fs.chmodSync(world.path(), 0o755);
  await world.settled(world.config({ run: ['true'], onSuccess: { moveTo: 'done' } }));
  const made = Object.keys(modes).map((folder) => fs.statSync(world.path(folder.replace('in', 'done'))).mode & 0o777);
  expect(made).toEqual([0o751, 0o700, 0o700, 0o750, 0o751]);
});
