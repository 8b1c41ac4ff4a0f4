import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { isRoot } from '../support/cluster.js';
import { test, until } from '../support/world.js';

/** Starts an upload that keeps its file open, and gives the function that writes more to it. */
function upload(world, relative, start) {
  const descriptor = fs.openSync(world.write(relative, start), 'a');
  world.defer(() => fs.closeSync(descriptor));
  return (more) => fs.writeSync(descriptor, more);
}

const retiredIn = (world, folder) =>
  fs.readdirSync(world.path(folder), { recursive: true }).filter((name) => name.includes('.pathlock-retired'));

test.for([
  ['deleted', 'delete'],
  ['archived', { moveTo: 'done' }],
])('what is written to a file that has been %s is merged once, across a restart', async ([, onSuccess], { world }) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess });
  const write = upload(world, 'in/f', 'early\n');
  await world.settled(config);
  expect(world.read('ledger')).toBe('early\n');
  expect(world.list('in')).toEqual([]);
  write('late\n');
  await world.settled(config);
  expect(world.read('ledger')).toBe('early\nlate\n');
  expect(world.list('in')).toEqual([]);
});

test('a running agent notices each late write to a file that a scanner created empty', async ({ world }) => {
  const agent = await world.agent(world.config({ run: world.recorder('[$(cat "$1")]'), onSuccess: 'delete' }));
  const write = upload(world, 'in/scan.pdf', '');
  const handled = (runs) => until(`run ${runs} is over`, () => world.runs()[runs - 1] && world.list('in').length === 0);
  await handled(1);
  write('page 1');
  await handled(2);
  write(', page 2');
  await handled(3);
  expect(world.runs()).toEqual(['[]', '[page 1]', '[page 1, page 2]']);
  await agent.prints('written to after it had been handled');
});

test('an update is made again from the whole file, each time that its writer goes on', async ({ world }) => {
  const config = world.config({ update: ['sed', 's/^/> /'] });
  const write = upload(world, 'in/f', 'one\n');
  await world.settled(config);
  for (const line of ['two\n', 'three\n']) {
    write(line);
    await world.settled(config);
  }
  expect(world.read('in/f')).toBe('> one\n> two\n> three\n');
  expect(world.list('in')).toEqual(['f']);
});

test('a late write does not replace a newer delivery of the same name', async ({ world }) => {
  const config = world.config({ update: ['tr', 'a-z', 'A-Z'] });
  const write = upload(world, 'in/f.txt', 'slow ');
  await world.settled(config);
  world.deliver('in/f.txt', 'newer');
  write('upload');
  await world.settled(config);
  expect(world.read('in/f.txt')).toBe('NEWER');
  expect(world.read('in/f.1.txt')).toBe('SLOW UPLOAD');
});

test('a file that failed while it was incomplete is handled once it is whole', async ({ world }) => {
  const config = world.config({
    run: ['grep', '-q', 'END', '{path}'],
    retry: { attempts: 1 },
    onSuccess: { moveTo: 'done' },
    onFailure: { moveTo: 'failed' },
  });
  const write = upload(world, 'in/f', 'BEGIN ');
  await world.once(config);
  expect(world.list('failed')).toEqual(['f', 'f.error']);
  write('END');
  await world.settled(config);
  expect(world.read('done/f')).toBe('BEGIN END');
  expect(world.list('failed')).toEqual([]);
});

test('a late write is found after its folder has been renamed', async ({ world }) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
  const write = upload(world, 'in/monday/f', 'early\n');
  await world.settled(config);
  fs.renameSync(world.path('in/monday'), world.path('in/tuesday'));
  write('late\n');
  await world.agent(config);
  await until('the rest is merged', () => world.read('ledger').includes('late'));
  expect(world.read('ledger')).toBe('early\nlate\n');
});

test('a late write goes through a chain of rules, and each merges it once', async ({ world }) => {
  const config = world.config([
    { mergeInto: 'first', onSuccess: { moveTo: 'next' } },
    { watch: 'next', mergeInto: 'second', onSuccess: 'delete' },
  ]);
  const write = upload(world, 'in/f', 'early\n');
  await world.settled(config);
  write('late\n');
  await world.settled(config);
  expect(world.read('first')).toBe('early\nlate\n');
  expect(world.read('second')).toBe('early\nlate\n');
});

