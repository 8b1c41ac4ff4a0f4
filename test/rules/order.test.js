import fs from 'node:fs';
import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const NAME = '$(basename "$1")';
const byName = { by: 'name' };
const refusingBad = (world) => world.recorder(NAME, `test -e ${world.top}/lenient || ! grep -q bad "$1"`);

function writeAged(world, names) {
  for (const [index, name] of names.entries())
    fs.utimesSync(world.write(`in/${name}`, name), 1000 + index, 1000 + index);
}

test.for([
  ['by name', { order: byName }, ['a1', 'A2', 'a02b', 'a10', 'b1']],
  ['by mtime', { order: { by: 'mtime' } }, ['a10', 'b1', 'a1', 'a02b', 'A2']],
  ['oldest first, without an order', { concurrency: 1 }, ['a10', 'b1', 'a1', 'a02b', 'A2']],
])('a backlog goes %s', async ([, settings, expected], { world }) => {
  writeAged(world, ['a10', 'b1', 'a1', 'a02b', 'A2']);
  const config = world.config({ run: world.recorder(NAME), ...settings });
  const { stdout } = await world.cli(['agent', '--config', config, '--dry-run']);
  await world.settled(config);
  expect([world.runs(), stdout.match(/(?<=\/in\/)\w+(?=:)/g)]).toEqual([expected, expected]);
});

test('a group runs one file at a time over all hosts, and beside other groups', async ({ world }) => {
  const gate = world.gate();
  for (const group of ['a', 'b']) for (const index of range(8)) world.write(`in/${group}/${group}${index}`, '');
  const run = world.recorder(`start ${NAME}`, `${gate.wait}; echo "end ${NAME}" >> ${world.top}/runs`);
  await world.agents(3, world.config({ run, order: { ...byName, per: '{reldir}' }, concurrency: 4 }));
  await until('both groups have begun', () => world.runs().length === 2);
  expect((await world.cli(['why', 'in/a/a3'])).stdout).toContain(
    'waiting for its turn; the first in its group, in/a/a0',
  );
  gate.open();
  await until('all have ended', () => world.runs().length === 32);
  for (const group of ['a', 'b'])
    expect(world.runs().filter((line) => line.includes(` ${group}`))).toEqual(
      range(8).flatMap((index) => [`start ${group}${index}`, `end ${group}${index}`]),
    );
});

test('a retry keeps its place', async ({ world }) => {
  writeAged(world, ['1', '2']);
  const run = world.recorder(NAME, `[ $(wc -l < ${world.top}/runs) -ge 3 ]`);
  await world.settled(world.config({ run, order: byName, retry: { attempts: 3, backoff: '50ms' } }));
  expect(world.runs()).toEqual(['1', '1', '1', '2']);
});

test('a file that awaits its marker holds back later ones', async ({ world }) => {
  for (const name of ['1.dat', '2.dat', '2.dat.done']) world.write(`in/${name}`, name);
  const config = world.config({ run: world.recorder(NAME), order: byName, ready: { marker: '{name}.done' } });
  expect((await world.once(config)).stdout).toContain('2 left for later');
  expect(world.runs()).toEqual([]);
  world.write('in/1.dat.done', '');
  await world.settled(config);
  expect(world.runs()).toEqual(['1.dat', '2.dat']);
});

test('a file that is still settling holds back a later one that has settled', async ({ world }) => {
  const config = world.config({ run: world.recorder(), order: byName, ready: { stableFor: '1s' } });
  await world.agent(config);
  world.write('in/1', 'x');
  world.write('in/2', 'whole');
  const { ctimeMs } = fs.statSync(world.path('in/2'));
  await until(
    'the second has long settled',
    () => (fs.appendFileSync(world.path('in/1'), 'x'), Date.now() > ctimeMs + 2000),
  );
  await until('both have run', () => world.runs().length >= 2);
  expect(world.runs()[0]).toMatch(/^1 /);
});

const CURES = {
  mended: (world) => world.deliver('in/2', 'good'),
  retried: (world, file) => (world.write('../lenient', ''), world.cli(['retry', file])),
  deleted: (world, file) => fs.rmSync(world.path(file)),
};

test.for(
  Object.keys(CURES).flatMap((cure) => [
    [cure, 'in/2'],
    [cure, 'failed/2'],
  ]),
)('a failure blocks its group visibly until it is %s at %s', async ([cure, file], { world }) => {
  for (const name of ['1', '2', '3']) world.write(`in/${name}`, name === '2' ? 'bad' : 'good');
  const onFailure = file === 'in/2' ? 'keep' : { moveTo: 'failed' };
  const rule = { run: refusingBad(world), order: byName, retry: { attempts: 1 }, onFailure };
  const agent = await world.agent(world.config(rule, { scanEvery: '200ms' }));
  await agent.prints('the files behind it wait');
  expect((await world.cli(['status'])).stdout).toContain(
    `blocked by the failed ${world.path('in/2')}, with 1 file behind it`,
  );
  expect((await world.cli(['why', 'in/3'])).stdout).toContain('in/2, has failed');
  expect(world.runs()).toEqual(['1', '2']);
  await CURES[cure](world, file);
  await until('the group goes on', () => world.runs().includes('3'));
  expect(world.runs()).toEqual(cure === 'deleted' ? ['1', '2', '3'] : ['1', '2', '2', '3']);
});

