import fs from 'node:fs';
import { beforeAll, describe, expect } from 'vitest';
import { CLI } from '../support/child.js';
import { pretend } from '../support/pretend.js';
import { buildRelease } from '../support/releases.js';
import { newDatabase, range, test, until } from '../support/world.js';

let FIRST, SECOND;
beforeAll(() => void ([FIRST, SECOND] = ['0.1.0', '0.2.0'].map(buildRelease)));

/** Gives a way to run any release, on a share and a database that `maker` has made. */
async function madeBy(maker, world) {
  world.url = world.env.PATHLOCK_DATABASE_URL = await newDatabase();
  fs.rmSync(world.path('.pathlock'), { recursive: true });
  const run = (cli, args, options) => {
    const project = cli === CLI ? undefined : SECOND.replace('/dist/bin/pathlock.cjs', '');
    return world.spawn([process.execPath, cli, ...args], { input: '', project, ...options });
  };
  expect((await run(maker, ['init', world.root]).done).status).toBe(0);
  return run;
}

async function upgrade(world) {
  expect((await world.cli(['upgrade', '.'])).stdout).toContain('now has share format 3');
}

const once = (config) => ['agent', '--config', config, '--once'];

test('history, failures and queue messages carry on after an upgrade', async ({ world }) => {
  const run = await madeBy(FIRST, world);
  const config = world.config([
    { name: 'kept', watch: 'kept', mergeInto: 'ledger', onSuccess: 'keep' },
    {
      name: 'picky',
      run: ['test', '-e', `${world.top}/mended`],
      retry: { attempts: 1 },
      onSuccess: { moveTo: 'done' },
      onFailure: { moveTo: 'failed' },
    },
  ]);
  world.write('kept/a', 'merged once\n');
  world.write('in/bad', 'x');
  await run(FIRST, once(config)).done;
  await run(FIRST, ['queue', 'push', 'jobs'], { input: '{"n":1}\n' }).done;
  expect(await world.sql('select version from pathlock.meta')).toEqual([{ version: 1 }]);

  await upgrade(world);
  expect((await world.cli(['why', 'in/bad'])).stdout).toContain('moved from in/bad to failed/bad');
  world.write('../mended', '');
  await world.cli(['retry', '--rule', 'picky']);
  await world.settled(config);
  expect(world.list('done')).toEqual(['bad']);
  expect(world.lines('ledger')).toEqual(['merged once']);
  expect(await world.sql(`select from pathlock.queue where message->>'path' = 'kept/a'`), 'jobs for it').toHaveLength(
    1,
  );
  const worker = world.start(['queue', 'work', 'jobs', '--', 'cat']);
  await worker.prints('{"n":1}');
});

describe.for([
  ['0.1.0 crashes, and after an upgrade this release', () => [FIRST, FIRST, CLI], 'ledger$'],
  ['0.2.0 crashes, and this release', () => [SECOND, SECOND, CLI], 'committed$'],
  ['this release crashes, and 0.2.0', () => [SECOND, CLI, SECOND], 'committed$'],
])('%s finishes the job once', ([, releases, merged]) => {
  test.for([
    ['kill', merged],
    ['killAfter', merged],
    ['kill', 'taken/file$'],
    ['killAfter', 'taken/file$'],
  ])('%s at the rename to %s', async ([then, path], { world }) => {
    const [maker, crashing, next] = releases();
    const run = await madeBy(maker, world);
    const config = world.config({ mergeInto: 'ledger', onSuccess: { moveTo: 'done' } });
    world.write('ledger', 'first\n');
    world.write('in/f', 'order\n');
    expect(await run(crashing, once(config), { faults: [{ call: 'rename', path, then }] }).exited).toBe('SIGKILL');
    if (maker === FIRST) await upgrade(world);
    expect(await run(next, once(config)).exited).toBe(0);
    expect([world.lines('ledger'), world.list('done'), world.list('in')]).toEqual([['first', 'order'], ['f'], []]);
  });
});