test.for(['kill', 'killAfter'])(
  'a %s at the rename that retires a file loses no late write',
  async (then, { world }) => {
    const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
    const write = upload(world, 'in/f', 'early\n');
    expect((await world.once(config, { faults: [{ call: 'rename', path: 'pathlock-retired', then }] })).status).toBe(
      'SIGKILL',
    );
    write('late\n');
    await world.settled(config);
    expect(world.read('ledger')).toBe('early\nlate\n');
  },
);

test('a retired file goes once its time is up, and its folder with it', async ({ world }) => {
  const config = world.config({ run: ['true'], onSuccess: 'delete', ready: { stableFor: '20ms', lateWrites: '4s' } });
  await world.agent(config);
  world.write('in/f', 'x');
  await until('it is retired', () => retiredIn(world, 'in').length === 2);
  await until('nothing is left', () => fs.readdirSync(world.path('in')).length === 0);
  await until('it is forgotten', async () => (await world.sql('select from pathlock.retired_files')).length === 0);
});

test('a file that has long been quiet is not retired', async ({ world }) => {
  const config = world.config({
    run: ['true'],
    onSuccess: 'delete',
    ready: { stableFor: '300ms', lateWrites: '100ms' },
  });
  world.write('in/f', 'x');
  const { status, stderr } = await world.once(config, { faults: [{ path: 'pathlock-retired', then: 'kill' }] });
  expect(status, stderr).toBe(0);
  expect(world.list('in')).toEqual([]);
});

test('a late write goes through an update and then a merge, which takes each record once', async ({ world }) => {
  const config = world.config([
    { update: ['tr', 'a-z', 'A-Z'], onSuccess: { moveTo: 'next' } },
    { watch: 'next', mergeInto: 'ledger', onSuccess: 'delete' },
  ]);
  const write = upload(world, 'in/f', 'early\n');
  await world.settled(config);
  write('late\n');
  await world.settled(config);
  expect(world.lines('ledger')).toEqual(['EARLY', 'LATE']);

  world.write('in/f', 'early\n');
  await world.settled(config);
  expect(world.lines('ledger'), 'with another delivery').toEqual(['EARLY', 'LATE', 'EARLY']);
});

test.for([
  ['at its end', 'start', 0],
  ['in its middle', 'start', 300_000],
])(
  'a file that was given its full size first is handled again once it is filled %s',
  async ([, start, after], { world }) => {
    const config = world.config({ run: ['cat', '{path}'], output: 'out/{name}', onSuccess: { moveTo: 'done' } });
    const [hole, end] = [after > 0 ? 2 << 20 : 4, 'e'.repeat(after)];
    const descriptor = fs.openSync(world.write('in/f', start + '\0'.repeat(hole) + end), 'r+');
    world.defer(() => fs.closeSync(descriptor));
    await world.settled(config);
    fs.writeSync(descriptor, 'x'.repeat(hole), start.length);
    await world.settled(config);
    expect(world.read('out/f') === start + 'x'.repeat(hole) + end).toBe(true);
    expect(world.list('done')).toEqual(['f']);
  },
);

const MARKED = { mergeInto: 'ledger', ready: { stableFor: '20ms', marker: '{name}.ok' } };

test.for([
  ['archived', { moveTo: 'done' }, ['f', 'f.ok']],
  ['deleted', 'delete', []],
])(
  'a file whose marker came first, and that was %s, comes back with it each time',
  async ([, onSuccess, done], { world }) => {
    const config = world.config({ ...MARKED, onSuccess });
    world.mkdir('done');
    world.write('in/f.ok', '');
    const write = upload(world, 'in/f', 'early\n');
    await world.settled(config);
    for (const line of ['late\n', 'later\n']) {
      write(line);
      await world.settled(config);
    }
    expect(world.lines('ledger')).toEqual(['early', 'late', 'later']);
    expect(world.list('done')).toEqual(done);
  },
);

test('a file that its marker has proved complete is not retired', async ({ world }) => {
  const config = world.config({ ...MARKED, onSuccess: 'delete' });
  world.write('in/f', 'whole\n');
  await world.settled(config);
  world.write('in/f.ok', '');
  await world.settled(config);
  expect([world.read('ledger'), fs.readdirSync(world.path('in'))]).toEqual(['whole\n', []]);
});

