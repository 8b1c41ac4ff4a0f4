import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const LEDGER = { mergeInto: 'ledger', onSuccess: 'delete' };
const NO_SCANS = { scanEvery: '1h' };

test('an upload that has its full size at once and fills slowly runs once, on all of it', async ({ world }) => {
  const config = world.config({ run: world.recorder(), ready: { stableFor: '1500ms' } });
  await world.agents(2, config);
  const upload = fs.openSync(world.write('in/f', '.'.repeat(8)), 'r+');
  for (const position of range(8)) {
    // The pauses are the situation under test.
    await sleep(250);
    fs.writeSync(upload, String(position), position);
  }
  await until('it has run', () => world.runs().length > 0);
  await world.settled(config);
  expect(world.runs()).toEqual(['f 01234567']);
});

test('junk is never touched or walked, and a finished name runs once', async ({ world }) => {
  const config = world.config({ ...LEDGER, exclude: ['*.bak', 'drafts/old'] }, NO_SCANS);
  const junk = [
    'a.filepart',
    'a.part',
    'a.CRDOWNLOAD',
    'a.tmp',
    'a.iso.aria2',
    'a.mkv.!qB',
    'a.csv._COPYING_',
    'a.zip.opdownload',
    '.a.csv.Xy12zq',
    '.a.swp',
    'a~',
    '~$x.docx',
    '.nfs0001',
    '@eaDir/a',
    'Thumbs.db',
    'Icon\r',
    'Network Trash Folder/a',
    '_temporary/0/a',
    '.git/a',
    'sub/a.BAK',
    'drafts/old/a',
  ];
  await world.agent(config, { faults: [{ path: '@eaDir|\\.git|drafts/old/', then: 'kill' }] });
  for (const name of junk) world.write(`in/${name}`, 'junk\n');
  world.write('in/drafts/real.csv.filepart', 'real\n');
  fs.renameSync(world.path('in/drafts/real.csv.filepart'), world.path('in/drafts/real.csv'));
  await until('it is merged', () => world.read('ledger'));
  await world.settled(config);
  expect([world.read('ledger'), junk.filter((name) => !world.read(`in/${name}`))]).toEqual(['real\n', []]);
});

test('rsync and cp deliver a tree to three agents, and each file is merged once', async ({ world }) => {
  const config = world.config({ ...LEDGER, include: '**/*.TXT', ready: { stableFor: '500ms' } }, NO_SCANS);
  await world.agents(3, config);
  for (const index of range(60))
    world.write(`../${index % 2 ? 'one' : 'two'}/d${index % 7}/e/${index}.txt`, `${index}\n`);
  await Promise.all(
    [
      ['rsync', '-a', `${world.top}/one`, 'in'],
      ['cp', '-a', `${world.top}/two`, 'in'],
    ].map((argv) => world.spawn(argv).done),
  );
  await until('all are merged', () => world.lines('ledger').length >= 60);
  await world.settled(config);
  expect(world.lines('ledger').sort()).toEqual(range(60).map(String).sort());
});

test('an old mtime and a wrong clock neither hide a version nor hurry it; touch and chmod make none', async ({
  world,
}) => {
  const config = world.config({ run: world.recorder(), ready: { stableFor: '1h' } });
  const hourOff = world.write('../clock.cjs', 'const now = Date.now; Date.now = () => now() + 3_700_000;');
  const agent = await world.agent(config, { env: { NODE_OPTIONS: `--require ${hourOff}` } });
  const settle = async () => {
    await until(
      'it is queued',
      async () => (await world.sql(`select from pathlock.queue where run_at > now() + interval '59 min'`)).length,
    );
    await world.sql('update pathlock.queue set run_at = now() where run_at is not null');
    await until(
      'it is over',
      async () => !(await world.sql(`select from pathlock.queue where status <> 'done'`)).length,
    );
  };
  const replace = (content) => {
    fs.utimesSync(world.write('in/.draft', content), 1000, 1000);
    fs.renameSync(world.path('in/.draft'), world.path('in/f'));
  };
  for (const change of [
    () => replace('one'),
    () => replace('two'),
    () => replace('two'),
    () => fs.utimesSync(world.path('in/f'), 5, 5),
    () => fs.chmodSync(world.path('in/f'), 0o600),
  ]) {
    change();
    await settle();
  }
  expect([world.runs(), agent.isRunning]).toEqual([['f one', 'f two'], true]);
});

test('with no events at all, 500 files are found, half of which came while every agent was down', async ({ world }) => {
  const config = world.config(LEDGER, { scanEvery: '100ms' });
  const deaf = world.write(
    '../deaf.cjs',
    `const fs = require('fs'), { watch } = fs; fs.watch = (path, options) => watch(path, options); require('module').syncBuiltinESMExports();`,
  );
  const drop = (from) =>
    range(250).forEach((index) => world.deliver(`in/d${index % 5}${from}/${from + index}`, `${from + index}\n`));
  drop(0);
  await world.agents(3, config, { env: { NODE_OPTIONS: `--require ${deaf}` } });
  drop(250);
  await until('all are merged', () => world.lines('ledger').length >= 500);
  await world.settled(config);
  expect(world.lines('ledger').sort()).toEqual(range(500).map(String).sort());
});

test('events keep coming from a folder that was removed and made again', async ({ world }) => {
  world.mkdir('in/sub');
  await world.agent(world.config(LEDGER, NO_SCANS));
  for (const round of range(3)) {
    fs.rmSync(world.path('in/sub'), { recursive: true, maxRetries: 5 });
    world.mkdir('in/sub');
    for (const step of [1, 2]) {
      world.deliver(`in/sub/${step}`, 'x\n');
      await until(
        'it is merged',
        () => world.lines('ledger').length === 2 * round + step && world.list('in/sub').length === 0,
        10_000,
      );
    }
  }
});

