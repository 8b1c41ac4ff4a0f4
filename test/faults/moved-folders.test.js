import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { keyOf } from '../../dist/share/key.js';
import { test, until } from '../support/world.js';

const COPY = { run: ['cat', '{path}'], output: 'out/{name}', onSuccess: 'delete' };
const MERGE = { mergeInto: 'out/f', onSuccess: 'delete' };
/** The rename that publishes an output, or commits an append. */
const AT_PUBLISH = { call: 'rename', path: '/out/f$|committed$' };

const once = (world, config, ...faults) => world.start(['agent', '--config', config, '--once'], { faults });
const rename = (world, from, to) => fs.renameSync(world.path(from), world.path(to));
const contents = (world) =>
  Object.fromEntries(
    world.list().flatMap((name) => (fs.statSync(world.path(name)).isFile() ? [[name, world.read(name)]] : [])),
  );

describe.for([
  ['an output', COPY],
  ['a merge', MERGE],
])('%s happens once when its folder is rotated', ([, rule]) => {
  test.for([
    ['while the agent is about to rename', 'stop', 'batch/f'],
    ['after a crash just before the rename', 'kill', 'out/f'],
    ['after a crash just past the rename', 'killAfter', 'batch/f'],
  ])('%s', async ([, then, expected], { world }) => {
    const config = world.config(rule);
    world.write('in/f', 'order\n');
    const agent = once(world, config, { ...AT_PUBLISH, then });
    await (then === 'stop' ? agent.stopped() : agent.exited);
    rename(world, 'out', 'batch');
    world.mkdir('out');
    await agent.kill('SIGCONT');
    await world.settled(config);
    expect(Object.entries(contents(world)).filter(([, text]) => text !== '')).toEqual([[expected, 'order\n']]);
  });
});

describe('when a crash is followed by the loss of its evidence', () => {
  async function crashAndWipe(world, rule) {
    const config = world.config(rule);
    world.write('in/f', 'order\n');
    await once(world, config, { ...AT_PUBLISH, then: 'kill' }).exited;
    fs.rmSync(world.path('out/.pathlock-stage'), { recursive: true });
    await world.cli(['append', 'out/f'], { input: 'other\n' });
    return config;
  }

  test('an output is made again', async ({ world }) => {
    await world.settled(await crashAndWipe(world, COPY));
    expect(contents(world)).toEqual({ 'out/f': 'order\n' });
  });

  test('a merge keeps its input and says so, until it is retried', async ({ world }) => {
    const config = await crashAndWipe(world, MERGE);
    expect((await world.once(config)).stderr).toContain('cannot tell whether it was merged');
    expect(contents(world)).toEqual({ 'in/f': 'order\n', 'out/f': 'other\n' });
    await world.cli(['retry', 'in/f']);
    await world.settled(config);
    expect(contents(world)).toEqual({ 'out/f': 'other\norder\n' });
  });
});

test('a merge that landed before a crash is not repeated after others have written', async ({ world }) => {
  const config = world.config(MERGE);
  world.write('in/f', 'order\n');
  await once(world, config, { ...AT_PUBLISH, then: 'killAfter' }).exited;
  await world.cli(['append', 'out/f'], { input: 'other\n' });
  await world.settled(config);
  expect(contents(world)).toEqual({ 'out/f': 'order\nother\n' });
});

test.for(['stopAfter', 'killAfter'])(
  'a file that is on its way to the archive when its folder is renamed gets there (%s)',
  async (then, { world }) => {
    const config = world.config({ mergeInto: 'ledger', onSuccess: { moveTo: 'done' } });
    world.write('in/a/f', 'order\n');
    const agent = once(world, config, { call: 'rename', path: 'taken/file$', then });
    await (then === 'stopAfter' ? agent.stopped() : agent.exited);
    rename(world, 'in/a', 'in/b');
    await agent.kill('SIGCONT');
    await world.settled(config);
    expect(contents(world)).toEqual({ 'done/a/f': 'order\n', ledger: 'order\n' });
  },
);

test('a detached file is archived even if its rule no longer takes it', async ({ world }) => {
  const rule = { run: ['true'], onSuccess: { moveTo: 'done' } };
  world.write('in/f', 'order');
  await once(world, world.config(rule), { call: 'rename', path: 'taken/file$', then: 'killAfter' }).exited;
  await world.sql('delete from pathlock.agents');
  await world.settled(world.config({ ...rule, include: ['*.xml'] }));
  expect(contents(world)).toEqual({ 'done/f': 'order' });
});

test("a displaced writer whose folder was renamed cannot replace its successor's version there", async ({ world }) => {
  world.write('a/f', 'first\n');
  const late = world.start(['update', 'a/f', '--', 'sed', '$a late'], {
    input: '',
    faults: [{ call: 'rename', then: 'stop' }],
  });
  await late.stopped();
  rename(world, 'a', 'b');
  await world.cli(['append', 'b/f'], { input: 'second\n' });
  expect(await late.kill('SIGCONT'), 'the exit of the displaced writer').toBe(66);
  expect(world.lines('b/f'), 'the file').toEqual(['first', 'second']);
});

test.for([
  ['under its own name, if the history has that', true, 'order.csv.recovered~'],
  ['under its key otherwise', false, /^[0-9a-f]{16}\.recovered~$/],
])(
  'a detached file that no intent names is put back %s, and not handled again',
  async ([, isInHistory, name], { world }) => {
    const config = world.config({ run: ['true'], onSuccess: 'delete' }, { scanEvery: '100ms' });
    const holder = `in/b/.pathlock-stage/${keyOf(world.shareId, 'in/a/order.csv')}.0123.taken`;
    world.write(`${holder}/file`, 'only copy');
    fs.utimesSync(world.path(holder), 5, 5);
    if (isInHistory) await world.sql(`insert into pathlock.departures values (1, 'in/a/order.csv', 'done', 'host')`);
    await (await world.agent(config)).prints('put back a file');
    await until(
      'the staging folder has gone',
      () => world.list('in/b').length === 1 && world.list('in/b')[0][0] !== '(',
    );
    await world.settled(config);
    const [restored] = world.list('in/b');
    expect(restored).toMatch(name);
    expect(world.read(`in/b/${restored}`)).toBe('only copy');
  },
);
