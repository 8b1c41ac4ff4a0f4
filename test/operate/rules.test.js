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
  expect(await world.cli(['rule', 'forget', 'rule0', '--force'])).toMatchObject(refusal(1, `(pid ${agent.pid})`));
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
  await told(world, 'rule', 'forget', 'old');
  await agent.prints('file.deleted');
});

test('a late write comes back even though its rule has been forgotten', async ({ world }) => {
  world.write('in/a', 'first\n');
  const upload = world.spawn(['sh', '-c', 'exec 3>>in/a; echo open; read go; echo late >&3']);
  await upload.prints('open');
  await world.settled(world.config({ name: 'old', run: ['true'], onSuccess: 'delete' }));
  await told(world, 'rule', 'forget', 'old');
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
