import fs from 'node:fs';
import { hostname } from 'node:os';
import { expect } from 'vitest';
import { isAlive } from '../support/child.js';
import { fussy, mend, ONE_ATTEMPT, told, toldAsJson } from '../support/operator.js';
import { test, until } from '../support/world.js';

const SET_ASIDE = { onFailure: { moveTo: 'failed' } };
const hungPid = (world) => until('a command hangs', () => Number(world.read('../hung')));

test('failed lists files, runs and alerts with their output, and dismiss ends each kind', async ({ world }) => {
  const run = fussy(world);
  const config = world.config([
    { name: 'kept', run, ...ONE_ATTEMPT },
    { name: 'moved', watch: 'other', run, ...ONE_ATTEMPT, ...SET_ASIDE },
    { name: 'batch', watch: 'site', batch: { quietFor: '20ms' }, run: ['false'], ...ONE_ATTEMPT },
  ]);
  for (const file of ['in/a', 'other/b', 'site/c']) world.write(file, `bad ${file}\x1b[2J`);
  await world.once(config);
  await world.sql(`
    insert into pathlock.queue (queue, message, bytes, status, finished_at, error)
    select 'pathlock:chores:' || id, '{"kind": "failure", "path": "in/a"}', 0, 'failed', now(), 'no pager' from pathlock.rules where name = 'kept'`);

  const failures = await toldAsJson(world, 'failed');
  expect(failures[0]).toMatchObject({ rule: 'kept', kind: 'alert', error: 'no pager' });
  expect(failures.slice(1).sort((a, b) => a.rule.localeCompare(b.rule))).toMatchObject([
    { rule: 'batch', kind: 'job', path: world.path('site'), error: 'false exited with 1' },
    { rule: 'kept', kind: 'file', path: world.path('in/a'), movedTo: null, host: hostname() },
    { rule: 'moved', path: world.path('other/b'), movedTo: world.path('failed/b') },
  ]);
  expect(await told(world, 'failed', '--rule', 'moved')).toMatch(
    /failed\/b\n.*rule moved.*\n +sh exited with 3\n +bad other\/b\\u001b/,
  );
  expect(await told(world, 'failed', '--limit', '1')).toContain('There are more');

  expect(await told(world, 'dismiss', 'in/a')).toMatch(/^2 failures dismissed/);
  expect(await told(world, 'dismiss', 'failed/b')).toMatch(/^1 failure dismissed/);
  expect((await toldAsJson(world, 'failed')).map(({ rule }) => rule)).toEqual(['batch']);
  await told(world, 'dismiss', '--rule', 'batch');
  expect(await told(world, 'status', '--check')).toBe('ok\n');
  expect([world.list('in'), world.list('failed')]).toEqual([['a'], ['b', 'b.error']]);
});

test.for([
  ['in place', {}],
  ['set aside', SET_ASIDE],
])('a dismissed file %s runs again only by force, and can fail again', async ([, settings], { world }) => {
  const config = world.config({ run: fussy(world), ...ONE_ATTEMPT, ...settings });
  world.write('in/a', 'bad');
  await world.once(config);
  await told(world, 'dismiss', 'in/a');
  expect(await told(world, 'why', 'in/a')).toContain('has been dismissed');
  expect(await told(world, 'retry', '--rule', 'rule0')).toMatch(/^1 file left/);
  await world.settled(config);
  expect(world.runs()).toEqual(['a']);
  await told(world, 'retry', 'in/a', '--force');
  await world.once(config);
  expect([world.runs(), (await toldAsJson(world, 'failed')).length]).toEqual([['a', 'a'], 1]);
});

test.for([
  ['in place', {}],
  ['set aside', SET_ASIDE],
])('dismissing a failure %s lets the files behind it go on', async ([, settings], { world }) => {
  world.write('in/1', 'bad');
  world.write('in/2', 'good');
  const agent = await world.agent(
    world.config({ run: fussy(world), order: { by: 'name' }, ...ONE_ATTEMPT, ...settings }, { scanEvery: '1h' }),
  );
  await agent.prints('rule.blocked');
  await told(world, 'dismiss', 'in/1');
  await agent.prints('job.succeeded');
  expect(world.runs()).toEqual(['1', '2']);
});

test('a dismissed failure keeps another rule from deleting the file', async ({ world }) => {
  const config = world.config([
    { run: fussy(world), ...ONE_ATTEMPT },
    { run: ['true'], onSuccess: 'delete' },
  ]);
  world.write('in/a', 'bad');
  await world.once(config);
  await told(world, 'dismiss', 'in/a');
  await world.spawn(['touch', 'in/a']).done;
  await world.settled(config);
  expect(world.list('in')).toEqual(['a']);
});

