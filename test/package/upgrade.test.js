import fs from 'node:fs';
import { beforeAll, describe, expect } from 'vitest';
import { CLI } from '../support/child.js';
import { buildRelease } from '../support/releases.js';
import { newDatabase, range, test as base, until } from '../support/world.js';

let OLD;
beforeAll(() => void (OLD = buildRelease('0.1.0')));

/** The share and its database are made by the first release. */
const test = base.extend({
  async run({ world }, use) {
    world.url = world.env.PATHLOCK_DATABASE_URL = await newDatabase();
    fs.rmSync(world.path('.pathlock'), { recursive: true });
    const run = (cli, args, options) => world.spawn([process.execPath, cli, ...args], { input: '', ...options });
    expect((await run(OLD, ['init', world.root]).done).status).toBe(0);
    await use(run);
  },
});

const once = (config) => ['agent', '--config', config, '--once'];

test('history, failures and queue messages carry on after an upgrade', async ({ world, run }) => {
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
  await run(OLD, once(config)).done;
  await run(OLD, ['queue', 'push', 'jobs'], { input: '{"n":1}\n' }).done;
  expect(await world.sql('select version from pathlock.meta')).toEqual([{ version: 1 }]);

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
  ['the first release crashes, and this one', () => [OLD, CLI]],
  ['this release crashes, and the first', () => [CLI, OLD]],
])('%s finishes the job once', ([, releases]) => {
  test.for([
    ['kill', 'ledger$'],
    ['killAfter', 'ledger$'],
    ['kill', 'taken/file$'],
    ['killAfter', 'taken/file$'],
  ])('%s at the rename to %s', async ([then, path], { world, run }) => {
    const [crashing, next] = releases();
    const config = world.config({ mergeInto: 'ledger', onSuccess: { moveTo: 'done' } });
    world.write('in/f', 'order\n');
    expect(await run(crashing, once(config), { faults: [{ call: 'rename', path, then }] }).exited).toBe('SIGKILL');
    expect(await run(next, once(config)).exited).toBe(0);
    expect([world.lines('ledger'), world.list('done'), world.list('in')]).toEqual([['order'], ['f'], []]);
  });
});

test.for([
  ['the first release', () => [OLD, CLI]],
  ['this release', () => [CLI, OLD]],
])('a frozen writer of %s is fenced by the other', async ([, releases], { world, run }) => {
  const [frozen, successor] = releases();
  world.write('f', 'first\n');
  const late = run(frozen, ['append', 'f'], { input: 'late\n', faults: [{ call: 'rename', then: 'stop' }] });
  await late.stopped();
  await world.terminateHolders();
  await run(successor, ['append', 'f'], { input: 'second\n' }).done;
  expect([await late.kill('SIGCONT'), world.lines('f')]).toEqual([0, ['first', 'second', 'late']]);
});

test('agents and writers of both releases work side by side', async ({ world, run }) => {
  const rule = { mergeInto: 'ledger', onSuccess: 'delete' };
  for (const [index, cli] of [OLD, CLI].entries())
    await run(cli, ['agent', '--config', world.config(rule, {}, `${index}.yaml`)]).prints('"watching');
  const appendSome = async (cli, name) => {
    for (const count of range(10)) {
      for (const file of range(10)) world.deliver(`in/${name}.${count}.${file}`, `${name}.${count}.${file}\n`);
      expect(await run(cli, ['append', 'ledger'], { input: `${name}.${count}\n` }).exited).toBe(0);
    }
  };
  await Promise.all([appendSome(OLD, 'old'), appendSome(CLI, 'new')]);
  await until('the inbox is empty', () => world.list('in').length === 0);
  expect([world.lines('ledger').length, new Set(world.lines('ledger')).size]).toEqual([220, 220]);
});

test('a file that the first release stranded in a staging folder is put back', async ({ world, run }) => {
  const config = world.config({ run: ['true'], onSuccess: { moveTo: 'done' } });
  world.write('in/a/f', 'only copy');
  const old = run(OLD, once(config), { faults: [{ call: 'rename', path: 'taken/file$', then: 'killAfter' }] });
  await old.exited;
  fs.renameSync(world.path('in/a'), world.path('in/b'));
  world.mkdir('in/a');
  await run(OLD, once(config)).exited;
  expect(world.list('in/b').at(-1), 'what the first release left').toMatch(/taken\/file$/);

  await world.agent(config, { env: { PATHLOCK_LEASE: '1s' } });
  await until('it is visible', () =>
    world.list('in/b').some((name) => name.endsWith('~') && world.read(`in/b/${name}`) === 'only copy'),
  );
});

