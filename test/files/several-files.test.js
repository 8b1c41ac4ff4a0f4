import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { isRoot } from '../support/cluster.js';
import { range, test, until } from '../support/world.js';

const PAIR = ['a/f', 'b/f'];
const contents = (world, files = PAIR) => files.map((file) => world.read(file));
const leftovers = (world) => world.list().filter((name) => name.includes('.pathlock-stage/'));

/** Kills a command that adds "new" to both files, just before or after its commit. */
async function dieCommitting(world, then) {
  for (const file of PAIR) world.write(file, 'old\n');
  const faults = [{ call: 'rename', path: 'committed$', then }];
  const { status } = await world.cli(['update', 'a/f', '--also', 'b/f', '--', 'sed', '-i', '$a new'], { faults });
  expect(status).toBe('SIGKILL');
}

test('updateAll replaces, creates, removes and leaves files, as its function says', async ({ world }) => {
  const files = ['replaced', 'sub/created', 'removed', 'left'];
  for (const file of ['replaced', 'removed', 'left']) world.write(file, file);
  world.mkdir('sub');
  fs.chmodSync(world.path('replaced'), 0o640);
  const share = await world.open();
  const left = await share.updateAll(files, ([first, second]) => [`${first}!`, String(second), null, undefined]);
  expect(left).toEqual(['replaced!', 'undefined', undefined, 'left']);
  expect(contents(world, files)).toEqual(left);
  expect(fs.statSync(world.path('replaced'))).toMatchObject({ mode: 0o100640, nlink: 1 });
  expect(leftovers(world)).toEqual([]);
});

test('transfers between accounts in three processes keep the total, as readAll sees it', async ({ world }) => {
  const accounts = ['a/f', 'b/f', 'c'];
  for (const file of accounts) world.write(file, '100');
  const transfer = async ({ share, given }) => {
    for (let count = 0; count < 25; count++)
      await share.updateAll(given, ([from, to]) => [`${from - 1}`, `${Number(to) + 1}`]);
  };
  const writers = range(3).map((index) =>
    world.script(transfer, { given: [accounts[index], accounts[(index + 1) % 3]] }),
  );
  const share = await world.open();
  while (writers.some(({ isRunning }) => isRunning))
    expect((await share.readAll(accounts)).reduce((sum, text) => sum + Number(text), 0)).toBe(300);
  expect(await Promise.all(writers.map(({ exited }) => exited))).toEqual([0, 0, 0]);
  expect(contents(world, accounts)).toEqual(['100', '100', '100']);
});

test.for([
  ['a function that throws', PAIR, () => JSON.parse('{'), 'JSON'],
  ['too short a result', PAIR, () => ['one'], 'a list of 2'],
  ['a list that is changed and not returned', PAIR, (texts) => void (texts[0] = 'x'), 'returned nothing'],
  ['one file twice', ['a/f', 'b/../a/f'], () => ['x', 'y'], 'the same file'],
  ['a missing folder', ['a/f', 'c/f'], () => ['x', 'y'], '/c'],
  ['101 files', range(101).map(String), (texts) => texts, '1 to 100'],
])('updateAll changes nothing for %s', async ([, files, change, cause], { world }) => {
  for (const file of PAIR) world.write(file, 'old');
  await expect((await world.open()).updateAll(files, change)).rejects.toThrow(cause);
  expect(contents(world)).toEqual(['old', 'old']);
  expect(leftovers(world)).toEqual([]);
});

test('100 files change as one commit, also under a lock on one of them', async ({ world }) => {
  const [share, files] = [await world.open(), range(100).map(String)];
  await share.withLock('7', () => share.updateAll(files, () => files));
  expect(await share.readAll(files)).toEqual(files);
});

test('a change by a program that takes no lock restarts the whole commit', async ({ world }) => {
  for (const file of PAIR) world.write(file, 'old');
  await (
    await world.open()
  ).updateAll(PAIR, ([, second]) => {
    if (second === 'old') world.deliver('b/f', 'foreign');
    return [`copy of ${second}`, undefined];
  });
  expect(contents(world)).toEqual(['copy of foreign', 'foreign']);
});