test('an upload that has set an old mtime is watched all the same', async ({ world }) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
  const write = upload(world, 'in/f', 'early\n');
  fs.utimesSync(world.path('in/f'), 1, 1);
  await world.settled(config);
  write('late\n');
  await world.settled(config);
  expect(world.lines('ledger')).toEqual(['early', 'late']);
});

const PICKY = {
  run: ['grep', 'END', '{path}'],
  output: 'out/{name}',
  retry: { attempts: 1 },
  onSuccess: { moveTo: 'done' },
  onFailure: { moveTo: 'failed' },
};

test.for([
  ['stays among the failed', () => {}, 'failed/f'],
  ['is kept apart if it has been deleted there', (world) => fs.rmSync(world.path('failed/f')), 'in/f.recovered~'],
])('a failed upload that ends after a later one has succeeded %s', async ([, meanwhile, place], { world }) => {
  const config = world.config(PICKY);
  const write = upload(world, 'in/f', 'old ');
  await world.once(config);
  world.deliver('in/f', 'new END\n');
  await world.settled(config);
  meanwhile(world);
  write('END\n');
  await world.settled(config);
  expect(world.read('out/f')).toBe('new END\n');
  expect(world.read(place)).toBe('old END\n');
});

test('a failed file that is mended and copied back is handled once', async ({ world }) => {
  const config = world.config(PICKY);
  world.write('in/f', 'no end\n');
  await world.once(config);
  fs.copyFileSync(world.write('failed/f', 'END\n'), world.path('in/f'));
  await world.settled(config);
  expect(world.list('done')).toEqual(['f']);
});

test('a work file that is delivered by hard links gives each of its contents once', async ({ world }) => {
  const config = world.config({ run: world.recorder(), onSuccess: 'delete' });
  for (const day of ['mon', 'tue']) {
    fs.linkSync(world.write('work', day), world.path(`in/${day}`));
    await world.settled(config);
  }
  expect(world.runs()).toEqual(['mon mon', 'tue tue']);
});

test('a late writer that also fills in its header is reported, though a snapshot has linked its file', async ({
  world,
}) => {
  const config = world.config({ run: world.recorder(), onSuccess: 'delete' });
  const writer = fs.openSync(world.write('in/f', '0:ab'), 'r+');
  fs.linkSync(world.path('in/f'), world.path('snapshot'));
  await world.settled(config);
  fs.writeSync(writer, '4:abcd', 0);
  fs.closeSync(writer);
  expect((await world.once(config)).stderr).toContain('is not handled again');
});

test.for([
  ['edited', 'echo ORDER > done/f', ['done/f']],
  ['shredded', 'shred -u done/f', []],
  ['moved and edited', 'mv done/f checked && echo ORDER > checked', ['checked']],
  ['moved and added to', 'mv done/f checked && echo note >> checked', ['checked']],
])('a file that someone has %s in its archive is not handled again', async ([, script, left], { world }) => {
  const config = world.config({ run: world.recorder(), onSuccess: { moveTo: 'done' } });
  world.write('in/f', 'order');
  await world.settled(config);
  execFileSync('sh', ['-c', script], { cwd: world.path() });
  expect((await world.once(config)).stderr).toContain('is not handled again');
  await world.settled(config);
  expect(world.runs()).toEqual(['f order']);
  expect(world.list().filter((name) => !['in', 'done'].includes(name))).toEqual(left);
  expect(retiredIn(world, 'in')).toEqual([]);
});

test('the rest of an upload that a later step has deleted from the archive is handled', async ({ world }) => {
  const config = world.config({ mergeInto: 'ledger', onSuccess: { moveTo: 'done' } });
  const write = upload(world, 'in/f', 'early\n');
  await world.settled(config);
  fs.rmSync(world.path('done/f'));
  write('late\n');
  await world.settled(config);
  expect(world.lines('ledger')).toEqual(['early', 'late']);
});

test.runIf(isRoot)(
  "any change counts if the archive has only a copy, since it must be its writer's",
  async ({ world }) => {
    world.mkdir('done');
    world.mount(world.path('done'), '-t', 'tmpfs', 'tmpfs');
    const config = world.config({ run: world.recorder(), onSuccess: { moveTo: 'done' } });
    const descriptor = fs.openSync(world.write('in/f', '? body'), 'r+');
    world.defer(() => fs.closeSync(descriptor));
    await world.settled(config);
    fs.writeSync(descriptor, '4');
    await world.settled(config);
    expect(world.runs()).toEqual(['f ? body', 'f 4 body']);
  },
);
