import fs from 'node:fs';
import { expect } from 'vitest';
import { fussy, ONE_ATTEMPT, told, toldAsJson } from '../support/operator.js';
import { test, until } from '../support/world.js';

const refusal = (status, text) => ({ status, stderr: expect.stringContaining(text) });

test.for([
  ['files', {}, ['a', 'b']],
  ['ordered files', { order: { by: 'name' } }, ['a', 'b']],
  ['a batch', { batch: { quietFor: '20ms' }, run: ['sh', '-c', 'echo batch >> runs'] }, ['batch']],
])('a paused rule starts no job for %s on any host until it is resumed', async ([, settings, expected], { world }) => {
  const config = world.config({ run: fussy(world), ...settings });
  const agents = await world.agents(2, config);
  // As pause does, but with no time for the agents to hear of it before the files come.
  await world.sql('update pathlock.rules set paused_at = now()');
  for (const name of 'ab') world.deliver(`in/${name}`, name);
  for (const agent of agents) await agent.prints('rule.paused');
  expect((await world.once(config)).stdout).toMatch(/^0 done, 0 failed, \d left for later/);
  expect(await told(world, 'why', 'in/a')).toContain('(the rule is paused)');
  expect(await told(world, 'status')).toContain('rule0 (paused)');
  expect(world.runs()).toEqual([]);
  await told(world, 'rule', 'resume', 'rule0');
  await until('they have run', () => world.runs().length >= expected.length);
  expect(world.runs().sort()).toEqual(expected);
});

test('a running job finishes under a pause, and another rule does not take a waiting file away', async ({ world }) => {
  const gate = world.gate();
  world.write('in/a', '');
  const agent = await world.agent(
    world.config([{ run: world.recorder('$(basename "$1")', gate.wait) }, { run: ['true'], onSuccess: 'delete' }]),
  );
  await gate.reached();
  await told(world, 'rule', 'pause', 'rule0');
  world.deliver('in/b', '');
  gate.open();
  await agent.prints(/job.succeeded.*rule1.*in\/b/);
  await agent.prints(/file.deleted.*in\/a/);
  await until('only b is left', () => world.list('in').join() === 'b');
  expect(world.runs()).toEqual(['a']);
});

test('forget refuses a rule that runs or has work, and then drops its history and no file', async ({ world }) => {
  const config = world.config([
    { run: fussy(world), ...ONE_ATTEMPT },
    { watch: 'other', run: fussy(world) },
  ]);
  for (const [file, content] of [
    ['in/good', ''],
    ['in/bad', 'bad'],
    ['other/third', ''],
  ])
    world.write(file, content);
  const agent = await world.agent(config);
  await until('all have run', () => world.runs().length === 3);
  expect(await world.cli(['rule', 'forget', 'rule0', '--force'])).toMatchObject(refusal(64, `(pid ${agent.pid})`));
  await agent.kill('SIGTERM');
  expect(await world.cli(['rule', 'forget', 'rule0'])).toMatchObject(refusal(1, '1 failure'));
  await told(world, 'rule', 'forget', 'rule0', '--force');
  expect((await toldAsJson(world, 'status', '--all')).rules.map(({ name }) => name)).toEqual(['rule1']);
  await world.once(config);
  expect(world.runs().slice(3).sort()).toEqual(['bad', 'good']);
});

test('forgetting a rule ends the wait of the files that were kept for it', async ({ world }) => {
  await (await world.agent(world.config({ name: 'old', run: ['true'] }, {}, 'old.yaml'))).kill('SIGTERM');
  world.write('in/a', '');
  const agent = await world.agent(world.config({ name: 'new', run: ['true'], onSuccess: 'delete' }));
  await agent.prints('which no agent runs now');
  await told(world, 'rule', 'forget', 'old', '--force');
  await agent.prints('file.deleted');
});

test('a late write comes back even though its rule has been forgotten', async ({ world }) => {
  world.write('in/a', 'first\n');
  const upload = world.spawn(['sh', '-c', 'exec 3>>in/a; echo open; read go; echo late >&3']);
  await upload.prints('open');
  await world.settled(world.config({ name: 'old', run: ['true'], onSuccess: 'delete' }));
  await told(world, 'rule', 'forget', 'old', '--force');
  upload.process.stdin.end('\n');
  await upload.done;
  await world.settled(world.config({ name: 'new', watch: 'other', run: ['true'] }));
  expect(world.read('in/a')).toBe('first\nlate\n');
});

test('an agent that was silent while its rule was forgotten registers it afresh', async ({ world }) => {
  const agent = await world.agent(world.config({ run: ['true'] }));
  agent.process.kill('SIGSTOP');
  await agent.stopped();
  await world.sql(`update pathlock.agents set seen_at = now() - interval '1 min'`);
  expect(await world.cli(['rule', 'forget', 'rule0'])).toMatchObject(refusal(1, 'which is silent'));
  await told(world, 'rule', 'forget', 'rule0', '--force');
  agent.process.kill('SIGCONT');
  await until('it is back', async () => (await toldAsJson(world, 'status')).rules[0]?.agents === 1);
});