describe('when a writer dies', () => {
  test('before its commit, neither file changes', async ({ world }) => {
    await dieCommitting(world, 'kill');
    expect(await (await world.open()).readAll(PAIR)).toEqual(['old\n', 'old\n']);
    expect(leftovers(world)).toEqual([]);
  });

  test('after its commit, read shows both changes at once', async ({ world }) => {
    await dieCommitting(world, 'killAfter');
    const share = await world.open();
    expect([await share.read('b/f'), await share.read('a/f')]).toEqual(['old\nnew\n', 'old\nnew\n']);
  });

  test.for(PAIR)('after its commit, the next user of %s finishes both', async (file, { world }) => {
    await dieCommitting(world, 'killAfter');
    await world.cli(['lock', file, 'true']);
    expect(contents(world)).toEqual(['old\nnew\n', 'old\nnew\n']);
    expect(leftovers(world)).toEqual([]);
  });

  test('after its commit, an agent finishes both', async ({ world }) => {
    await world.agent(world.config({ run: ['true'] }));
    await dieCommitting(world, 'killAfter');
    await until('nothing is left', () => world.read('b/f') !== 'old\n' && leftovers(world).length === 0);
    expect(contents(world)).toEqual(['old\nnew\n', 'old\nnew\n']);
  });

  test("after its commit, the first file's folder may be renamed", async ({ world }) => {
    await dieCommitting(world, 'killAfter');
    fs.renameSync(world.path('a'), world.path('moved'));
    world.mkdir('a');
    await world.cli(['lock', 'b/f', 'true']);
    expect(contents(world, ['moved/f', 'b/f', 'a/f'])).toEqual(['old\nnew\n', 'old\nnew\n', undefined]);
  });

  /** Puts the folders back as a backup has them, with the same times and other inodes. */
  const restore = (world, backup) =>
    execFileSync('sh', ['-c', `rm -r a b && cp -a ${backup}/a ${backup}/b .`], { cwd: world.path() });
  const backUp = (world, backup) =>
    execFileSync('sh', ['-c', `mkdir -p ${backup} && cp -a a b ${backup}`], { cwd: world.path() });

  test('after its commit, a restored copy of that moment is finished too', async ({ world }) => {
    await dieCommitting(world, 'killAfter');
    backUp(world, 'backup');
    restore(world, 'backup');
    await world.cli(['lock', 'a/f', 'true']);
    expect(contents(world)).toEqual(['old\nnew\n', 'old\nnew\n']);
    expect(world.list().filter((name) => /recovered|stage\//.test(name) && !name.startsWith('backup'))).toEqual([]);
  });

  test('after its commit, a plan that a mirror has kept does not undo later updates', async ({ world }) => {
    await dieCommitting(world, 'killAfter');
    backUp(world, 'mirror');
    const share = await world.open();
    await share.updateAll(PAIR, () => ['NEW\n', 'latest\n']);
    backUp(world, 'mirror');
    restore(world, 'mirror');
    expect([await share.read('a/f'), await share.read('b/f')]).toEqual(['NEW\n', 'latest\n']);
    await world.cli(['lock', 'a/f', 'true']);
    expect(contents(world)).toEqual(['NEW\n', 'latest\n']);
    expect(world.read('a/f.recovered~')).toBe('old\nnew\n');
  });

  test('after its commit, a file whose time alone has changed is still finished', async ({ world }) => {
    await dieCommitting(world, 'killAfter');
    fs.utimesSync(world.path('b/f'), 1, 1);
    await world.cli(['lock', 'a/f', 'true']);
    expect(contents(world)).toEqual(['old\nnew\n', 'old\nnew\n']);
  });

  test.runIf(isRoot)('before its commit, another user cannot commit in its name', async ({ world }) => {
    await dieCommitting(world, 'kill');
    const pending = world.path(leftovers(world).find((name) => name.endsWith('.pending')));
    fs.chownSync(pending, 5001, 5001);
    fs.renameSync(pending, pending.replace('.pending', '.committed'));
    await world.cli(['lock', 'b/f', 'true']);
    expect(contents(world)).toEqual(['old\n', 'old\n']);
  });
});

describe('update --also', () => {
  const update = (world, script, ...flags) =>
    world.cli(['update', ...flags, 'data', '--also', 'sums/data', '--', 'sh', '-c', script, 'sh']);

  test('commits a file and its new checksum', async ({ world }) => {
    world.write('data', 'b\na\n');
    world.mkdir('sums');
    expect(await update(world, 'sort -o "$1" "$1" && wc -c < "$1" > "$2"')).toMatchObject({ status: 0, stderr: '' });
    expect(contents(world, ['data', 'sums/data'])).toEqual(['a\nb\n', '4\n']);
  });

  test.for([
    ['fails', 'echo x > "$1"; exit 3', 3],
    ['empties a copy', 'echo x > "$1"; : > "$2"', 74],
    ['removes a copy', 'echo x > "$1"; rm "$2"', 74],
  ])('changes nothing if the command %s', async ([, script, status], { world }) => {
    for (const file of ['data', 'sums/data']) world.write(file, 'old');
    expect((await update(world, script)).status).toBe(status);
    expect(contents(world, ['data', 'sums/data'])).toEqual(['old', 'old']);
  });
});

describe('mv and rm', () => {
  test('a move whose target another program writes just after its commit keeps both, and says so', async ({
    world,
  }) => {
    world.write('a/f', 'moved');
    world.mkdir('b');
    const mover = world.start(['mv', 'a/f', 'b/f'], {
      faults: [{ call: 'rename', path: 'committed$', then: 'stopAfter' }],
    });
    await mover.stopped();
    world.write('b/f', 'foreign');
    expect(await mover.kill('SIGCONT')).toBe(79);
    expect(mover.stderr).toContain('b/f.recovered~');
    expect(contents(world, ['a/f', 'b/f', 'b/f.recovered~'])).toEqual([undefined, 'foreign', 'moved']);
  });

  test('a move keeps the file itself, and takes the place of another', async ({ world }) => {
    const { ino } = fs.statSync(world.write('a/f', 'moved'));
    world.write('b/f', 'old');
    expect((await world.cli(['mv', 'a/f', 'b'])).status).toBe(0);
    expect(contents(world)).toEqual([undefined, 'moved']);
    expect(fs.statSync(world.path('b/f'))).toMatchObject({ ino, nlink: 1 });
  });

  test.runIf(isRoot)('a move reaches another volume', async ({ world }) => {
    world.mkdir('b');
    world.mount(world.path('b'), '-t', 'tmpfs', 'tmpfs');
    world.write('a/f', 'moved');
    await (await world.open()).move('a/f', 'b/f');
    expect(contents(world)).toEqual([undefined, 'moved']);
  });

  test.for([
    ['link', 0, [undefined, 'moved']],
    ['rename', 79, ['moved', undefined]],
  ])('a move to a new name loses nothing if each %s to that name fails', async ([call, status, left], { world }) => {
    world.write('a/f', 'moved');
    world.mkdir('b');
    const faults = [{ call, path: '/b/f$', every: true, then: 'fail', errno: 'ENOSPC' }];
    expect((await world.cli(['mv', 'a/f', 'b/f'], { faults })).status).toBe(status);
    expect(contents(world)).toEqual(left);
    await world.cli(['lock', 'a/f', 'true']);
    expect(contents(world)).toEqual([undefined, 'moved']);
  });

  test.runIf(isRoot)("a move onto another user's file in a sticky folder is refused", async ({ world }) => {
    for (const name of [world.write('a/f', 'mine'), world.path('a')]) fs.chownSync(name, 5001, 5001);
    fs.chownSync(world.write('b/f', 'theirs'), 5002, 5002);
    fs.chmodSync(world.path('b'), 0o1777);
    expect(await world.startAs(5001, ['mv', 'a/f', 'b/f']).done).toMatchObject({
      status: 74,
      stderr: expect.stringContaining('sticky'),
    });
    expect(contents(world)).toEqual(['mine', 'theirs']);
  });

  test('a moved file is kept if its old folder is deleted before the move is finished', async ({ world }) => {
    world.write('a/f', 'moved');
    world.mkdir('b');
    await world.cli(['mv', 'a/f', 'b/f'], { faults: [{ call: 'rename', path: 'committed$', then: 'killAfter' }] });
    fs.rmSync(world.path('a'), { recursive: true });
    await world.cli(['lock', 'b/f', 'true']);
    expect(world.read('b/f.recovered~')).toBe('moved');
  });

  test('an absent file or a symlink is refused, and nothing changes', async ({ world }) => {
    fs.symlinkSync(world.write('real', 'kept'), world.path('link'));
    for (const command of [
      ['mv', 'absent', 'real'],
      ['rm', 'absent'],
      ['rm', 'link'],
      ['mv', 'link', 'other'],
    ])
      expect((await world.cli(command)).status, command.join(' ')).toBe(66);
    expect((await world.cli(['rm', '-f', 'absent'])).status).toBe(0);
    expect(world.list()).toEqual(['link', 'real']);
    expect(world.read('real')).toBe('kept');
  });

  test('remove tells whether there was a file', async ({ world }) => {
    world.write('f', 'x');
    const share = await world.open();
    expect(await Promise.all([share.remove('f'), share.remove('f')])).toEqual([true, false]);
    expect(world.read('f')).toBeUndefined();
  });

  test("a removal that wakes after its lock has gone does not take its successor's file", async ({ world }) => {
    world.write('f', 'old');
    const faults = [
      { call: 'rename', path: 'aside/f$', then: 'stop' },
      { call: 'rename', path: 'aside/f$', nth: 2, then: 'kill' },
    ];
    const late = world.start(['rm', 'f'], { faults });
    await late.stopped();
    await world.terminateHolders();
    await world.cli(['write', 'f'], { input: 'new' });
    expect(await late.kill('SIGCONT'), 'it starts again, under a new lock').toBe('SIGKILL');
    expect(world.read('f')).toBe('new');
  });

  test('a removal that dies halfway is undone', async ({ world }) => {
    world.write('f', 'kept');
    await world.cli(['rm', 'f'], { faults: [{ call: 'rename', path: 'aside/f$', then: 'killAfter' }] });
    expect(await (await world.open()).read('f')).toBe('kept');
  });

  test('a move that is finished late does not remove a new file of the old name', async ({ world }) => {
    world.write('a/f', 'moved');
    world.mkdir('b');
    await world.cli(['mv', 'a/f', 'b/f'], { faults: [{ call: 'rename', path: 'committed$', then: 'killAfter' }] });
    world.deliver('a/f', 'another');
    await world.cli(['lock', 'b/f', 'true']);
    expect(contents(world)).toEqual(['another', 'moved']);
  });
});
