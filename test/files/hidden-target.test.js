// On NFS and libfuse, a rename over an open file takes that file's name away first, even if the rename then fails.
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { pretend } from '../support/pretend.js';
import { test as base } from '../support/world.js';

const test = base.extend({ format: [({ world }, use) => use(world.useFormat1()), { auto: true }] });

const AT_RENAME = { call: 'rename', path: '/share/f$' };
const CANNOT_LINK = { call: 'link', path: 'stage/', every: true, then: 'fail', errno: 'EPERM' };

const append = (world, line, ...faults) =>
  world.start(['append', 'f'], { input: `${line}\n`, faults: [...pretend('nfs'), ...faults] });

async function displacedWriter(world, ...faults) {
  world.write('f', 'first\n');
  const late = append(world, 'late', { ...AT_RENAME, then: 'stop', hides: true }, ...faults);
  await late.stopped();
  await world.terminateHolders();
  return late;
}

describe("a displaced writer that hides its successor's version", () => {
  test.for([
    ['with links', []],
    ['where no file can be linked', [CANNOT_LINK]],
  ])('puts it back, %s', async ([, faults], { world }) => {
    const late = await displacedWriter(world, ...faults);
    for (const line of ['second', 'third']) expect(await append(world, line, ...faults).exited).toBe(0);
    expect(await late.kill('SIGCONT')).toBe(0);
    expect(world.lines('f')).toEqual(['first', 'second', 'third', 'late']);
    expect(world.list()).toEqual(['f']);
  });

  test('and then dies leaves it to the next reader', async ({ world }) => {
    const late = await displacedWriter(world, { call: 'rmdir', path: 'aside', then: 'kill' });
    await append(world, 'second').exited;
    expect(await late.kill('SIGCONT')).toBe('SIGKILL');
    expect(world.read('f')).toBeUndefined();
    expect(await (await world.open()).read('f')).toBe('first\nsecond\n');
  });
});

test.for([
  ['writer', (world) => append(world, 'next').exited.then(() => world.read('f')), 'first\nnext\n'],
  ['holder of its lock', (world) => world.cli(['lock', 'f', 'cat', 'f']).then(({ stdout }) => stdout), 'first\n'],
])('after a crash between the two steps, the next %s finds the file', async ([, use, expected], { world }) => {
  world.write('f', 'first\n');
  await append(world, 'dead', { ...AT_RENAME, then: 'kill', hides: true }).exited;
  expect(world.read('f')).toBeUndefined();
  expect(await use(world)).toBe(expected);
});

test('an ordinary update never takes the name away', async ({ world }) => {
  world.write('f', 'first\n');
  const renamesAway = { call: 'rename|unlink', path: '^[^ ]*/share/f( |$)', then: 'kill' };
  expect(await append(world, 'next', renamesAway).exited).toBe(0);
  expect(world.list()).toEqual(['f']);
});

describe('while the fate of a displaced writer is unknown', () => {
  test('a file that is rotated is not put back', async ({ world }) => {
    await displacedWriter(world);
    await append(world, 'second').exited;
    fs.renameSync(world.path('f'), world.path('f.1'));
    await append(world, 'third').exited;
    expect([world.lines('f.1'), world.lines('f')]).toEqual([['first', 'second'], ['third']]);
  });

  test('a missing file is put back only once', async ({ world }) => {
    await displacedWriter(world);
    await append(world, 'second').exited;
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
    await append(world, 'landed', { ...AT_RENAME, then: 'killAfter' }).exited;
    fs.unlinkSync(world.path('f'));
    await append(world, 'fresh').exited;
    expect([world.lines('f'), world.list()]).toEqual([['fresh'], ['f']]);
  });

  test('once a displaced writer is known to have exited', async ({ world }) => {
    await (await displacedWriter(world)).kill();
    await append(world, 'second').exited;
    fs.unlinkSync(world.path('f'));
    expect(await (await world.open()).read('f')).toBeUndefined();
  });

  test('when a rule deletes it while a displaced writer is still frozen', async ({ world }) => {
    await displacedWriter(world);
    await world.settled(world.config({ watch: world.root, include: ['f'], run: ['true'], onSuccess: 'delete' }));
    expect(await (await world.open()).read('f')).toBeUndefined();
  });
});
