import fs from 'node:fs';
import { expect } from 'vitest';
import { CLI } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { test, until } from '../support/world.js';

const listing = (world, more) => world.recorder('$(basename "$1"): $(cd "$1" && find . -type f | sort | xargs)', more);
const bundles = (world, rule) =>
  world.config({ unit: 'folder', ready: { marker: 'manifest.json', stableFor: '20ms' }, run: listing(world), ...rule });

function deliver(world, name, files = ['a', 'sub/b', 'manifest.json']) {
  for (const file of files) world.write(`in/${name}/${file}`, file);
}

test('a folder is handled once it has its marker, and again only if it changes', async ({ world }) => {
  const config = bundles(world);
  deliver(world, 'x', ['a', 'sub/b']);
  world.write('in/loose', '');
  await world.settled(config);
  expect((await world.cli(['why', 'in/x'])).stdout).toContain('awaiting its marker manifest.json');
  deliver(world, 'x', ['manifest.json']);
  expect((await world.cli(['agent', '--config', config, '--dry-run'])).stdout).toMatch(/in\/x: would run/);
  await world.settled(config);
  await world.settled(config);
  deliver(world, 'x', ['sub/c']);
  await world.settled(config);
  expect(world.runs()).toEqual(['x: ./a ./manifest.json ./sub/b', 'x: ./a ./manifest.json ./sub/b ./sub/c']);
});

test.for([
  ['b.part', {}],
  ['.in.b.', {}],
  ['.pureftpd-upload.5f3a1b2c.15.1a2b.3c4d5e6f', {}],
  ['.~tmp~/b', {}],
  ['_temporary/0/b', {}],
  ['._b.Xy12Zq', {}],
  ['.b.Xy12Zq', { marker: 'a' }],
])('a folder waits while it holds the upload %s', async ([name, ready], { world }) => {
  const config = bundles(world, { ready: { stableFor: '20ms', ...ready } });
  deliver(world, 'x', [name, 'a']);
  await world.settled(config);
  fs.renameSync(world.path(`in/x/${name}`), world.path('in/x/b'));
  await world.settled(config);
  expect(world.runs()).toEqual(['x: ./a ./b']);
});

test('litter is no delivery, no new version and no reason to wait, but a hidden file is data', async ({ world }) => {
  const config = bundles(world, { ready: { stableFor: '20ms' }, run: world.recorder('$(basename "$1")') });
  deliver(world, 'browsed', ['.DS_Store']);
  deliver(world, 'x', ['a.SLDPRT', '._a.SLDPRT', '._b.part', 'sub/c.FCStd1', 'sub/._c.FCStd1', '.a.sha256']);
  await world.settled(config);
  deliver(world, 'x', ['.DS_Store', 'Thumbs.db', '@eaDir/a.SLDPRT/thumb.jpg']);
  await world.settled(config);
  expect(world.runs()).toEqual(['x']);
  deliver(world, 'x', ['.htaccess']);
  await world.settled(config);
  expect(world.runs()).toEqual(['x', 'x']);
});

test('a folder that waits for an abandoned upload is named in the log', async ({ world }) => {
  for (const name of ['abandoned', 'arriving']) deliver(world, name, ['a', 'b.part', 'manifest.json']);
  fs.utimesSync(world.path('in/abandoned/b.part'), 0, 0);
  const { stderr } = await world.once(bundles(world));
  expect(stderr.split('\n').filter((line) => line.includes('b.part'))).toEqual([expect.stringContaining('abandoned')]);
});

test('a folder whose marker has been copied first waits until it is quiet', async ({ world }) => {
  deliver(world, 'x', ['manifest.json']);
  await world.agent(bundles(world, { ready: { marker: 'manifest.json', stableFor: '1h' } }));
  const isPutOff = async () => (await world.sql(`select from pathlock.queue where run_at > now() + '50 min'`)).length;
  await until('it is put off, or has run', async () => (await isPutOff()) || world.runs().length);
  expect(world.runs()).toEqual([]);
});

test('a second folder of the same name is archived beside the first', async ({ world }) => {
  const config = bundles(world, { onSuccess: { moveTo: 'done' } });
  for (const file of ['first', 'second']) {
    deliver(world, 'x', [file, 'manifest.json']);
    await world.settled(config);
  }
  const folders = fs.readdirSync(world.path('done')).filter((name) => !name.startsWith('.'));
  expect(folders.map((name) => world.list(`done/${name}`)).sort()).toEqual([
    ['first', 'manifest.json'],
    ['manifest.json', 'second'],
  ]);
  expect(world.list('in')).toEqual([]);
});

test('a file that lands while the command runs is not deleted unhandled', async ({ world }) => {
  const gate = world.gate();
  await world.agent(bundles(world, { run: listing(world, gate.wait), onSuccess: 'delete' }));
  deliver(world, 'x');
  await gate.reached();
  deliver(world, 'x', ['sub/late']);
  gate.open();
  await until('it is deleted', () => !fs.existsSync(world.path('in/x')));
  expect(world.runs().at(-1)).toContain('./sub/late');
});