test.for([
  ['0.2.0', () => [SECOND, CLI]],
  ['this release', () => [CLI, SECOND]],
])(
  'on format 2, a frozen writer of %s that hides the file as on NFS is fenced by the other',
  async ([, releases], { world }) => {
    const [frozen, successor] = releases();
    const run = await madeBy(SECOND, world);
    world.write('f', 'first');
    const faults = [...pretend('nfs'), { call: 'rename', path: '/f$', then: 'stop', hides: true }];
    const late = run(frozen, ['write', 'f'], {
      input: 'late',
      faults: [...faults, { call: 'rmdir', path: 'aside', then: 'kill' }],
    });
    await late.stopped();
    await world.terminateHolders();
    await run(successor, ['write', 'f'], { input: 'second' }).done;
    expect([await late.kill('SIGCONT'), world.read('f')]).toEqual(['SIGKILL', undefined]);
    expect((await run(successor, ['read', 'f']).done).stdout).toBe('second');
  },
);

test('a frozen writer of 0.1.0 is fenced after an upgrade', async ({ world }) => {
  const run = await madeBy(FIRST, world);
  world.write('f', 'first\n');
  const late = run(FIRST, ['append', 'f'], { input: 'late\n', faults: [{ call: 'rename', then: 'stop' }] });
  await late.stopped();
  await world.terminateHolders();
  await upgrade(world);
  await run(CLI, ['append', 'f'], { input: 'second\n' }).done;
  expect(await late.kill('SIGCONT')).not.toBe(0);
  expect(world.lines('f')).toEqual(['first', 'second']);
});

test('on format 2, agents and writers of 0.2.0 and of this release work side by side', async ({ world }) => {
  const run = await madeBy(SECOND, world);
  const rule = { mergeInto: 'ledger', onSuccess: 'delete' };
  for (const [index, cli] of [SECOND, CLI].entries())
    await run(cli, ['agent', '--config', world.config(rule, {}, `${index}.yaml`)]).prints('"watching');
  const appendSome = async (cli, name) => {
    for (const count of range(10)) {
      for (const file of range(10)) world.deliver(`in/${name}.${count}.${file}`, `${name}.${count}.${file}\n`);
      expect(await run(cli, ['append', 'ledger'], { input: `${name}.${count}\n` }).exited).toBe(0);
    }
  };
  await Promise.all([appendSome(SECOND, 'old'), appendSome(CLI, 'new')]);
  await until('the inbox is empty', () => world.list('in').length === 0);
  expect([world.lines('ledger').length, new Set(world.lines('ledger')).size]).toEqual([220, 220]);
});

test('a file that the first release stranded in a staging folder is put back', async ({ world }) => {
  const run = await madeBy(FIRST, world);
  const config = world.config({ run: ['true'], onSuccess: { moveTo: 'done' } });
  world.write('in/a/f', 'only copy');
  const old = run(FIRST, once(config), { faults: [{ call: 'rename', path: 'taken/file$', then: 'killAfter' }] });
  await old.exited;
  fs.renameSync(world.path('in/a'), world.path('in/b'));
  world.mkdir('in/a');
  await run(FIRST, once(config)).exited;
  expect(world.list('in/b').at(-1), 'what the first release left').toMatch(/taken\/file$/);

  await upgrade(world);
  await world.agent(config, { env: { PATHLOCK_LEASE: '1s' } });
  await until('it is visible', () =>
    world.list('in/b').some((name) => name.endsWith('~') && world.read(`in/b/${name}`) === 'only copy'),
  );
});

test('a share of format 1 is refused with the cure, and is left as it is', async ({ world }) => {
  const run = await madeBy(FIRST, world);
  world.write('f', 'a\n');
  for (const command of ['append f', 'read f', 'lock f true', 'doctor .']) {
    const { status, stdout, stderr } = await world.cli(command.split(' '), { input: 'b\n' });
    expect([status, stdout + stderr], command).toEqual([78, expect.stringContaining('pathlock upgrade')]);
  }
  expect(await run(FIRST, ['append', 'f'], { input: 'c\n' }).exited).toBe(0);
  expect(world.lines('f')).toEqual(['a', 'c']);
});

