import fc from 'fast-check';
import { expect } from 'vitest';
import { JsonDocument } from '../../dist/library/json-document.js';
import { test } from '../support/world.js';

test.for([
  [
    'numbers that JavaScript would write otherwise',
    '{"id": 18446744073709551615, "price": 1.50, "far": 1E400, "zero": -0.0, "n": 1}',
    (value) => ({ ...value, n: 2 }),
    '{"id": 18446744073709551615, "price": 1.50, "far": 1E400, "zero": -0.0, "n": 2}',
  ],
  [
    'the order of numeric keys',
    '{"20": "b", "3": "a"}',
    (value) => ({ ...value, 7: 'c' }),
    '{"20": "b", "3": "a", "7": "c"}',
  ],
  [
    'escapes and uneven spacing',
    '{ "name" :"caf\\u00e9",\n\n  "tags":[ 1,2 ],  "n": 1 }',
    (value) => Object.assign(value, { n: 2 }),
    '{ "name" :"caf\\u00e9",\n\n  "tags":[ 1,2 ],  "n": 2 }',
  ],
  [
    'the items of a list that has lost one and gained one',
    '[\n  {"a": 1.0},\n  {"b": 2.0},\n  {"c": 3.0}\n]\n',
    (list) => [...list.slice(1), 4],
    '[\n  {"b": 2.0},\n  {"c": 3.0},\n  4\n]\n',
  ],
  [
    'every digit of a value that it moves',
    '{"todo": [9007199254740993], "done": []}',
    ({ todo }) => ({ todo: [], done: todo }),
    '{"todo": [], "done": [9007199254740993]}',
  ],
  [
    'the other fields of items whose first field changes',
    '[{"n":1,"p":2.50},{"n":2,"p":3.10}]',
    (list) => list.map((item) => ({ ...item, n: item.n + 1 })),
    '[{"n":2,"p":2.50},{"n":3,"p":3.10}]',
  ],
  [
    'the decimals of an item that it moves',
    '{"todo":[{"price":19.90}],"done":[]}',
    ({ todo }) => ({ todo: [], done: todo }),
    '{"todo":[],"done":[{"price":19.90}]}',
  ],
  ['a large counter exact', '{"id":1234567890123456800}', (value) => (value.id++, value), '{"id":1234567890123456801}'],
])('updateJson keeps %s', async ([, before, change, after], { world }) => {
  world.write('f', before);
  await (await world.open()).updateJson('f', change);
  expect(world.read('f')).toBe(after);
});

test.for([
  ['returns a length', (list) => list.push(2), 'Return the document'],
  ['returns nothing', (list) => void list.push(2), 'Return the changed value'],
  ['adds to a missing field', (list) => [list[0].count + 1], 'missing field'],
  ['returns a Map', () => [new Map([['a', 1]])], 'object or an array'],
])('updateJson rejects a function that %s', async ([, change, hint], { world }) => {
  world.write('f', '[1]');
  await expect((await world.open()).updateJson('f', change)).rejects.toMatchObject({
    code: 'INVALID_ARGUMENT',
    hint: expect.stringContaining(hint),
  });
  expect(world.read('f')).toBe('[1]');
});

const plain = (value) => JSON.parse(JSON.stringify(value));
const { container } = fc.letrec((nested) => ({
  value: fc.oneof({ maxDepth: 3 }, fc.jsonValue({ maxDepth: 0 }), nested('container')),
  container: fc.oneof(
    fc.array(nested('value'), { maxLength: 4 }),
    fc.dictionary(fc.constantFrom('a', 'b', '0', '12', '"', '__proto__'), nested('value')),
  ),
}));
const indent = fc.constantFrom('', '  ', '\t');

test('any document, rewritten into any other, reads back as that one', () => {
  const property = fc.property(container, container, indent, (before, after, space) => {
    const document = new JsonDocument(JSON.stringify(before, undefined, space), 'f');
    expect(plain(JSON.parse(document.textFor(after)))).toEqual(plain(after));
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});

test('a change to one property leaves the text of any other', () => {
  const property = fc.property(container, container, indent, (kept, added, space) => {
    const text = JSON.stringify(kept, undefined, space);
    const document = new JsonDocument(`{"kept":  ${text}, "changed": 0}`, 'f');
    expect(document.textFor({ ...document.value, changed: added })).toContain(`{"kept":  ${text}, "changed": `);
  });
  fc.assert(property, { seed: 2, numRuns: 1000 });
});
