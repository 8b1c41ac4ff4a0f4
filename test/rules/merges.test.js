import fs from 'node:fs';
import { expect } from 'vitest';
import { test } from '../support/world.js';

const KEPT = { mergeInto: 'ledger', onSuccess: 'keep' };
const DELETED = { mergeInto: 'ledger', onSuccess: 'delete', retry: { attempts: 1 } };

/** Lets a kept file grow by each piece in turn, with a merge after each. */
async function mergeGrowing(world, rule, pieces) {
  const config = world.config({ ...KEPT, ...rule });
  for (const piece of pieces) {
    fs.appendFileSync(world.path('in/log'), piece);
    await world.settled(config);
  }
}

test.for([
  ['at the end of a line', ['a\n', 'b\n', 'c\n'], 'a\nb\nc\n'],
  ['just before a newline', ['a', '\nb', '\r\nc\n'], 'a\nb\nc\n'],
  ['within a line', ['a\nfirst ha', 'lf\nb\n'], 'a\nfirst half\nb\n'],
  ['after a BOM', ['\ufeff', 'a\n'], 'a\n'],
])('a file that grows from a pause %s gives each record once', async ([, pieces, ledger], { world }) => {
  await mergeGrowing(world, {}, pieces);
  expect(world.read('ledger')).toBe(ledger);
});

test('the start of a line gives way to the whole line, even after other records', async ({ world }) => {
  await mergeGrowing(world, {}, ['first ha']);
  await world.cli(['append', 'ledger'], { input: 'other\n' });
  await mergeGrowing(world, {}, ['lf\n']);
  expect(world.lines('ledger')).toEqual(['other', 'first half']);
});

test('the start of a line is found after a rewrite, by the records before it', async ({ world }) => {
  const records = 'record\n'.repeat(50);
  await mergeGrowing(world, {}, [`${records}order 12`]);
  await world.cli(['update', 'ledger', '--', 'sed', '-e', '1i title', '-e', '$a order 12']);
  await mergeGrowing(world, {}, ['34\n']);
  expect(world.read('ledger')).toBe(`title\n${records}order 12\norder 1234\n`);
});

test("another's line that equals the start of ours stays, and the file is named until it is retried", async ({
  world,
}) => {
  await mergeGrowing(world, {}, ['order 12']);
  await world.cli(['mv', 'ledger', 'ledger.1']);
  await world.cli(['append', 'ledger'], { input: 'order 12\n' });
  fs.appendFileSync(world.path('in/log'), '34\n');
  await world.once(world.config(KEPT));
  expect((await world.cli(['failed'])).stdout).toMatch(/in\/log[^]*paused within a line/);
  await world.cli(['retry', 'in/log']);
  await world.settled(world.config(KEPT));
  expect((await world.cli(['failed'])).stdout).toContain('Nothing has failed');
  expect(world.lines('ledger')).toEqual(['order 12', 'order 1234']);
});

test('a version that does not start with the merged one is merged whole', async ({ world }) => {
  await mergeGrowing(world, {}, ['monday\n']);
  world.write('in/log', 'tuesday\nwednesday\n');
  await world.settled(world.config(KEPT));
  expect(world.lines('ledger')).toEqual(['monday', 'tuesday', 'wednesday']);
});

test('a file that is delivered again after its deletion is merged whole', async ({ world }) => {
  for (const content of ['a\n', 'a\nb\n']) {
    world.write('in/f', content);
    await world.settled(world.config(DELETED));
  }
  expect(world.lines('ledger')).toEqual(['a', 'a', 'b']);
});

test('a merge glues no records, and puts no BOM in mid-file', async ({ world }) => {
  world.write('ledger', 'one');
  world.write('in/f', '\ufefftwo');
  await world.settled(world.config(DELETED));
  expect(world.read('ledger')).toBe('one\ntwo\n');
});

test('text in a one-byte encoding is merged as it is', async ({ world }) => {
  world.write('in/f', Buffer.from('Müller\r\n', 'latin1'));
  await world.settled(world.config(DELETED));
  expect(fs.readFileSync(world.path('ledger'), 'latin1')).toBe('Müller\r\n');
});

test.for([
  ['binary', Buffer.from([0x89, 0x50, 0x4e, 0x47, 0x1a, 0x0a])],
  ['UTF-16', Buffer.from('\ufeffid\n', 'utf16le')],
  ['binary only far from its start', Buffer.from(`${'text\n'.repeat(1_000_000)}\0`)],
])('an arrival that is %s is refused, and stays', async ([, content], { world }) => {
  world.write('ledger', 'before\n');
  world.write('in/f', content);
  const { stdout, stderr } = await world.once(world.config(DELETED));
  expect(stdout + stderr).toContain('format: bytes');
  expect(world.list('in')).toEqual(['f']);
  expect(world.read('ledger')).toBe('before\n');
});

test('format: bytes appends exactly the new bytes', async ({ world }) => {
  await mergeGrowing(world, { format: 'bytes' }, ['\ufeffa\0', 'b']);
  expect(world.read('ledger')).toBe('\ufeffa\0b');
});

test('a filter gets only what is new in a growing file, and is told where that starts', async ({ world }) => {
  const filter = ['jq', '-c', '--slurpfile', 'new', '{path}', '. + [[$ENV.PATHLOCK_MERGED_BYTES, $new[]]]'];
  await mergeGrowing(world, { with: filter, initial: '[]' }, ['{"a":1}', '\n', '{"b":2}\n']);
  expect(world.read('ledger')).toBe('[["0",{"a":1}],["8",{"b":2}]]\n');
});

test("a file that grows after another rule's rewrite gives only its new bytes", async ({ world }) => {
  await mergeGrowing(world, {}, ['one\n']);
  await world.settled(world.config([KEPT, { update: ['sed', 's/^/> /'] }]));
  await mergeGrowing(world, {}, ['two\n']);
  expect(world.lines('ledger')).toEqual(['one', 'two']);
});

test.for([
  ['an append', { initial: 'header' }, 'header\n7\n'],
  ['a filter', { initial: '[]', with: ['jq', '-c', '--slurpfile', 'new', '{path}', '. + $new'] }, '[7]\n'],
])('%s starts an empty target from initial', async ([, rule, ledger], { world }) => {
  world.write('ledger', '');
  world.write('in/f', '7\n');
  await world.settled(world.config({ ...DELETED, ...rule }));
  expect(world.read('ledger')).toBe(ledger);
});

test('a filter that prints nothing has not merged its arrival', async ({ world }) => {
  world.write('in/f', '7\n');
  const config = world.config({ ...DELETED, with: ['jq', '--slurpfile', 'new', '{path}', '. + $new'] });
  const { status, stdout, stderr } = await world.once(config);
  expect(status).toBe(1);
  expect(stdout + stderr).toContain('initial');
  expect(world.list('in')).toEqual(['f']);
});
