import { hash } from 'node:crypto';
import fs from 'node:fs';
import net from 'node:net';
import { describe, expect } from 'vitest';
import { createShare } from '../../dist/share/init.js';
import { connect } from '../support/api.js';
import { range, test, until } from '../support/world.js';

const served = async (world, options) => (await world.serve(options), connect(world));
const etagOf = (content) => `"${hash('sha256', content)}"`;
const MERGE = { 'content-type': 'application/merge-patch+json' };
const OPERATIONS = { 'content-type': 'Application/JSON-Patch+JSON; charset=utf-8' };

test('a file with any name is written, appended to, read and removed', async ({ world }) => {
  const { file } = await served(world);
  const name = 'a b?c#d%20;é\n.txt';
  expect(await file('GET', name)).toMatchObject({ status: 404, code: 'CANNOT_OPEN' });
  expect(await file('PUT', name, 'one\n')).toMatchObject({ status: 201, headers: { etag: etagOf('one\n') } });
  const { ino } = fs.statSync(world.path(name));
  await file('POST', name, 'two\n');
  expect(fs.statSync(world.path(name)).ino, 'appended in place').toBe(ino);
  const etag = etagOf('one\ntwo\n');
  expect(await file('GET', name)).toMatchObject({ text: 'one\ntwo\n', headers: { etag } });
  expect(await file('HEAD', name)).toMatchObject({ text: '', headers: { etag, 'content-length': '8' } });
  expect((await file('GET', name, '', { 'if-none-match': etag })).status).toBe(304);
  expect([(await file('DELETE', name)).status, (await file('DELETE', name)).status]).toEqual([204, 404]);
});

test.for(['PUT', 'POST', 'PATCH', 'DELETE'])('%s honours If-Match', async (method, { world }) => {
  const { file } = await served(world);
  const send = (etag) =>
    file(method, 'f', method === 'DELETE' ? '' : '{"b":2}', { ...(method === 'PATCH' && MERGE), 'if-match': etag });
  expect((await send('*')).status, 'absent').toBe(method === 'DELETE' ? 404 : 412);
  world.write('f', '{"a":1}');
  expect(await send(etagOf('other'))).toMatchObject({ status: 412, code: 'CONFLICT' });
  expect(world.read('f')).toBe('{"a":1}');
  expect((await send(`${etagOf('other')}, ${etagOf('{"a":1}')}`)).status).toBeLessThan(300);
  expect(world.read('f')).toBe({ PUT: '{"b":2}', POST: '{"a":1}{"b":2}', PATCH: '{"a":1,"b":2}' }[method]);
});

test('of writes that race on one condition, exactly one wins', async ({ world }) => {
  await world.serve();
  for (const [won, headers] of [
    [201, () => ({ 'if-none-match': '*' })],
    [204, () => ({ 'if-match': etagOf(world.read('f')) })],
  ]) {
    const [condition, round] = [headers(), Math.random()];
    const answers = await Promise.all(
      range(20).map((index) => connect(world).file('PUT', 'f', `${round} ${index}`, condition)),
    );
    expect(answers.map(({ status }) => status).sort()).toEqual([won, ...Array(19).fill(412)]);
    expect(world.read('f')).toBe(`${round} ${answers.findIndex(({ status }) => status === won)}`);
  }
});

describe('PATCH', () => {
  const TEXT = '\ufeff{\r\n\t"id": 12345678901234567890,\r\n\t"price": 1.50,\r\n\t"tags": ["a", "b"]\r\n}\r\n';
  test.for([
    ['a merge patch', MERGE, '{"tags":null,"rate":2.0}', TEXT.replace('"tags": ["a", "b"]', '"rate": 2.0')],
    [
      'a key named __proto__',
      MERGE,
      '{"tags":null,"__proto__":1}',
      TEXT.replace('"tags": ["a", "b"]', '"__proto__": 1'),
    ],
    [
      'operations',
      OPERATIONS,
      `[{"op":"test","path":"/price","value":1.500},{"op":"test","path":"/id","value":12345678901234567890},
        {"op":"copy","from":"/id","path":"/tags/-"},{"op":"add","path":"/tags/-","value":0.12345678901234567891}]`,
      TEXT.replace('"b"', '"b", 12345678901234567890, 0.12345678901234567891'),
    ],
  ])('with %s keeps all other text and every digit', async ([, type, patch, expected], { world }) => {
    world.write('f', TEXT);
    const { status, headers } = await (await served(world)).file('PATCH', 'f', patch, type);
    expect([status, world.read('f'), headers.etag]).toEqual([200, expected, etagOf(expected)]);
  });

  test('that cannot be applied changes nothing', async ({ world }) => {
    const { file } = await served(world);
    world.write('f', TEXT);
    const removal = { op: 'remove', path: '/id' };
    for (const [status, body, type] of [
      [409, [removal, { op: 'test', path: '/price', value: 2 }], OPERATIONS],
      [409, [removal, { op: 'remove', path: '/tags/2' }], OPERATIONS],
      [409, [{ op: 'add', path: '/__proto__/x', value: 1 }], OPERATIONS],
      [400, [{ op: 'rename', path: '/id' }], OPERATIONS],
      [400, [null], OPERATIONS],
      [400, removal, OPERATIONS],
      [400, '{"a":', MERGE],
      [400, `${'['.repeat(100_000)}${']'.repeat(100_000)}`, MERGE],
      [415, '{}', { 'content-type': 'application/json' }],
    ])
      expect((await file('PATCH', 'f', body, type)).status, JSON.stringify(body).slice(0, 80)).toBe(status);
    expect(world.read('f')).toBe(TEXT);
    world.write('f', 'no JSON');
    expect(await file('PATCH', 'f', '{}', MERGE)).toMatchObject({ status: 422, code: 'INVALID_CONTENT' });
  });

  test('from many clients loses nothing, and shares commits', async ({ world }) => {
    const server = await world.serve({ faults: [{ call: 'rename', every: true, then: 'lag', ms: 20 }] });
    world.write('f', '{}');
    await Promise.all(range(100).map((index) => connect(world).file('PATCH', 'f', { [`k${index}`]: index }, MERGE)));
    expect(Object.keys(JSON.parse(world.read('f')))).toHaveLength(100);
    expect(server.stderr.match(/FAULT/g).length).toBeLessThan(50);
  });
});

