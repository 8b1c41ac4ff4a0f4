import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import fc from 'fast-check';
import { expect } from 'vitest';
import { keyNumber, keyOf } from '../../dist/share/key.js';
import { PROJECT } from '../support/child.js';
import { codeBlocks } from '../support/docs.js';
import { test } from '../support/world.js';

const { shareId, vectors } = JSON.parse(fs.readFileSync(`${PROJECT}/docs/key-vectors.json`));
const key = (path) => String(keyNumber(keyOf(shareId, path)));

test('keys match the published vectors', () => {
  expect(vectors.map(({ path }) => ({ path, key: key(path) }))).toEqual(vectors);
});

test("the docs' Python recipe matches the vectors", () => {
  const recipe = codeBlocks('docs/other-languages.md', 'python')[0];
  const main = `import json, sys\nfor v in json.load(sys.stdin): print(pathlock_key("${shareId}", v["path"]))`;
  const output = execFileSync('python3', ['-c', `${recipe}\n${main}`], {
    input: JSON.stringify(vectors),
    encoding: 'utf8',
  });
  expect(output.trim().split('\n')).toEqual(vectors.map((vector) => vector.key));
});

test('the SQL function gives the same key or raises', async ({ world }) => {
  const paths = [
    ...vectors.map(({ path }) => path),
    ...fc.sample(fc.stringMatching(/^[ -~\u00e0-\u00ff]{1,12}$/), { seed: 1, numRuns: 600 }),
  ];
  await world.sql(`create function try_key(id uuid, path text) returns text language plpgsql as
    $$ begin return pathlock.key(id, path); exception when raise_exception then return null; end $$`);
  const rows = await world.sql('select path, try_key($1, path) as key from unnest($2::text[]) as path', [
    shareId,
    paths,
  ]);
  for (const row of rows)
    expect(row.key).toBe(/[^ -~]|(^|\/)\.{0,2}(\/|$)/.test(row.path) && row.path !== '' ? null : key(row.path));
  expect(rows.filter((row) => row.key).length).toBeGreaterThan(50);
  await expect(world.sql('select pathlock.key($1, $2)', [shareId, '/mnt/nas/f'])).rejects.toThrow('plain form');
});

test('every way to name a file gives one key, even before it exists', async ({ world }) => {
  world.mkdir('dir/sub');
  fs.symlinkSync('dir/sub', world.path('shortcut'));
  fs.symlinkSync('dir/file', world.path('dangling'));
  fs.symlinkSync(world.root, `${world.top}/other-mount`);
  const names = [
    'dir/file',
    './dir//file',
    'dir/sub/../file',
    'shortcut/../file',
    'dangling',
    'DIR/FILE',
    `${world.top}/other-mount/dir/file`,
  ];
  const expected = keyNumber(keyOf(world.shareId, 'dir/file'));
  const share = await world.open();
  await share.lock('dir/file');
  const other = await world.open();
  for (const name of names) {
    expect((await world.cli(['key', name])).stdout, name).toBe(`${expected}\n`);
    expect(await other.key(name), name).toBe(expected);
    expect(await other.tryLock(name), name).toBeUndefined();
  }
  expect(await other.tryLock('file')).toBeDefined();
});

test('a copy of the share at another mount point has the same keys', async ({ world }) => {
  fs.cpSync(world.root, `${world.top}/elsewhere`, { recursive: true });
  expect((await world.cli(['key', `${world.top}/elsewhere/f`])).stdout).toBe((await world.cli(['key', 'f'])).stdout);
});

test('names that differ in case share a lock and stay two files', async ({ world }) => {
  const share = await world.open();
  await Promise.all([share.append('a', '1'), share.append('A', '2'), share.append('a', '3')]);
  expect([world.read('a'), world.read('A')]).toEqual(['13', '2']);
});

test('a symlink that is retargeted during the wait is resolved again', async ({ world }) => {
  const [holder, share] = [await world.open(), await world.open()];
  fs.symlinkSync('old', world.path('current'));
  const lock = await holder.lock('old');
  const writing = share.write('current', 'text');
  await world.waiters(1);
  fs.rmSync(world.path('current'));
  fs.symlinkSync('new', world.path('current'));
  await lock.release();
  await writing;
  expect([world.read('old'), world.read('new'), fs.readlinkSync(world.path('current'))]).toEqual([
    undefined,
    'text',
    'new',
  ]);
});