test('a deleted folder is kept for late writes, and comes back after one', async ({ world }) => {
  const ready = { marker: 'manifest.json', stableFor: '20ms', lateWrites: '2s' };
  const run = world.recorder('$(cat "$1/sub/b")');
  deliver(world, 'x');
  const descriptor = fs.openSync(world.path('in/x/sub/b'), 'a');
  await world.agent(bundles(world, { run, ready, onSuccess: 'delete' }));
  await until('it is deleted', () => !fs.existsSync(world.path('in/x')));
  fs.writeSync(descriptor, ' and more');
  fs.closeSync(descriptor);
  await until('nothing is left', () => fs.readdirSync(world.path('in')).length === 0);
  expect(world.runs()).toEqual(['sub/b', 'sub/b and more']);
});

test.for([
  ['comes back after a late write', (descriptor) => fs.writeSync(descriptor, ' and more'), ['sub/b and more']],
  ['stays after an edit', (_, world) => world.write('done/x/sub/b', 'corrected'), []],
  ['stays if a later step adds a file', (_, world) => world.write('done/x/imported', ''), []],
])('an archived folder %s', async ([, change, later], { world }) => {
  const config = bundles(world, { run: world.recorder('$(cat "$1/sub/b")'), onSuccess: { moveTo: 'done' } });
  deliver(world, 'x');
  world.write('done/x.doomed/f', 'another delivery');
  const descriptor = fs.openSync(world.path('in/x/sub/b'), 'a');
  world.defer(() => fs.closeSync(descriptor));
  await world.settled(config);
  change(descriptor, world);
  expect((await world.once(config)).stderr).toContain(later.length > 0 ? 'is back' : 'is not handled again');
  await world.settled(config);
  expect(world.runs()).toEqual(['sub/b', ...later]);
  expect([world.read('done/x/a'), world.read('done/x.doomed/f')]).toEqual(['a', 'another delivery']);
});

test.runIf(isRoot).for([
  ['its agent owns is deleted', 0],
  ['another user owns is named by status', 5002],
])('a folder with a read-only subfolder that %s', async ([, owner], { world }) => {
  deliver(world, 'x');
  fs.chownSync(world.path('in/x/sub'), owner, owner);
  fs.chmodSync(world.path('in/x/sub'), 0o555);
  const ready = { marker: 'manifest.json', stableFor: '20ms', lateWrites: '1ms' };
  const config = bundles(world, { run: ['true'], ready, onSuccess: 'delete' });
  const agent = ['setpriv', '--bounding-set=-dac_override,-fowner', CLI, 'agent', '--config', config, '--once'];
  for (let pass = 0; pass < 2; pass++) await world.spawn(agent).exited;
  const { status, stdout } = await world.cli(['status', '--check']);
  if (owner === 0) expect([status, fs.readdirSync(world.path('in'))]).toEqual([0, []]);
  else
    expect([status, stdout]).toEqual([1, expect.stringMatching(/cannot get rid of .*in\/.pathlock-retired.*EACCES/)]);
});

test('a failed folder is set aside and retried as a whole', async ({ world }) => {
  const config = bundles(world, {
    run: listing(world, 'test -e "$1/mended"'),
    retry: { attempts: 1 },
    onSuccess: { moveTo: 'done' },
    onFailure: { moveTo: 'failed' },
  });
  deliver(world, 'x');
  await world.once(config);
  expect(world.list('failed')).toEqual(['x', 'x.error', 'x/a', 'x/manifest.json', 'x/sub', 'x/sub/b']);
  world.write('failed/x/mended', '');
  expect(await world.cli(['retry', 'failed'])).toMatchObject({ status: 0 });
  await world.settled(config);
  expect([world.list('failed'), world.list('done/x')]).toEqual([[], ['a', 'manifest.json', 'mended', 'sub', 'sub/b']]);
});

test('a folder with a symlink in it fails, and what the link leads to is left alone', async ({ world }) => {
  deliver(world, 'x');
  world.write('private/key', 'secret');
  fs.symlinkSync(world.path('private'), world.path('in/x/link'));
  const { stderr } = await world.once(bundles(world, { onSuccess: 'delete' }));
  expect(stderr).toContain('link is not a regular file');
  expect([world.runs(), world.read('private/key')]).toEqual([[], 'secret']);
});

test('removeEmptyFolders removes what the rule has emptied, and no folder that was made for an upload', async ({
  world,
}) => {
  world.mkdir('in/fresh');
  for (const file of ['2026/03/a', 'mixed/a', 'mixed/b.skip', 'watched/a']) world.write(`in/${file}`, '');
  await world.agent(
    world.config([
      {
        run: ['true'],
        exclude: '**/*.skip',
        ready: { stableFor: '20ms', lateWrites: '1s' },
        onSuccess: { moveTo: 'done' },
        removeEmptyFolders: true,
      },
      { watch: 'in/watched', include: '*.pdf', run: ['true'] },
    ]),
  );
  await until('the emptied ones are gone', () => !fs.existsSync(world.path('in/2026')));
  expect(world.list('in')).toEqual(['fresh', 'mixed', 'mixed/b.skip', 'watched']);
});

test('nor one that was made again under the same name', async ({ world }) => {
  world.write('in/day/a', '');
  const agent = await world.agent(
    world.config({
      run: ['true'],
      ready: { stableFor: '20ms', lateWrites: '0s' },
      onSuccess: { moveTo: 'done' },
      removeEmptyFolders: true,
    }),
  );
  await agent.prints('done in');
  fs.renameSync(world.path('in/day'), world.path('elsewhere'));
  world.mkdir('in/day');
  await until(
    'no chore is left',
    async () => !(await world.sql(`select from pathlock.queue where status <> 'done'`)).length,
  );
  expect(world.list('in')).toEqual(['day']);
});