test.for([
  ['0.1.0', () => FIRST],
  ['0.2.0', () => SECOND],
])(
  'an upgrade names an agent of %s, and shuts that release out even where it is open',
  async ([, release], { world }) => {
    const old = release();
    const run = await madeBy(old, world);
    const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
    const oldAgent = run(old, ['agent', '--config', config]);
    await oldAgent.prints('"watching');
    const program = `
    const share = await (await import('${old.replace('bin/pathlock.cjs', 'index.js')}')).openShare('.');
    await share.append('log', 'before\\n');
    console.log('open');
    await new Promise((resolve) => process.stdin.once('data', resolve));
    console.log(await share.append('log', 'after\\n').catch((error) => error.message));
    process.exit();`;
    const oldProgram = world.spawn([process.execPath, '--input-type=module', '-e', program]);
    await oldProgram.prints('open');

    expect((await world.cli(['upgrade', '.'])).stdout).toMatch(
      new RegExp(`now has share format 3\n.*pid ${oldAgent.pid} `),
    );
    oldProgram.process.stdin.write('go');
    expect((await oldProgram.done).stdout).toContain('later pathlock');
    expect(await run(old, ['write', 'log'], { input: 'x' }).exited).toBe(78);
    world.deliver('in/f', 'order\n');
    await oldAgent.prints('later pathlock');
    expect(world.list('in')).toEqual(['f']);

    await (await world.open()).append('log', 'in place\n');
    expect(world.lines('log')).toEqual(['before', 'in place']);
    await oldAgent.kill();
    await world.settled(config);
    expect(world.lines('ledger')).toEqual(['order']);
    expect((await world.cli(['upgrade', '.'])).stdout).toContain('already has');
  },
);

test('a rule of the first release keeps its last success, and pause names the agent that will not obey', async ({
  world,
}) => {
  const run = await madeBy(FIRST, world);
  world.write('in/a', '');
  const old = run(FIRST, ['agent', '--config', world.config({ run: ['true'] })]);
  await until(
    'it has succeeded',
    async () =>
      old.stderr.includes('done in') &&
      (await world.sql(`select from pathlock.history where outcome = 'succeeded'`)).length,
  );
  const { rules, warnings } = JSON.parse((await world.cli(['status', '--json'])).stdout);
  expect([rules, warnings]).toMatchObject([[{ agents: 1, lastSuccessMs: expect.any(Number) }], []]);
  expect((await world.cli(['rule', 'pause', 'rule0'])).stdout).toContain(`(pid ${old.pid}) is too old`);
});

test('what 0.2.0 has stored opens whole, and it works on beside this release', async ({ world }) => {
  const run = await madeBy(SECOND, world);
  const old = (args, options) => run(SECOND, args, options).done;
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'keep' });
  world.write('in/a', 'merged once\n');
  await old(once(config));
  await old(['queue', 'push', 'jobs', 'kept']);
  expect(await world.sql('select version from pathlock.meta')).toEqual([{ version: 5 }]);

  await world.settled(config);
  expect([world.lines('ledger'), (await world.cli(['queue', 'pop', 'jobs'])).stdout]).toEqual([
    ['merged once'],
    'kept\n',
  ]);
  const written = await old(['lock', 'job', process.execPath, SECOND, 'write', 'state'], { input: 'by 0.2.0' });
  expect([written.status, world.read('state')]).toEqual([0, 'by 0.2.0']);
  expect(await world.sql('select path from pathlock.guarded_paths'), 'for the next holder').toEqual([
    { path: 'state' },
  ]);
});

test('a folder with litter that 0.2.0 has handled is not handled again', async ({ world }) => {
  const run = await madeBy(SECOND, world);
  const config = world.config({ unit: 'folder', run: world.recorder('$(basename "$1")') });
  const [data] = ['a', '.DS_Store'].map((name) => world.write(`in/x/${name}`, name));
  await run(SECOND, once(config)).done;
  fs.utimesSync(data, 1000, 1000);
  await world.settled(config);
  expect(world.runs()).toEqual(['x']);
});
