// On NFS and libfuse, a rename over an open file takes that file's name away first, even if the rename then fails.
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { pretend } from '../support/pretend.js';
import { test as base } from '../support/world.js';

const AT_RENAME = { call: 'rename', path: '/share/f$' };
const CANNOT_LINK = { call: 'link', path: 'stage/', every: true, then: 'fail', errno: 'EPERM' };
const DAY_SECONDS = 86_400;

const add = (world, line, ...faults) =>
  world.script(async ({ share, given }) => void (await share.update('f', (text) => `${text ?? ''}${given}\n`)), {
    given: line,
    faults: [...pretend('nfs'), ...faults],
  });

async function displacedWriter(world, ...faults) {
  world.write('f', 'first\n');
  const late = add(world, 'late', { ...AT_RENAME, then: 'stop', hides: true }, ...faults);
  await late.stopped();
  await world.terminateHolders();
  return late;
}

function ageStagedNames(world, days) {
  const time = Date.now() / 1000 - days * DAY_SECONDS;
  for (const name of world.list().filter((each) => each.includes('stage/')))
    fs.utimesSync(world.path(name), time, time);
}

describe.for([
  ['on the general path', 2],
  ['in a quick attempt', 3],
])('%s', ([, format]) => {
  const test = base.extend({ format: [({ world }, use) => use(world.useFormat(format)), { auto: true }] });
  // The evictor of a quick attempt that has hidden its target has only the new version to put back.
  const afterCrash = format === 3 ? 'first\ndead\n' : 'first\n';

  describe("a displaced writer that hides its successor's version", () => {
    test.for([
      ['with links', []],
      ['where no file can be linked', [CANNOT_LINK]],
    ])('puts it back, %s', async ([, faults], { world }) => {
      const late = await displacedWriter(world, ...faults);
      for (const line of ['second', 'third']) expect(await add(world, line, ...faults).exited).toBe(0);
      expect(await late.kill('SIGCONT')).toBe(0);
      expect(world.lines('f')).toEqual(['first', 'second', 'third', 'late']);
      expect(world.list()).toEqual(['f']);
    });

    test('and then dies leaves it to the next reader', async ({ world }) => {
      const late = await displacedWriter(world, { call: 'rmdir', path: 'aside', then: 'kill' });
      await add(world, 'second').exited;
      expect(await late.kill('SIGCONT')).toBe('SIGKILL');
      expect(world.read('f')).toBeUndefined();
      expect(await (await world.open()).read('f')).toBe('first\nsecond\n');
    });
  });

  test.for([
    ['writer', (world) => add(world, 'next').exited.then(() => world.read('f')), 'next\n'],
    [
      'writer that may not link',
      (world) => add(world, 'next', CANNOT_LINK).exited.then(() => world.read('f')),
      'next\n',
    ],
    ['reader', (world) => world.cli(['read', 'f']).then(({ stdout }) => stdout), ''],
    ['holder of its lock', (world) => world.cli(['lock', 'f', 'cat', 'f']).then(({ stdout }) => stdout), ''],
  ])('after a crash between the two steps, the next %s finds the file', async ([, use, added], { world }) => {
    world.write('f', 'first\n');
    await add(world, 'dead', { ...AT_RENAME, then: 'kill', hides: true }).exited;
    expect(world.read('f')).toBeUndefined();
    ageStagedNames(world, 60);
    expect(await use(world)).toBe(afterCrash + added);
  });

  test('an ordinary update never takes the name away', async ({ world }) => {
    world.write('f', 'first\n');
    const renamesAway = { call: 'rename|unlink', path: '^[^ ]*/share/f( |$)', then: 'kill' };
    expect(await add(world, 'next', renamesAway).exited).toBe(0);
    expect(world.list()).toEqual(['f']);
  });

  describe('while the fate of a displaced writer is unknown', () => {
    test('a file that is rotated is not put back', async ({ world }) => {
      await displacedWriter(world);
      await add(world, 'second').exited;
      fs.renameSync(world.path('f'), world.path('f.1'));
      await add(world, 'third').exited;
      expect([world.lines('f.1'), world.lines('f')]).toEqual([['first', 'second'], ['third']]);
    });

    test('a missing file is put back only once', async ({ world }) => {
      await displacedWriter(world);
      await add(world, 'second').exited;
      ageStagedNames(world, 6);
      const share = await world.open();
      for (const expected of ['first\nsecond\n', undefined]) {
        fs.unlinkSync(world.path('f'));
        expect(await share.read('f')).toBe(expected);
      }
    });
  });

  describe('a file that is deleted on purpose stays deleted', () => {
    test('after a writer died just past its rename', async ({ world }) => {
      world.write('f', 'first\n');
      await add(world, 'landed', { ...AT_RENAME, then: 'killAfter' }).exited;
      fs.unlinkSync(world.path('f'));
      await add(world, 'fresh').exited;
      expect([world.lines('f'), world.list()]).toEqual([['fresh'], ['f']]);
    });

    test('once a displaced writer is known to have exited', async ({ world }) => {
      await (await displacedWriter(world)).kill();
      await add(world, 'second').exited;
      fs.unlinkSync(world.path('f'));
      expect(await (await world.open()).read('f')).toBeUndefined();
    });

    test('once a tombstone is over seven days old, though a backup lies beside it', async ({ world }) => {
      await displacedWriter(world);
      await add(world, 'second').exited;
      ageStagedNames(world, 8);
      fs.unlinkSync(world.path('f'));
      expect((await world.cli(['read', 'f'])).stdout).toBe('');
      expect(world.list()).toEqual([]);
    });

    test('when a rule deletes it while a displaced writer is still frozen', async ({ world }) => {
      await displacedWriter(world);
      await world.settled(world.config({ watch: world.root, include: ['f'], run: ['true'], onSuccess: 'delete' }));
      expect(await (await world.open()).read('f')).toBeUndefined();
    });
  });

  test('an old tombstone goes, with its backup, at any update in the folder', async ({ world }) => {
    await displacedWriter(world);
    await add(world, 'second').exited;
    ageStagedNames(world, 8);
    await world.cli(['write', 'other'], { input: 'x' });
    expect(world.list().filter((name) => name.includes('stage/'))).toEqual([]);
  });
});

