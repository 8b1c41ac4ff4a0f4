import fs from 'node:fs';
import { expect } from 'vitest';
import { range, test } from '../support/world.js';

const HEADER = 'id,name,note\n';
const ROWS = '007, Zoë ,"a, b"\n1.50,"say ""hi""","two\nlines"\n';

/** Merges each file into a target of its own, which starts as `target`. */
async function mergeEach(world, files, target) {
  for (const [name, content] of Object.entries(files)) {
    world.write(`in/${name}/file.csv`, content);
    if (target) world.write(`out/${name}.csv`, target);
  }
  await world.once(
    world.config({ mergeInto: 'out/{reldir}.csv', format: 'csv', onSuccess: 'keep', onFailure: { moveTo: 'failed' } }),
  );
  const each = (read) => Object.fromEntries(Object.keys(files).map((name) => [name, read(name)]));
  return {
    targets: each((name) => world.read(`out/${name}.csv`)),
    errors: each((name) => world.read(`failed/${name}/file.csv.error`)),
  };
}

const allAre = (files, value) => Object.fromEntries(Object.keys(files).map((name) => [name, value]));
const endingWith = (newline) => (HEADER + ROWS).replace(/(?<!two)\n/g, newline);
const separatedBy = (mark) =>
  `id${mark}name${mark}note\n007${mark} Zoë ${mark}a, b\n1.50${mark}"say ""hi"""${mark}"two\nlines"\n`;

const SAVED = {
  plain: HEADER + ROWS,
  bom: `\ufeff${HEADER}${ROWS}`,
  crlf: endingWith('\r\n'),
  cr: endingWith('\r'),
  unended: HEADER + ROWS.trimEnd(),
  blankLines: `\n${HEADER}\n  \n${ROWS},,\n\n`,
  semicolons: separatedBy(';'),
  tabs: separatedBy('\t'),
  bars: separatedBy('|'),
  sepLine: `\ufeffsep=;\r\n${separatedBy(';')}`,
  allQuoted: '\ufeff"id","name","note"\n"007"," Zoë ","a, b"\n"1.50","say ""hi""","two\nlines"\n',
  padded: endingWith(',,\n'),
  joined: `${HEADER}${ROWS.replace('\n', '\n\ufeff"id","name","note"\n')}${HEADER}`,
  spacedHeader: `id, name , note\n${ROWS}`,
};

test('every ordinary way of saving a table gives the same rows', async ({ world }) => {
  const files = {
    ...SAVED,
    upperCase: HEADER.toUpperCase() + ROWS,
    reordered: 'note,id,name\n"a, b",007, Zoë \n"two\nlines",1.50,"say ""hi"""\n',
  };
  const { targets, errors } = await mergeEach(world, files, `${HEADER}0,first,\n`);
  expect([errors, targets]).toEqual([allAre(files, undefined), allAre(files, `${HEADER}0,first,\n${ROWS}`)]);
});

test('and the same new target', async ({ world }) => {
  expect((await mergeEach(world, SAVED)).targets).toEqual(allAre(SAVED, HEADER + ROWS));
});

test('rows take the layout of the target, even one that lacks its last newline', async ({ world }) => {
  const { targets } = await mergeEach(world, { a: 'id,name\n1,"a;b"\n' }, '\ufeffName;ID\r\nx;0');
  expect(targets.a).toBe('\ufeffName;ID\r\nx;0\r\n"a;b";1\r\n');
});

test('a file that does not fit fails at once with the cause, and leaves the target as it was', async ({ world }) => {
  const cases = {
    otherColumns: ['id,name,price\n1,a,2\n', 'its columns are ["id","name","price"]'],
    fewerColumns: ['id,name\n1,a\n', `the target's are ["id","name","note"]`],
    utf16: [Buffer.from(`\ufeff${HEADER}${ROWS}`, 'utf16le'), 'UTF-16'],
    latin1: [Buffer.from(HEADER + ROWS, 'latin1'), 'not UTF-8'],
    lateLatin1: [Buffer.from(`${HEADER}${'1,a,b\n'.repeat(300_000)}${ROWS}`, 'latin1'), 'not UTF-8'],
    title: [`Orders of March\n${HEADER}${ROWS}`, 'title'],
    paddedTitle: [`Orders of March,,\n${HEADER}${ROWS}`, 'title'],
    longRow: [`${HEADER}1,a,b\n2,a,b,c\n`, 'line 3 has 4 values'],
    cutShort: [`${HEADER}1,a,"b`, 'quote'],
    strayQuote: [`${HEADER}1,"open,5\n2,b,6\n3,"c",7\n`, 'line 4 has a stray quote'],
    unquotedTabs: ['id\tname\tnote\n1\t"Jumbo\t3\n2\tnut\t4\n3\tpipe 2"\t5\n', 'the 3 lines up to line 4'],
    joinedInOtherOrder: [`${HEADER}1,a,b\nname,id,note\nc,2,d\n`, 'line 3 repeats the header'],
    latin1Header: [Buffer.from('id,name,Größe\n', 'latin1'), 'not UTF-8'],
    workbook: [Buffer.from('504b030414000600', 'hex'), 'not text'],
  };
  const files = Object.fromEntries(Object.entries(cases).map(([name, [content]]) => [name, content]));
  const { targets, errors } = await mergeEach(world, files, HEADER);
  expect(targets).toEqual(allAre(files, HEADER));
  for (const [name, [, cause]] of Object.entries(cases)) expect(errors[name], name).toContain(cause);
});