test('with onFailure: skip, the group goes on', async ({ world }) => {
  writeAged(world, ['1bad', '2']);
  await world.once(
    world.config({ run: refusingBad(world), order: { ...byName, onFailure: 'skip' }, retry: { attempts: 1 } }),
  );
  expect(world.runs()).toEqual(['1bad', '2']);
});

test('files that wait for their turns are handled once the rule has no order', async ({ world }) => {
  writeAged(world, ['1bad', '2']);
  const rule = { run: refusingBad(world), retry: { attempts: 1 } };
  await world.once(world.config({ ...rule, order: byName }));
  await world.once(world.config(rule));
  expect(world.runs()).toEqual(['1bad', '2']);
});

test.for(['1.dat.filepart', '.1.dat.Xy12Zq'])(
  'the upload %s holds back later files, visibly',
  async (name, { world }) => {
    for (const each of [name, '2.dat']) world.write(`in/${each}`, '');
    const agent = await world.agent(world.config({ run: world.recorder(NAME), order: byName }));
    await until('it is awaited', async () =>
      (await world.cli(['why', 'in/2.dat'])).stdout.includes(`${name}, is incomplete`),
    );
    await world.sql(`update pathlock.turns set entered_at = entered_at - interval '2 min'`);
    expect((await world.cli(['status'])).stdout).toContain(`blocked by the incomplete ${world.root}/in/${name}`);
    fs.renameSync(world.path(`in/${name}`), world.path('in/1.dat'));
    await agent.prints(/done in.*2\.dat/);
    expect(world.runs()).toEqual(['1.dat', '2.dat']);
  },
);

test('uploads hold their places under the names that real tools give them', async ({ world }) => {
  const uploads = [
    ...['1.csv.3f9a01bc.partial', '1.csv.ocTransferId123456.part', '.in.1.csv.', '.in.1.csv', '.~tmp~/1.csv'],
    ...['.sftpgo-upload.c9a1b2c3d4e5f6g7h8i9.1.csv', '.syncthing.1.csv.tmp', '~syncthing~1.csv.tmp'],
  ];
  for (const [group, name] of [...uploads, '._1.csv'].entries())
    for (const each of [name, '2.csv']) world.write(`in/${group}/${each}`, String(group));
  const order = { ...byName, per: '{reldir}' };
  const config = world.config({ run: world.recorder(), include: '**/*.csv', order });
  await world.once(config);
  expect(world.runs()).toEqual([`2.csv ${uploads.length}`]);
  for (const [group, name] of uploads.entries())
    fs.renameSync(world.path(`in/${group}/${name}`), world.path(`in/${group}/1.csv`));
  await world.settled(config);
  for (const group of uploads.keys())
    expect(world.runs().filter((run) => run.endsWith(` ${group}`))).toEqual([`1.csv ${group}`, `2.csv ${group}`]);
});

test('a folder with a temporary name holds its place too', async ({ world }) => {
  for (const name of ['1.part', '2']) world.write(`in/${name}/a`, '');
  const config = world.config({ unit: 'folder', run: world.recorder(NAME), order: byName });
  await world.once(config);
  fs.renameSync(world.path('in/1.part'), world.path('in/1'));
  await world.settled(config);
  expect(world.runs()).toEqual(['1', '2']);
});

test('a failure that is set aside goes on blocking under another order', async ({ world }) => {
  writeAged(world, ['a/1bad', 'a/2']);
  const rule = { run: refusingBad(world), retry: { attempts: 1 }, onFailure: { moveTo: 'failed' } };
  await world.once(world.config({ ...rule, order: byName }));
  await world.once(world.config({ ...rule, order: { ...byName, per: '{reldir}' } }));
  expect(world.runs()).toEqual(['1bad']);
});

test('deleting a file that waits for its next attempt lets its group go on', async ({ world }) => {
  writeAged(world, ['1bad', '2']);
  await world.agent(world.config({ run: refusingBad(world), order: byName, retry: { backoff: '10m' } }));
  await until('it is put off', async () => (await world.cli(['why', 'in/2'])).stdout.includes('is put off'));
  fs.rmSync(world.path('in/1bad'));
  await until('the next has run', () => world.runs().includes('2'));
});

test('a file that kills its agent each time is given up', async ({ world }) => {
  const handler = `
    import fs from 'node:fs';
    export default ({ relpath, attempt }) => {
      fs.appendFileSync(${JSON.stringify(world.path('../runs'))}, relpath + ' ' + attempt + '\\n');
      if (relpath === 'poison') process.kill(process.pid, 'SIGKILL');
    };`;
  const run = { module: world.write('../handler.mjs', handler) };
  const config = world.config({ order: { by: 'name', onFailure: 'skip' }, run, retry: { attempts: 1 } });
  for (const name of ['poison', 'sound']) world.write(`in/${name}`, '');
  const hasGoneOn = () => world.runs().includes('sound 1');
  while (!hasGoneOn() && world.runs().length < 9) {
    const agent = world.start(['agent', '--config', config]);
    await until('it has died, or has gone on', () => !agent.isRunning || hasGoneOn());
  }
  expect(world.runs()).toEqual([...[1, 2, 3, 4, 5, 6].map((attempt) => `poison ${attempt}`), 'sound 1']);
  expect((await world.cli(['failed'])).stdout).toContain('its agent has died');
});
