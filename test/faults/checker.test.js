import { expect, test } from 'vitest';
import { check, observeRead, violationsIn } from '../support/checker.js';

const append = (value, outcome, start) => ({ file: 'f', value, outcome, start, end: start + 1 });
const HISTORY = [
  append('a', 'acknowledged', 0),
  append('b', 'acknowledged', 2),
  append('no', 'refused', 4),
  append('maybe', 'unknown', 6),
];

test.for([
  ['a\nb\n', 'a\nb\n', {}],
  ['a\nb\nmaybe\nin-flight\n', 'a\nb\n', {}],
  ['a\n', 'a\n', { lost: 1 }],
  ['a\nb\nb\n', 'a\nb\nb\n', { doubled: 1 }],
  ['a\nb\nno\n', 'a\nb\n', { ghosts: 1 }],
  ['b\na\n', 'b\na\n', { misordered: 1 }],
  ['a\nb\n', 'a\nb', { torn: 1 }],
  ['a\nb\n', 'a\n', { stale: 1 }],
])('the checker judges a file of %j with a late read of %j', async ([content, read, expected]) => {
  expect(violationsIn(check([...HISTORY, await observeRead('f', () => read)], () => content))).toEqual(expected);
});
