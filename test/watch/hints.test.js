// What src/watch/hints.ts needs of chokidar beyond its stable interface. Run this before changing the pinned version.
import { once } from 'node:events';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { watch } from 'chokidar';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Hints } from '../../dist/watch/hints.js';
import { until } from '../support/until.js';

/** A folder with the file `old` in it, and hints that are ready to watch it. */
function setUp() {
  const folder = fs.realpathSync(fs.mkdtempSync(`${os.tmpdir()}/pathlock-hints-`));
  fs.writeFileSync(`${folder}/old`, '');
  const heard = [];
  const hints = new Hints({
    touched: (inFolder, name) => heard.push(`touched ${inFolder}/${name}`),
    watching: (watched) => heard.push(`watching ${watched}`),
    failed: (error) => heard.push(`failed ${error}`),
  });
  onTestFinished(() => {
    hints.unwatchAll();
    fs.rmSync(folder, { recursive: true });
  });
  const hears = (event) => until(`chokidar reports: ${event}`, () => heard.includes(event));
  const start = (identity = 'first') => {
    heard.length = 0;
    hints.watch(folder, identity);
    return hears(`watching ${folder}`);
  };
  return { folder, heard, hears, start };
}

test.for([
  ['created', 'new', (folder) => fs.writeFileSync(`${folder}/new`, '')],
  ['written to', 'old', (folder) => fs.appendFileSync(`${folder}/old`, 'more')],
  ['renamed', 'new', (folder) => fs.renameSync(`${folder}/old`, `${folder}/new`)],
  ['removed', 'old', (folder) => fs.rmSync(`${folder}/old`)],
])('a raw event gives the folder and the name of a file that is %s', async ([, name, change]) => {
  const { folder, heard, hears, start } = setUp();
  await start();
  change(folder);
  await hears(`touched ${folder}/${name}`);
  expect(heard.filter((event) => !event.startsWith(`touched ${folder}/`))).toEqual([`watching ${folder}`]);
});

test('a folder that has taken the name of another is watched in its place', async () => {
  const { folder, heard, hears, start } = setUp();
  await start();
  fs.rmSync(folder, { recursive: true });
  fs.mkdirSync(folder);
  await start('second');
  fs.writeFileSync(`${folder}/new`, '');
  await hears(`touched ${folder}/new`);
  expect(heard.filter((event) => event.startsWith('failed'))).toEqual([]);
});

test('chokidar does not list a watched folder, as it would without our createScanStream', async () => {
  const { folder, hears, start } = setUp();
  const readdir = vi.spyOn(fs.promises, 'readdir');
  syncBuiltinESMExports();
  onTestFinished(() => {
    readdir.mockRestore();
    syncBuiltinESMExports();
  });
  await start();
  fs.writeFileSync(`${folder}/new`, '');
  await hears(`touched ${folder}/new`);

  // The control shows that a listing would be seen. It also gives ours as long to start as it needs itself.
  fs.mkdirSync(`${folder}/control`);
  const control = watch(`${folder}/control`);
  await once(control, 'ready');
  await control.close();
  const listed = new Set(readdir.mock.calls.map(([path]) => path));
  expect([...listed]).toEqual([`${folder}/control`]);
});
