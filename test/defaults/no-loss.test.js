import fs from 'node:fs';
import { expect } from 'vitest';
import { test, until } from '../support/world.js';

test.for([
  ['deleted', 'delete'],
  ['archived', { moveTo: 'done' }],
])('what is written to a file that has been %s is merged once, across a restart', async ([, onSuccess], { world }) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess });
  const upload = fs.openSync(world.write('in/f', 'early\n'), 'a');
  world.defer(() => fs.closeSync(upload));
  await world.settled(config);
  expect([world.read('ledger'), world.list('in')]).toEqual(['early\n', []]);
  fs.writeSync(upload, 'late\n');
  await world.agent(config);
  await until('the rest is merged', () => world.read('ledger').includes('late'));
  expect(world.read('ledger')).toBe('early\nlate\n');
});

test('a merge glues no records, and puts no BOM in mid-file', async ({ world }) => {
  world.write('ledger', 'one');
  world.write('in/f', '\uFEFFtwo');
  await world.settled(world.config({ mergeInto: 'ledger', onSuccess: 'delete' }));
  expect(world.read('ledger')).toBe('one\ntwo\n');
});

test('an arrival that is not text is refused, and stays', async ({ world }) => {
  world.write('in/f', Buffer.from([1, 0, 0, 255]));
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete', retry: { attempts: 1 } });
  const { stdout, stderr } = await world.once(config);
  expect(stdout + stderr).toContain('format: bytes');
  expect(world.list('in')).toEqual(['f']);
});

test('two sources with one output keep both results', async ({ world }) => {
  for (const ending of ['png', 'jpg']) world.write(`in/scan.${ending}`, ending);
  await world.settled(world.config({ run: ['cat', '{path}'], output: 'out/{stem}.txt', onSuccess: 'delete' }));
  const results = world.list('out').map((name) => world.read(`out/${name}`));
  expect(results.sort()).toEqual(['jpg', 'png']);
});

test('write publishes what a command prints only if it exits 0', async ({ world }) => {
  world.write('f', 'old');
  const write = (script) => world.cli(['write', 'f', '--', 'sh', '-c', script]);
  expect((await write('printf half; exit 3')).status).not.toBe(0);
  expect(world.read('f')).toBe('old');
  expect([(await write('printf new')).status, world.read('f')]).toEqual([0, 'new']);
});

test('--initial applies to an empty file', async ({ world }) => {
  world.write('f', '');
  await world.cli(['update', '--initial', 'seed', 'f', '--', 'tr', 'a-z', 'A-Z']);
  expect(world.read('f')).toBe('SEED');
});

test('updateJson keeps the text that it did not change', async ({ world }) => {
  const text = (count) => `{ "9": 1.50,  "1": 18446744073709551615, "count": ${count} }\n`;
  world.write('f', text(1));
  const share = await world.open();
  await share.updateJson('f', (document) => ({ ...document, count: 2 }));
  expect(world.read('f')).toBe(text(2));
});

test.for([
  ['returns a length', (list) => list.push(2)],
  ['returns nothing', (list) => void list.push(2)],
])('updateJson rejects a change in place that %s', async ([, change], { world }) => {
  world.write('f', '[1]');
  const share = await world.open();
  await expect(share.updateJson('f', change)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  expect(world.read('f')).toBe('[1]');
});