describe('a quick attempt', () => {
  const test = base;

  test.for([
    ['with a link', []],
    ['with a copy', [CANNOT_LINK]],
  ])('that is put in place by its evictor, %s, is acknowledged and not repeated', async ([, faults], { world }) => {
    world.write('f', 'first\n');
    const late = add(world, 'late', { ...AT_RENAME, then: 'stop' });
    await late.stopped();
    fs.unlinkSync(world.path('f'));
    await world.terminateHolders();
    await add(world, 'second', ...faults).exited;
    expect([await late.kill('SIGCONT'), world.lines('f')]).toEqual([0, ['first', 'late', 'second']]);
  });

  test('that a backup tool has linked is not taken for one that has landed', async ({ world }) => {
    const late = await displacedWriter(world);
    fs.linkSync(world.path(world.list().find((name) => name.endsWith('-q'))), `${world.top}/snapshot`);
    await add(world, 'second').exited;
    expect([await late.kill('SIGCONT'), world.lines('f')]).toEqual([0, ['first', 'second', 'late']]);
  });

  test('is not put in place by a writer of an absent name that differs only in case', async ({ world }) => {
    world.write('f', 'first\n');
    const late = add(world, 'late', { ...AT_RENAME, then: 'stop' });
    await late.stopped();
    await world.terminateHolders();
    await world.cli(['write', 'F'], { input: 'other\n' });
    expect([await late.kill('SIGCONT'), world.lines('f'), world.lines('F')]).toEqual([0, ['first', 'late'], ['other']]);
  });

  test('whose write was cut short does not take the place of a deleted file', async ({ world }) => {
    world.write('f', 'x'.repeat(8190));
    await add(world, 'dead', { call: 'write', then: 'kill' }).exited;
    fs.writeFileSync(world.path(world.list().find((name) => name.endsWith('-q'))), 'x'.repeat(4096));
    fs.unlinkSync(world.path('f'));
    expect(await (await world.open()).read('f')).toBeUndefined();
  });

  test('links a backup itself if its content could pass for a write that was cut short', async ({ world }) => {
    const old = 'x'.repeat(512 - 'dead\n'.length);
    world.write('f', old);
    await add(world, 'dead', { ...AT_RENAME, then: 'kill', hides: true }).exited;
    expect(await (await world.open()).read('f')).toBe(old);
  });

  test('that is evicted before it writes leaves no tombstone', async ({ world }) => {
    world.write('f', 'first\n');
    const late = add(world, 'late', { call: 'readdir', path: 'stage', then: 'stop' });
    await late.stopped();
    await world.terminateHolders();
    await add(world, 'second').exited;
    await late.kill('SIGCONT');
    expect([world.lines('f'), world.list()]).toEqual([['first', 'second', 'late'], ['f']]);
  });
});