test('an unknown name is an error with a suggestion', async ({ world }) => {
  await world.settled(world.config({ name: 'orders', run: ['true'] }));
  await (await world.queue('thumbnails')).push('a');
  const ofRules = [
    'failed --rule',
    'dismiss --rule',
    'retry --rule',
    'cancel in/a --rule',
    'rule pause',
    'rule resume',
    'rule forget',
  ];
  for (const command of ofRules)
    expect(await world.cli([...command.split(' '), 'Order']), command).toMatchObject(
      refusal(64, 'Did you mean orders?'),
    );
  for (const command of ['queue list', 'queue purge', 'retry --queue'])
    expect(await world.cli([...command.split(' '), 'thumbnail']), command).toMatchObject(
      refusal(64, 'Did you mean thumbnails?'),
    );
});

test('a name stands for its own rule only, and not for one that starts with it', async ({ world }) => {
  await world.settled(world.config(['ledger-eu', 'ledger'].map((name) => ({ name, run: ['true'] }))));
  await told(world, 'rule', 'pause', 'ledger');
  expect((await toldAsJson(world, 'status')).rules.map(({ name, pausedMs }) => [name, pausedMs !== null])).toEqual([
    ['ledger', true],
    ['ledger-eu', false],
  ]);
  expect(await world.cli(['rule', 'forget', 'eu', '--force'])).toMatchObject(refusal(64, 'no agent has run'));
});

test('forget takes a rule that has left its config, and neither one of single passes nor an earlier name', async ({
  world,
}) => {
  await world.settled(world.config(['alpha', 'dropped'].map((name) => ({ name, run: ['true'] }))));
  await world.settled(world.config({ name: 'beta', renamedFrom: 'alpha', run: ['true'] }));
  expect(await world.cli(['rule', 'forget', 'alpha', '--force'])).toMatchObject(
    refusal(64, 'an earlier name of rule beta'),
  );
  expect(await world.cli(['rule', 'forget', 'beta'])).toMatchObject(refusal(1, 'still in its config'));
  expect(await told(world, 'rule', 'forget', 'dropped')).toContain('is forgotten');
});

test('a rule whose agent is waiting for its share cannot be forgotten', async ({ world }) => {
  const config = world.config({ run: ['true'] });
  await (await world.agent(config)).kill('SIGTERM');
  fs.renameSync(world.path('.pathlock'), world.path('.away'));
  world.start(['agent', '--config', config]);
  const { warnings } = await until('it waits', async () => {
    const status = await toldAsJson(world, 'status');
    return status.shares.length > 0 && status;
  });
  expect(warnings).toEqual([expect.stringContaining('is down')]);
  expect(await world.cli(['rule', 'forget', 'rule0', '--force'])).toMatchObject(refusal(64, 'is in the config'));
});

test('a renamedFrom that comes late takes over the failures, their block and the pause', async ({ world }) => {
  const rule = { run: fussy(world), order: { by: 'name' }, ...ONE_ATTEMPT, onFailure: { moveTo: 'failed' } };
  world.write('in/1', 'bad');
  await world.once(world.config({ ...rule, name: 'feed' }));
  await told(world, 'rule', 'pause', 'feed');
  await world.once(world.config({ ...rule, name: 'feed2' }));
  world.write('in/2', 'good');
  const config = world.config({ ...rule, name: 'feed2', renamedFrom: 'feed' });
  await world.once(config);
  expect(await told(world, 'status')).toMatch(/rule feed2 is blocked[^]*rule feed2 has 1 failure[^]*has been paused/);
  await told(world, 'dismiss', 'in/1');
  await told(world, 'rule', 'resume', 'feed2');
  await world.settled(config);
  expect([world.runs(), await told(world, 'status', '--check')]).toEqual([['1', '2'], 'ok\n']);
});

test('a job that was waiting for room on its agent does not start its command under a pause', async ({ world }) => {
  const gate = world.gate();
  world.write('other/busy', '');
  const rules = [{ run: fussy(world) }, { watch: 'other', run: ['sh', '-c', gate.wait] }];
  const agent = await world.agent(world.config(rules, { concurrency: 1 }));
  await gate.reached();
  world.deliver('in/a', '');
  await agent.prints(/job.started.*rule0/);
  await told(world, 'rule', 'pause', 'rule0');
  await agent.prints('rule.paused');
  gate.open();
  await agent.prints(/(job.cut_short|job.succeeded).*rule0/);
  expect(world.runs()).toEqual([]);
});