test.for([
  ['a file', {}],
  ['a file in its turn', { order: { by: 'name' } }],
  ['an update', { run: undefined, update: 'fussy' }],
])(
  'cancel stops the command of %s, spares it further attempts, and lets retry run it',
  async ([, settings], { world }) => {
    const rule = {
      run: fussy(world),
      ...settings,
      ...(settings.update && { update: [...fussy(world)].with(2, `${fussy(world)[2]}; cat`) }),
    };
    world.write('in/a', 'hang');
    const agent = await world.agent(world.config(rule));
    const pid = await hungPid(world);
    expect(await told(world, 'cancel', 'in/a')).toContain('has been stopped');
    expect([isAlive(pid), agent.isRunning]).toEqual([false, true]);
    expect(await toldAsJson(world, 'failed')).toMatchObject([
      { error: expect.stringMatching(`^cancelled by \\S+ on ${hostname()}`) },
    ]);
    expect(agent.stderr).not.toContain('job.retrying');
    mend(world);
    await told(world, 'retry', 'in/a');
    await agent.prints('job.succeeded');
    expect(world.runs()).toEqual(['a', 'a']);
  },
);

test("cancel stops a batch rule's run", async ({ world }) => {
  world.write('in/a', '');
  await world.agent(
    world.config({ batch: { quietFor: '20ms' }, run: ['sh', '-c', `echo $$ > ${world.top}/hung; exec sleep 600`] }),
  );
  const pid = await hungPid(world);
  await told(world, 'cancel', 'in');
  expect(isAlive(pid)).toBe(false);
  await until('the run has failed', async () => (await told(world, 'failed')).includes('cancelled by'));
});

test('cancel of a waiting file leaves the running one alone, and holds through a crash', async ({ world }) => {
  world.write('in/a', 'hang');
  const config = world.config({ run: fussy(world), concurrency: 1 });
  const agent = await world.agent(config);
  const pid = await hungPid(world);
  world.deliver('in/b', 'good');
  await until('b waits', async () => (await told(world, 'why', 'in/b')).includes('queued'));
  expect(await told(world, 'cancel', 'in/b')).toContain('will not run');
  expect(isAlive(pid)).toBe(true);
  await agent.kill();
  mend(world);
  expect((await world.once(config)).stdout).toMatch(/^1 done, 1 failed/);
  expect(world.runs()).toEqual(['a', 'a']);
  expect(await world.cli(['cancel', 'in/a'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('no job is running'),
  });
});

test('a cancellation outlasts a chmod, but neither a new delivery nor a retry', async ({ world }) => {
  const config = world.config({ run: fussy(world) });
  const names = ['changed', 'chmod', 'retried'];
  await world.settled(config);
  await told(world, 'rule', 'pause', 'rule0');
  for (const name of names) world.deliver(`in/${name}`, 'first');
  await world.once(config);
  await Promise.all(names.map((name) => told(world, 'cancel', `in/${name}`)));
  expect(await told(world, 'why', 'in/chmod')).toContain('has been cancelled');
  world.deliver('in/changed', 'second');
  fs.chmodSync(world.path('in/chmod'), 0o600);
  expect(await told(world, 'retry', 'in/retried')).toBe('1 cancellation withdrawn\n');
  await told(world, 'rule', 'resume', 'rule0');
  await world.once(config);
  expect([world.runs().sort(), await world.sql('table pathlock.cancellations')]).toEqual([['changed', 'retried'], []]);
});

test('cancel fails a file that has changed under its hung command', async ({ world }) => {
  world.write('in/a', 'hang');
  await world.agent(world.config({ run: fussy(world) }));
  await hungPid(world);
  fs.appendFileSync(world.path('in/a'), 'ing');
  await until(
    'the change is on record',
    async () => (await world.sql(`select from pathlock.history where seen like '%:7:%'`)).length,
  );
  expect(await told(world, 'cancel', 'in/a')).toContain('counts as failed');
  expect(world.runs()).toEqual(['a']);
});

test('cancel spares a rule that only waits for the hung one', async ({ world }) => {
  world.write('in/a', 'hang');
  await world.agent(world.config([{ run: fussy(world) }, { run: ['true'], ready: { stableFor: '1h' } }]));
  await until('the job shows', async () => (await toldAsJson(world, 'status')).jobs.length > 0);
  expect(await told(world, 'cancel', 'in/a')).toMatch(/^rule rule0: the job has been stopped[^\n]*\n$/);
  expect(await world.sql('table pathlock.cancellations')).toEqual([]);
});

test('a mistyped path is an error, and a retry that has to wait says so', async ({ world }) => {
  world.write('in/a', 'bad');
  await world.once(world.config({ run: fussy(world), ...ONE_ATTEMPT, ...SET_ASIDE }));
  for (const verb of ['retry', 'dismiss']) expect((await world.cli([verb, 'in/typo'])).status, verb).toBe(66);
  await told(world, 'rule', 'pause', 'rule0');
  for (const time of ['first', 'second'])
    expect(await told(world, 'retry', 'in/a'), time).toMatch(/^1 job queued again\n.*is paused/);
});
