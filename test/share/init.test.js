import fs from 'node:fs';
import { expect } from 'vitest';
import { newDatabase, range, test } from '../support/world.js';

const markerOf = (root) => JSON.parse(fs.readFileSync(`${root}/.pathlock/share.json`));

test('many hosts may run init at once, on an empty database', async ({ world }) => {
  const url = await newDatabase();
  const root = `${world.top}/new`;
  const results = await Promise.all(range(6).map(() => world.cli(['init', '--database', url, root])));
  expect(results.map(({ status, stderr }) => [status, stderr])).toEqual(range(6).map(() => [0, '']));
  expect(Object.keys(markerOf(root))).toEqual(['format', 'shareId', 'databaseId']);
  expect(fs.readdirSync(root, { recursive: true })).toEqual(['.pathlock', '.pathlock/share.json']);
});

test('another database is refused, and left untouched, until the share is rebound', async ({ world }) => {
  const url = await newDatabase();
  const before = markerOf(world.root);
  const open = await world.open();
  for (const args of [
    ['write', 'f'],
    ['lock', 'f', 'true'],
    ['init', '.'],
  ]) {
    expect(await world.cli(args, { env: { PATHLOCK_DATABASE_URL: url }, input: 'x' })).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('--rebind'),
    });
  }
  expect((await world.cli(['init', '--rebind', '--database', url, '.'])).status).toBe(0);
  expect(markerOf(world.root).shareId).toBe(before.shareId);
  expect((await world.cli(['write', '--database', url, 'f'], { input: 'x' })).status).toBe(0);
  await expect(open.write('f', 'stale')).rejects.toMatchObject({ code: 'WRONG_DATABASE' });
});

test('a share inside another is refused, whichever came first', async ({ world }) => {
  const refusal = { status: 78, stderr: expect.stringContaining('inside the share') };
  expect(await world.cli(['init', 'inner'])).toMatchObject(refusal);
  expect(await world.cli(['init', world.top])).toMatchObject(refusal);
  const share = await world.open();
  fs.cpSync(world.path('.pathlock'), world.path('moved-in/.pathlock'), { recursive: true });
  expect(await world.cli(['key', 'moved-in/f'])).toMatchObject(refusal);
  await expect(share.write('moved-in/f', 'x')).rejects.toMatchObject({ code: 'NOT_A_SHARE' });
});

test('a path outside the share is refused, also by way of a symlink', async ({ world }) => {
  const share = await world.open();
  fs.symlinkSync(`${world.top}/outside`, world.path('escape'));
  for (const path of ['../outside', `${world.top}/outside`, 'escape']) {
    await expect(share.write(path, 'x')).rejects.toMatchObject({ code: 'NOT_A_SHARE' });
    expect(await world.cli(['write', path], { input: 'x' })).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('pathlock init'),
    });
  }
  await expect(share.write('.pathlock/share.json', 'x')).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  expect(fs.readdirSync(world.top)).toEqual(['share']);
});

test('an empty mount point is refused, nothing is created there, and work resumes afterwards', async ({ world }) => {
  const share = await world.open();
  await share.write('f', 'kept');
  fs.renameSync(world.root, `${world.top}/unmounted`);
  fs.mkdirSync(world.root);
  for (const call of [() => share.write('f', 'x'), () => share.read('f'), () => share.lock('f')]) {
    await expect(call()).rejects.toMatchObject({ code: 'NOT_A_SHARE', hint: 'Mount it again.' });
  }
  expect((await world.cli(['append', 'f'], { input: 'x' })).status).toBe(78);
  expect(fs.readdirSync(world.root)).toEqual([]);
  fs.renameSync(`${world.top}/unmounted`, world.root);
  expect(await share.update('f', (text) => `${text}!`)).toBe('kept!');
});

test('a marker opens however it was saved, and a damaged or later one is named', async ({ world }) => {
  const file = world.path('.pathlock/share.json');
  const text = fs.readFileSync(file, 'utf8');
  fs.writeFileSync(file, `\ufeff${text.replaceAll('\n', '\r\n')}`);
  expect((await world.cli(['key', 'f'])).status).toBe(0);
  fs.writeFileSync(file, text.replace('"format": 3', '"format": 4'));
  expect(await world.cli(['key', 'f'])).toMatchObject({ status: 78, stderr: expect.stringContaining('Upgrade') });
  fs.writeFileSync(file, text.slice(0, 40));
  expect(await world.cli(['key', 'f'])).toMatchObject({ status: 78, stderr: expect.stringContaining('damaged') });
});

test('--rebind needs a database that is named, and a missing variable gets no hint of it', async ({ world }) => {
  const before = markerOf(world.root);
  const env = { PATHLOCK_DATABASE_URL: '' };
  const { port, pathname } = new URL(await newDatabase());
  const leftOver = { ...env, PGHOST: '127.0.0.1', PGPORT: port, PGUSER: 'app', PGDATABASE: pathname.slice(1) };
  for (const variables of [env, leftOver]) {
    expect((await world.cli(['init', '--rebind', '.'], { env: variables })).status).toBe(64);
    const { status, stderr } = await world.cli(['lock', 'f', 'true'], { env: variables });
    expect(status).toBe(78);
    expect(stderr).not.toContain('rebind');
  }
  expect(markerOf(world.root)).toEqual(before);
});

test.for([
  ['an agent', (world) => world.agent(world.config({ run: ['true'] })), {}],
  ['a holder', async (world) => (await world.open()).lock('f'), {}],
  [
    'a command on this host, when nothing names the old database',
    (world) => world.start(['lock', 'f', 'sh', '-c', 'echo locked; exec sleep 60']).prints('locked'),
    { PATHLOCK_DATABASE_URL: '' },
  ],
])('--rebind is refused while the old database is in use by %s', async ([, use, env], { world }) => {
  const before = markerOf(world.root);
  await use(world);
  expect(await world.cli(['init', '--rebind', '--database', await newDatabase(), '.'], { env })).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('is in use'),
  });
  expect(markerOf(world.root)).toEqual(before);
});
