import { expect } from 'vitest';
import { test } from '../support/world.js';

const check = (world, text, env) => world.cli(['config', 'check', world.write('../fleet.yaml', text)], { env });
const RULE = '{ name: a, watch: share, run: ["true"] }';

test('variables work in paths, and never in arguments', async ({ world }) => {
  world.write('in/sub/a', '');
  const run = `[sh, -c, 'echo "$@" > runs', sh, '\${NAS}', '{parent}']`;
  const config = world.write(
    '../fleet.yaml',
    `rules: [{ name: a, watch: '\${NAS}/\${SUB:-in}', ready: { stableFor: 20ms }, run: ${run} }]`,
  );
  await world.once(config, { env: { NAS: world.root } });
  expect(world.runs()).toEqual([`\${NAS} ${world.root}/in/sub`]);
});

test.for([
  ['rules: [{ name: a, watch: "${NAS}/in", run: ["true"] }]', 'rules[0].watch: the variable NAS is not set'],
  ['rules: [{ name: a, watch: "${EMPTY}/in", run: ["true"] }]', 'the variable EMPTY is not set'],
  [`timezone: Berlin\nrules: [${RULE}]`, 'is not a time zone'],
  ['rulesFrom: missing.d/*.yaml', 'rulesFrom: there is no'],
  ['rules: [{ name: a, watch: share/in, mergeInto: share/ALL.CSV }]', 'format: csv keeps one header'],
  ['rules: [{ name: a, watch: share, unit: folder, update: [cat] }]', 'a folder goes only with run'],
  ['rules: [{ name: a, watch: share, run: ["true"], order: { by: name, per: "{date}" } }]', 'order.per'],
  [
    `rules: [${RULE}, { name: b, renamedFrom: a, watch: share, run: ["true"] }]`,
    'only one rule can have the history of a',
  ],
  [
    `rules: [${RULE}, { name: b, watch: share, unit: folder, run: ["true"], onSuccess: delete }]`,
    'rule a takes single files',
  ],
  [`defaults: { timout: 1m }\nrules: [${RULE}]`, 'timeout'],
])('%s is refused', async ([text, cause], { world }) => {
  expect(await check(world, text, { EMPTY: '' })).toMatchObject({ status: 78, stderr: expect.stringContaining(cause) });
});

test('rules come from files in each usual shape, and a mistake names its file and line', async ({ world }) => {
  const rule = (name) => `{ name: ${name}, watch: ../share, run: ["true"] }`;
  world.write('../rules.d/1.yaml', `\ufeff${rule('a')}\r\n`);
  world.write('../rules.d/2.yaml', `- ${rule('b')}\n- ${rule('c')}\n`);
  world.write('../rules.d/3.yaml', `rules:\n  - ${rule('d')}\n`);
  world.write('../rules.d/4.yaml', '# nothing yet\n');
  expect((await check(world, 'rulesFrom: rules.d/*.yaml')).stdout.match(/\w(?=: run on)/g)).toEqual([
    'a',
    'b',
    'c',
    'd',
  ]);
  world.write('../rules.d/4.yaml', 'name: e\nwatch: ../share\nrun: ["true"]\ntimout: 1m\n');
  expect((await check(world, 'rulesFrom: rules.d/*.yaml')).stderr).toMatch(/4\.yaml:4.*timeout/);
});

test('a rule takes from the defaults only what it does not say itself', async ({ world }) => {
  for (const file of ['a/1', 'b/1']) world.write(file, '');
  const run = world.recorder('$X$Y');
  const rules = [
    { watch: 'a', run },
    { watch: 'b', run, env: { Y: 'own' }, onSuccess: 'keep' },
  ];
  await world.settled(world.config(rules, { defaults: { env: { X: 'x', Y: 'y' }, onSuccess: 'delete' } }));
  expect([world.runs().sort(), world.list('a'), world.list('b')]).toEqual([['xown', 'xy'], [], ['1']]);
});

test('renamedFrom keeps the history, through a rollback too', async ({ world }) => {
  const rule = { mergeInto: 'ledger', onSuccess: 'keep' };
  const names = [{ name: 'old' }, { name: 'new', renamedFrom: 'old' }, { name: 'old' }, { name: 'new' }];
  for (const [index, name] of names.entries()) {
    world.write(`in/${index}`, `${index}\n`);
    await world.settled(world.config({ ...rule, ...name }));
  }
  expect(world.lines('ledger')).toEqual(['0', '1', '2', '3']);
});

test('a file that waits for an absent rule shows in the log, status and why, until renamedFrom is added', async ({
  world,
}) => {
  const rule = { mergeInto: 'ledger', onSuccess: 'delete' };
  const gone = await world.agent(world.config({ ...rule, name: 'old' }, {}, 'host-a.yaml'));
  await gone.kill();
  await world.sql(`update pathlock.agents set seen_at = now() - interval '5 min'`);
  world.write('in/a', 'a\n');
  const agent = await world.agent(world.config({ ...rule, name: 'new' }, {}, 'host-b.yaml'));
  await agent.prints('add renamedFrom');
  expect((await world.cli(['status'])).stdout).toContain('rule new keeps finished files in place for rule old');
  expect((await world.cli(['why', 'in/a'])).stdout).toContain('it stays until rule old has had it');

  await agent.kill();
  await world.settled(world.config({ ...rule, name: 'new', renamedFrom: 'old' }, {}, 'host-b.yaml'));
  await world.settled(world.config({ ...rule, name: 'old' }, {}, 'host-b.yaml'));
  expect([world.list('in'), world.read('ledger')]).toEqual([[], 'a\n']);
});
