import fs from 'node:fs';
import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const COPY = { run: ['cat', '{path}'], output: 'out/{stem}.txt', retry: { attempts: 1 } };

const outputsOf = (world) =>
  Object.fromEntries(
    world
      .list('out')
      .filter((name) => !name.startsWith('.'))
      .map((name) => [name, world.read(`out/${name}`)]),
  );

/** Delivers files one after another, each once the one before is finished. */
async function deliverInTurn(world, rule, deliveries) {
  const config = world.config({ ...COPY, ...rule });
  for (const [name, content] of deliveries) {
    world.deliver(`in/${name}`, content);
    await world.once(config);
  }
}

test('many sources with one output, on two agents at once, keep every result', async ({ world }) => {
  await world.agents(2, world.config({ ...COPY, onSuccess: 'delete' }));
  for (const index of range(8)) world.deliver(`in/scan.v${index}`, String(index));
  await until('all are done', () => world.list('in').length === 0);
  expect(Object.values(outputsOf(world)).sort()).toEqual(range(8).map(String));
});

test('each of two kept sources replaces only its own output', async ({ world }) => {
  await deliverInTurn(world, {}, [
    ['logo.png', 'png 1'],
    ['logo.gif', 'gif 1'],
    ['logo.gif', 'gif 2'],
    ['logo.png', 'png 2'],
  ]);
  expect(outputsOf(world)).toEqual({ 'logo.txt': 'png 2', 'logo.1.txt': 'gif 2' });
});

test.for([
  ['a deleted source stays', { onSuccess: 'delete' }, { 'f.txt': 'first', 'f.1.txt': 'second' }],
  ['an archived source is replaced', { onSuccess: { moveTo: 'done' } }, { 'f.txt': 'second' }],
  ['a deleted source goes with ifExists: replace', { onSuccess: 'delete', ifExists: 'replace' }, { 'f.txt': 'second' }],
  ['a kept source stays with ifExists: keepBoth', { ifExists: 'keepBoth' }, { 'f.txt': 'first', 'f.1.txt': 'second' }],
])('the output of %s', async ([, rule, outputs], { world }) => {
  await deliverInTurn(world, rule, [
    ['f', 'first'],
    ['f', 'second'],
  ]);
  expect(outputsOf(world)).toEqual(outputs);
});

test('the output of a source that has been deleted from its archive stays', async ({ world }) => {
  const rule = { onSuccess: { moveTo: 'done' } };
  await deliverInTurn(world, rule, [['f', 'first']]);
  fs.rmSync(world.path('done/f'));
  await deliverInTurn(world, rule, [['f', 'second']]);
  expect(outputsOf(world)).toEqual({ 'f.txt': 'first', 'f.1.txt': 'second' });
});

test('a file that no rule made is not replaced', async ({ world }) => {
  world.write('out/f.txt', 'by hand');
  await deliverInTurn(world, {}, [['f', 'made']]);
  expect(outputsOf(world)).toEqual({ 'f.txt': 'by hand', 'f.1.txt': 'made' });
});

test('ifExists: fail keeps the output and the source', async ({ world }) => {
  world.write('out/f.txt', 'by hand');
  await deliverInTurn(world, { ifExists: 'fail', onSuccess: 'delete' }, [['f', 'made']]);
  expect(outputsOf(world)).toEqual({ 'f.txt': 'by hand' });
  expect((await world.cli(['why', 'in/f'])).stdout).toContain('exists already');
});
