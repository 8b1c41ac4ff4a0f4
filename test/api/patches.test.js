import fs from 'node:fs';
import { expect } from 'vitest';
import { connect } from '../support/api.js';
import { PROJECT } from '../support/child.js';
import { range, test } from '../support/world.js';

const served = async (world, options) => (await world.serve(options), connect(world));
const MERGE = { 'content-type': 'application/merge-patch+json' };
const OPERATIONS = { 'content-type': 'application/json-patch+json' };

test.for(['tests', 'spec_tests'])('the public json-patch-tests pass, the disabled too: %s', async (name, { world }) => {
  const { file } = await served(world);
  const source = fs.readFileSync(`${PROJECT}/node_modules/json-patch-test-suite/${name}.json`, 'utf8');
  // One patch has two members named "op", which would not survive being parsed here.
  const cases = JSON.parse(source.replace(/("op": "add"[^{}]*)"op"/g, '$1"second op"')).filter(({ patch }) => patch);
  expect(cases.length).toBeGreaterThan(15);
  for (const { doc, patch, expected, error } of cases) {
    const body = JSON.stringify(patch).replace('second op', 'op');
    world.write('f', JSON.stringify(doc));
    const { status } = await file('PATCH', 'f', body, OPERATIONS);
    expect(error ? [400, 409] : [200], body).toContain(status);
    if (error || expected !== undefined) expect(JSON.parse(world.read('f')), body).toEqual(error ? doc : expected);
  }
});

test('what RFC 6901 and RFC 6902 make an error changes nothing', async ({ world }) => {
  const { file } = await served(world);
  const document = '{"list":[[1],[2]],"text":"abc","big":9007199254740993,"none":null}';
  world.write('f', document);
  for (const [status, operation] of [
    [400, { op: 'move', from: '/list/0', path: '/list/0/0' }],
    [400, { op: 'move', from: '', path: '/all' }],
    [400, { op: 'add', path: 'list', value: 1 }],
    [400, { op: 'add', path: '/a~2', value: 1 }],
    [400, { op: 'add', path: '/a~', value: 1 }],
    [400, { op: 'add', path: null, value: 1 }],
    [400, { op: '_get', path: '/text' }],
    [400, { op: 'remove', path: '' }],
    [409, { op: 'move', from: '/list/0', path: '/list/2' }],
    [409, { op: 'move', from: '/gone', path: '/gone' }],
    [409, { op: 'copy', from: '/gone', path: '' }],
    [409, { op: 'copy', from: '/list/-', path: '/last' }],
    [409, { op: 'copy', from: '/list/length', path: '/count' }],
    [409, { op: 'copy', from: '/text/0', path: '/letter' }],
    [409, { op: 'copy', from: '/constructor', path: '/c' }],
    ...['', '00', '-1', '+1', '1.0', ' 1', '3'].map((index) => [409, { op: 'add', path: `/list/${index}`, value: 1 }]),
    [409, { op: 'add', path: '/none/a', value: 1 }],
    [409, { op: 'replace', path: '/list/-', value: 1 }],
    [409, { op: 'test', path: '/gone', value: null }],
    [409, { op: 'test', path: '/big', value: 9007199254740992 }],
    [409, { op: 'test', path: '/list/0', value: { 0: 1 } }],
  ])
    expect((await file('PATCH', 'f', [operation], OPERATIONS)).status, JSON.stringify(operation)).toBe(status);
  expect(world.read('f')).toBe(document);
});

test('numbers that round to the same double are told apart', async ({ world }) => {
  const { file } = await served(world);
  const [early, late] = ['1700000000.123456789', '1700000000.123456799'];
  for (const [before, patch, status, after = before] of [
    [`{"at":${early}}`, `{"at":${late}}`, 200, `{"at":${late}}`],
    [`[${early},${late}]`, '[{"op":"remove","path":"/0"}]', 200, `[${late}]`],
    [`[${early},${late}]`, '[{"op":"move","from":"/0","path":"/1"}]', 200, `[${late},${early}]`],
    [`[${early}]`, `[{"op":"test","path":"/0","value":${late}}]`, 409],
    [`[${early}]`, `[{"op":"test","path":"/0","value":${early}00e0}]`, 200],
    ['[1e400]', '[{"op":"test","path":"/0","value":2e400}]', 409],
    ['[1e23]', `[{"op":"test","path":"/0","value":1${'0'.repeat(23)}}]`, 200],
    ['["1"]', '[{"op":"test","path":"/0","value":1}]', 409],
  ]) {
    world.write('f', before);
    const answer = await file('PATCH', 'f', patch, patch[0] === '[' ? OPERATIONS : MERGE);
    expect([answer.status, world.read('f')], patch).toEqual([status, after]);
  }
});

test('any JSON value can be a document, or take the place of one', async ({ world }) => {
  const { file } = await served(world);
  for (const [before, patch, type, after] of [
    ['{"a":1}', '"text"', MERGE, '"text"'],
    ['{"a":1}', 'null', MERGE, 'null'],
    ['[1]', '{"a":{"b":null}}', MERGE, '{"a":{}}'],
    ['{"a":1}', '[{"op":"replace","path":"","value":2.50}]', OPERATIONS, '2.50'],
    ['null', '[{"op":"test","path":"","value":null}]', OPERATIONS, 'null'],
    ['{}', '[{"op":"add","path":"/__proto__","value":1}]', OPERATIONS, '{"__proto__":1}'],
    ['{"~1":1}', '[{"op":"move","from":"/~01","path":"/~1"}]', OPERATIONS, '{"/":1}'],
  ]) {
    world.write('f', before);
    const { status } = await file('PATCH', 'f', patch, type);
    expect([status, world.read('f').replace(/\s/g, '')], patch).toEqual([200, after]);
  }
});

test.for([
  ['doubles the document again and again', range(60).map(() => ({ op: 'copy', from: '', path: '/-' }))],
  [
    'nests it without end',
    range(30_000).flatMap(() => [
      { op: 'add', path: '/0', value: [] },
      { op: 'move', from: '/1', path: '/0/0' },
    ]),
  ],
])('a patch that %s is refused', async ([, patch], { world }) => {
  world.write('f', '[[]]');
  expect(await (await served(world)).file('PATCH', 'f', patch, OPERATIONS)).toMatchObject({ code: 'OVER_LIMIT' });
  expect(world.read('f')).toBe('[[]]');
});

test("one client's large patch does not cost another its lock", async ({ world }) => {
  const server = await world.serve({ env: { PATHLOCK_LEASE: '3s' } });
  const holder = world.python(
    `
    with share.lock("report"):
        print("held")
        input()`,
    { env: { PATHLOCK_SOCKET: server.socket } },
  );
  await holder.prints('held');
  const members = (value) => `{${range(400_000).map((index) => `"key${index}":${value}`)}}`;
  world.write('f', members('1.0'));
  expect((await connect(world).file('PATCH', 'f', members('2.0'), MERGE)).status).toBe(200);
  holder.process.stdin.end('\n');
  expect(await holder.done).toMatchObject({ status: 0, stderr: '' });
  expect(world.read('f') === members('2.0')).toBe(true);
});