test("only the named shares can be reached, and never pathlock's own files", async ({ world }) => {
  const { call, file } = await served(world);
  const other = `${world.top}/share2`;
  createShare(other, (await world.sql('select id from pathlock.meta'))[0].id);
  world.write(`${other}/secret`, 'secret');
  fs.symlinkSync(other, world.path('out'));
  fs.symlinkSync('.pathlock/share.json', world.path('marker'));
  world.write('f', 'x');
  const marker = world.read('.pathlock/share.json');
  for (const name of [
    '../share2/secret',
    'out/secret',
    '.pathlock/share.json',
    'd/../.PATHLOCK/share.json',
    'marker',
  ]) {
    const path = `${world.root}/${name}`;
    const answers = [
      ...(await Promise.all(['GET', 'PUT', 'POST', 'DELETE'].map((method) => file(method, name)))),
      await call('POST', `/v1/edits${path}`),
      await call('POST', '/v1/edits', { paths: [world.path('f'), path] }),
      await call('POST', '/v1/reads', { paths: [path] }),
      await call('POST', '/v1/moves', { from: path, to: world.path('g') }),
      await call('POST', '/v1/moves', { from: world.path('f'), to: path }),
    ];
    expect(
      answers.filter(({ status }) => ![400, 403, 409].includes(status)),
      name,
    ).toEqual([]);
  }
  expect(await call('GET', `/v1/files${other}/secret`)).toMatchObject({ status: 403, code: 'NOT_A_SHARE' });
  expect([world.read(`${other}/secret`), world.read('.pathlock/share.json')]).toEqual(['secret', marker]);
});

test('a slow upload or download holds nothing, and one that is cut off writes nothing', async ({ world }) => {
  const server = await world.serve();
  const { file } = connect(world);
  world.write('f', Buffer.alloc(4 << 20));
  const start = (head) => ((socket) => (socket.write(head), socket))(net.connect(server.socket));
  const download = start(`GET /v1/files${world.root}/f HTTP/1.1\r\n\r\n`);
  await until('the download has begun', () => download.read(1));
  const upload = start(`PUT /v1/files${world.root}/f HTTP/1.1\r\nContent-Length: 300000\r\n\r\n${'x'.repeat(200_000)}`);
  const spools = () =>
    fs.readdirSync(`/proc/${server.pid}/fd`).filter((fd) => linkOf(`/proc/${server.pid}/fd/${fd}`).includes('deleted'));
  await until('both are spooled', () => spools().length === 2);
  expect((await file('PUT', 'f', 'quick', {}, '?timeout=0')).status).toBe(204);
  for (const socket of [upload, download]) socket.destroy();
  await until('both are freed', () => spools().length === 0);
  expect([world.read('f'), server.stderr]).toEqual(['quick', '']);
});

function linkOf(path) {
  try {
    return fs.readlinkSync(path);
  } catch {
    return '';
  }
}

test('several files are read, edited and moved together', async ({ world }) => {
  const { call } = await served(world);
  world.write('a', 'one');
  const paths = ['a', 'b'].map((name) => world.path(name));
  const { json, hold } = await call('POST', '/v1/edits', { paths });
  expect(json).toEqual({ texts: ['one', null] });
  expect((await call('POST', `${hold}/commit`, { texts: ['too few'] })).status).toBe(400);
  expect((await call('POST', `${hold}/commit`, { texts: [null, 'two'] })).status).toBe(204);
  expect((await call('POST', '/v1/reads', { paths })).json).toEqual({ texts: [null, 'two'] });
  await call('POST', '/v1/moves', { from: paths[1], to: paths[0] });
  expect([world.read('a'), world.read('b')]).toEqual(['two', undefined]);
});