test('any legal name reaches the command as one argument that is no option, and one that is not UTF-8 is reported once', async ({
  world,
}) => {
  const names = [
    '-rf',
    '--help',
    'a b',
    "it's",
    '"q"',
    '$(touch pwned)',
    'line\nbreak',
    'back\\slash',
    '{path}',
    '*',
    '$&',
    'é😀',
    '\x1b[2J',
    'x'.repeat(255),
    'constructor',
    '__proto__',
    'NULL',
    'a,b',
  ];
  const script = 'require("fs").appendFileSync("runs", JSON.stringify(process.argv.slice(1)) + "\\n")';
  const config = world.config({
    run: [process.execPath, '-e', script, '{name}', '{path}'],
    onSuccess: { moveTo: 'done' },
  });
  for (const name of names) world.write(`in/${name}`, 'x');
  fs.writeFileSync(Buffer.from(`${world.root}/in/bad\xff`, 'latin1'), 'x');
  const { status, stderr } = await world.once(config);
  const expected = names.map((name) =>
    JSON.stringify([name.startsWith('-') ? `./${name}` : name, `${world.root}/in/${name}`]),
  );
  expect([status, world.runs().sort(), world.list('done')]).toEqual([0, expected.sort(), [...names].sort()]);
  expect([stderr.match(/not UTF-8/g).length, stderr.includes('\x1b')]).toEqual([1, false]);
  execFileSync('rm', ['-r', world.path('in')]);
});

test('symlinks and FIFOs are neither followed nor opened, and are reported once', async ({ world }) => {
  const config = world.config(LEDGER);
  fs.symlinkSync(world.write('../secrets/key', 'secret\n'), world.path('in/link'));
  fs.symlinkSync(`${world.top}/secrets`, world.path('in/folder-link'));
  execFileSync('mkfifo', [world.path('in/fifo')]);
  world.write('in/real', 'real\n');
  const { status, stderr } = await world.once(config);
  expect([
    status,
    world.read('ledger'),
    world.read('../secrets/key'),
    stderr.match(/not a regular file/g).length,
  ]).toEqual([0, 'real\n', 'secret\n', 3]);
});

test('a folder that is swapped for a symlink after the scan is not followed', async ({ world }) => {
  const config = world.config({ ...LEDGER, ready: { stableFor: '1h' } }, NO_SCANS);
  world.write('in/sub/key', 'harmless\n');
  await (await world.agent(config)).kill();
  fs.renameSync(world.path('in/sub'), `${world.top}/secrets`);
  fs.symlinkSync(`${world.top}/secrets`, world.path('in/sub'));
  await world.sql('update pathlock.queue set run_at = null');
  await world.settled(config);
  expect([world.read('ledger'), world.read('../secrets/key')]).toEqual([undefined, 'harmless\n']);
});

test('a file waits for its marker, which goes along with it', async ({ world }) => {
  const config = world.config(
    { run: world.recorder(), ready: { marker: '{stem}.ok', stableFor: '1h' }, onSuccess: { moveTo: 'done' } },
    NO_SCANS,
  );
  world.write('in/a.csv', 'a');
  await world.agent(config);
  world.write('in/b.csv', 'b');
  world.write('in/b.ok', '');
  await until('b has gone', () => world.list('done').length === 2);
  expect(world.runs()).toEqual(['b.csv b']);
  world.write('in/a.ok', '');
  await until('a has gone', () => world.list('in').length === 0);
  expect(world.list('done')).toEqual(['a.csv', 'a.ok', 'b.csv', 'b.ok']);
});

test('existing: skip leaves what was there at the first start, and only then', async ({ world }) => {
  const config = world.config({ run: world.recorder(), existing: 'skip', onSuccess: 'delete' });
  world.write('in/old', '1');
  world.write('in/edited', '1');
  await world.settled(config);
  fs.utimesSync(world.path('in/old'), 5, 5);
  world.write('in/edited', '2');
  world.write('in/new', '1');
  await world.settled(config);
  expect([world.runs().sort(), world.list('in')]).toEqual([['edited 2', 'new 1'], ['old']]);
});

test('history is pruned of what has gone, and what is there does not run again', async ({ world }) => {
  const config = world.config({ run: world.recorder() });
  for (const name of ['stays', 'sub/leaves']) world.write(`in/${name}`, 'x');
  await world.settled(config);
  fs.rmSync(world.path('in/sub'), { recursive: true });
  await world.sql('delete from pathlock.queue');
  await world.settled(config);
  expect(await world.sql('select path from pathlock.history')).toEqual([{ path: 'in/stays' }]);
  world.write('in/sub/leaves', 'x');
  await world.settled(config);
  expect(world.runs().sort()).toEqual(['leaves x', 'leaves x', 'stays x']);
});

test('a marker that stands for two files leaves with the second', async ({ world }) => {
  const config = world.config({
    run: world.recorder(),
    ready: { marker: '{stem}.done' },
    onSuccess: 'delete',
    concurrency: 1,
  });
  for (const name of ['a.csv', 'a.xml', 'a.done']) world.write(`in/${name}`, 'x');
  await world.settled(config);
  expect([world.runs().sort(), world.list('in')]).toEqual([['a.csv x', 'a.xml x'], []]);
});

test('an ending on the junk list is taken where include spells it out', async ({ world }) => {
  const config = world.config({ ...LEDGER, include: ['*.temp'] });
  world.write('in/sensor.temp', '21.5\n');
  await world.settled(config);
  expect(world.read('ledger')).toBe('21.5\n');
});