test('a merge that the first release has evicted is done again, even if its inode has been reused', async ({
  world,
  run,
}) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
  world.write('ledger', '0\n');
  world.write('in/f', 'A\n');
  await run(CLI, once(config), { faults: [{ call: 'rename', path: 'ledger$', then: 'kill' }] }).exited;
  await run(OLD, ['append', 'ledger'], { input: 'B\n' }).done;
  // A filesystem reuses inodes as it likes, so the receipt is made to match.
  const receipt = world.path(world.list().find((name) => name.includes('.receipt-')));
  fs.renameSync(receipt, receipt.replace(/receipt-\d+/, `receipt-${fs.statSync(world.path('ledger')).ino}`));
  await world.settled(config);
  expect(world.lines('ledger')).toEqual(['0', 'B', 'A']);
});

test('until a share is upgraded, an append copies and a commit of several files is refused', async ({ world, run }) => {
  const { ino } = fs.statSync(world.write('f', 'a\n'));
  await run(CLI, ['append', 'f'], { input: 'b\n' }).done;
  expect(fs.statSync(world.path('f')).ino).not.toBe(ino);
  expect(await world.cli(['mv', 'f', 'g'])).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('pathlock upgrade'),
  });
  expect(await run(OLD, ['append', 'f'], { input: 'c\n' }).exited).toBe(0);
  expect(world.lines('f')).toEqual(['a', 'b', 'c']);
});

test('an upgrade names an older agent, and shuts out the first release even where it is open already', async ({
  world,
  run,
}) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
  const oldAgent = run(OLD, ['agent', '--config', config]);
  await oldAgent.prints('"watching');
  const program = `
    const share = await (await import('${OLD.replace('bin/pathlock.cjs', 'index.js')}')).openShare('.');
    await share.append('log', 'before\\n');
    console.log('open');
    await new Promise((resolve) => process.stdin.once('data', resolve));
    console.log(await share.append('log', 'after\\n').catch((error) => error.message));
    process.exit();`;
  const oldProgram = world.spawn([process.execPath, '--input-type=module', '-e', program]);
  await oldProgram.prints('open');
  const share = await world.open();

  expect((await world.cli(['upgrade', '.'])).stdout).toMatch(
    new RegExp(`now has share format 2\n.*pid ${oldAgent.pid} `),
  );
  oldProgram.process.stdin.write('go');
  expect((await oldProgram.done).stdout).toContain('later pathlock');
  expect(await run(OLD, ['write', 'log'], { input: 'x' }).exited).toBe(78);
  world.deliver('in/f', 'order\n');
  await oldAgent.prints('later pathlock');
  expect(world.list('in')).toEqual(['f']);

  const { ino } = fs.statSync(world.path('log'));
  await share.append('log', 'in place\n');
  expect(fs.statSync(world.path('log')).ino).toBe(ino);
  expect(world.lines('log')).toEqual(['before', 'in place']);
  await oldAgent.kill();
  await world.settled(config);
  expect(world.lines('ledger')).toEqual(['order']);
  expect((await world.cli(['upgrade', '.'])).stdout).toContain('already has');
});

test('a rule of the first release keeps its last success, and pause names the agent that will not obey', async ({
  world,
  run,
}) => {
  world.write('in/a', '');
  const old = run(OLD, ['agent', '--config', world.config({ run: ['true'] })]);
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

base('what 0.2.0 has stored opens whole, and it works on beside this release', async ({ world }) => {
  const released = buildRelease('0.2.0');
  const old = (args, options) => world.spawn([process.execPath, released, ...args], { input: '', ...options }).done;
  world.url = world.env.PATHLOCK_DATABASE_URL = await newDatabase();
  fs.rmSync(world.path('.pathlock'), { recursive: true });
  await old(['init', world.root]);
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
  const written = await old(['lock', 'job', process.execPath, released, 'write', 'state'], { input: 'by 0.2.0' });
  expect([written.status, world.read('state')]).toEqual([0, 'by 0.2.0']);
  expect(await world.sql('select path from pathlock.guarded_paths'), 'for the next holder').toEqual([
    { path: 'state' },
  ]);
});
