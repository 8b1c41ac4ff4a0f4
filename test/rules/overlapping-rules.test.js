import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const LEDGER = { name: 'ledger', mergeInto: 'ledger', onSuccess: 'keep' };
const ONE_TRY = { retry: { attempts: 1 } };

test('rules on one file take turns, and it leaves only when all have had it', async ({ world }) => {
  const exclusive = (name) => world.recorder(`${name} $(cat $1)`, 'mkdir "$1.part" && sleep 0.05 && rmdir "$1.part"');
  const config = world.config([
    { run: exclusive('deleter'), onSuccess: 'delete', ...ONE_TRY },
    { run: exclusive('archiver'), onSuccess: { moveTo: 'done' }, ...ONE_TRY },
    { run: exclusive('latecomer'), ready: { stableFor: '600ms' }, ...ONE_TRY },
  ]);
  for (const name of 'abc') world.write(`in/${name}`, name);
  await Promise.all([world.settled(config), world.settled(config)]);
  expect(world.runs().sort()).toEqual(
    ['archiver', 'deleter', 'latecomer'].flatMap((rule) => [...'abc'].map((name) => `${rule} ${name}`)),
  );
  expect([world.list('in'), world.list('done')]).toEqual([[], [...'abc']]);
});

test('retrying one rule does not repeat what another had done with the file', async ({ world }) => {
  const config = world.config([LEDGER, { run: ['test', '-e', 'mended'], onFailure: { moveTo: 'failed' }, ...ONE_TRY }]);
  world.write('in/f', 'once\n');
  expect([(await world.once(config)).status, world.list('in')]).toEqual([1, []]);
  world.write('../mended', '');
  await world.cli(['retry', 'failed/f']);
  expect([(await world.once(config)).stdout, world.read('ledger'), world.list('in')]).toEqual([
    expect.stringMatching(/^1 done/),
    'once\n',
    ['f'],
  ]);
});

test("W13: one rule's archive is no new delivery to another, unless that one watches it alone", async ({ world }) => {
  const config = world.config([
    LEDGER,
    { run: ['true'], onSuccess: { moveTo: 'in/done' } },
    { watch: 'in/done', run: world.recorder() },
  ]);
  world.write('in/f', 'once\n');
  await world.settled(config);
  expect([world.read('ledger'), world.runs()]).toEqual(['once\n', ['f once']]);
});

test('a file waits for the rule of an agent that has just stopped, but not for one that is retired', async ({
  world,
}) => {
  const [theirs, ours] = [
    world.config(LEDGER, {}, 'theirs.yaml'),
    world.config({ run: ['true'], onSuccess: 'delete' }),
  ];
  await world.settled(theirs);
  world.write('in/a', 'a\n');
  await world.settled(ours);
  await world.settled(theirs);
  world.write('in/b', 'b\n');
  await world.settled(ours);
  expect([world.read('ledger'), world.list('in')]).toEqual(['a\n', ['b']]);
  await world.settled(world.config({ name: 'other', watch: 'elsewhere', run: ['true'] }, {}, 'theirs.yaml'));
  await world.settled(ours);
  expect(world.list('in')).toEqual([]);
});

test('during a rollout, a host with the narrower rule leaves the new files to the others', async ({ world }) => {
  const rule = { ...LEDGER, onSuccess: 'delete', concurrency: 1 };
  await world.agent(world.config({ ...rule, include: '*.csv' }, {}, 'old.yaml'));
  await world.agent(world.config({ ...rule, include: '*.{csv,xml}' }, {}, 'new.yaml'));
  for (const index of range(8)) world.deliver(`in/${index}.xml`, `${index}\n`);
  await until('all are merged', () => world.lines('ledger').length === 8);
  expect(world.lines('ledger').sort()).toEqual(range(8).map(String));
});