test('first files that come together, with their columns in different orders, agree on one header', async ({
  world,
}) => {
  for (const index of range(40))
    world.write(`in/${index}.csv`, index % 2 ? `a,b\na${index},b${index}\n` : `b,a\nb${index},a${index}\n`);
  const config = world.config({ mergeInto: 'all.csv', format: 'csv', onSuccess: 'keep' });
  await Promise.all([world.settled(config), world.settled(config)]);
  const [header, ...rows] = world.lines('all.csv');
  expect(rows.sort()).toEqual(
    range(40)
      .map((index) => header.replace(/\w/g, `$&${index}`))
      .sort(),
  );
});

test('a file that grows after its merge adds only its new rows, and completes a row that was cut', async ({
  world,
}) => {
  const config = world.config({ mergeInto: 'all.csv', format: 'csv', onSuccess: 'keep' });
  world.write('in/a.csv', 'id;name\n1;one\n2;tw');
  await world.settled(config);
  fs.appendFileSync(world.path('in/a.csv'), 'o\n3;three\n');
  await world.settled(config);
  expect(world.read('all.csv')).toBe('id,name\n1,one\n2,two\n3,three\n');
});

test('a table that is too large for memory is merged whole', async ({ world }) => {
  const rows = range(100_000)
    .map((index) => `${index},"é\n${index}"\n`)
    .join('');
  expect((await mergeEach(world, { a: `id,note\n${rows}` })).targets.a === `id,note\n${rows}`).toBe(true);
});

test('quotes and separators inside values and names are kept', async ({ world }) => {
  const files = {
    inches: 'id,size\n1,5" nail\n2,"""x"" y"\n',
    name: 'id,"a;b;c"\n1,"x;y;z"\n',
    single: 'tags\n"a;b"\n',
  };
  expect((await mergeEach(world, files)).targets).toEqual({
    inches: 'id,size\n1,"5"" nail"\n2,"""x"" y"\n',
    name: files.name,
    single: files.single,
  });
});

test('a table with tabs that pathlock has written can be merged in its turn', async ({ world }) => {
  const table = 'item,note\n"24"" tv",new\n"27"" tv","""Best"" buy"\n';
  world.write('in/a.csv', table);
  const merging = (watch, mergeInto) => ({ watch, mergeInto, format: 'csv', onSuccess: 'keep' });
  fs.mkdirSync(world.path('tabs'));
  await world.settled(world.config([merging('in', 'tabs/all.tsv'), merging('tabs', 'all.csv')]));
  expect(world.read('all.csv')).toBe(table);
});

test('the start of a repeated header is withdrawn when the rest comes', async ({ world }) => {
  const config = world.config({ mergeInto: 'all.csv', format: 'csv', onSuccess: 'keep' });
  for (const text of ['id,name\n1,ann\nid,na', 'me\n', '2,bob\n']) {
    fs.appendFileSync(world.path('in/a.csv'), text);
    await world.settled(config);
  }
  expect(world.read('all.csv')).toBe('id,name\n1,ann\n2,bob\n');
});

test('a table with tabs gets quotes only where they are needed', async ({ world }) => {
  const { targets } = await mergeEach(world, { a: 'id,size\n1,"24"" screen"\n2,"""x"" y"\n3,"a\tb"\n' }, 'id\tsize\n');
  expect(targets.a).toBe('id\tsize\n1\t24" screen\n2\t"""x"" y"\n3\t"a\tb"\n');
});

test('a title or a row of values does not become the header of a new target', async ({ world }) => {
  const files = { title: `Sales,,2027-01-04\n${HEADER}${ROWS}`, padded: `Sales,,\n${HEADER}${ROWS}`, headless: ROWS };
  const { targets, errors } = await mergeEach(world, files);
  expect([targets, errors]).toEqual([allAre(files, undefined), allAre(files, expect.stringContaining('title'))]);
});

test('a file at the top does not go to a hidden target', async ({ world }) => {
  world.write('in/top.csv', HEADER + ROWS);
  await mergeEach(world, {});
  expect(world.read('failed/top.csv.error')).toContain('directly in the watched folder');
});
