import { hash } from 'node:crypto';
import fs from 'node:fs';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { connect, OPENAPI } from '../support/api.js';
import { range, test } from '../support/world.js';

const served = async (world) => (await world.serve(), connect(world));
const MERGE = { 'content-type': 'application/merge-patch+json' };
const OLD = '{"old":1}';
const ETAG = `"${hash('sha256', OLD)}"`;

test('a body that a header makes a part, or wraps, is refused', async ({ world }) => {
  const { file, call, edit } = await served(world);
  world.write('f', OLD);
  const { hold } = await edit('g');
  for (const [status, headers, body = '{"new":2}'] of [
    [400, { 'content-range': 'bytes 5-13/14' }],
    [400, { range: 'bytes=5-' }],
    [400, { 'upload-offset': '5' }],
    [400, { 'x-http-method-override': 'DELETE' }],
    [415, { 'content-encoding': 'gzip' }, gzipSync('{"new":2}')],
    [415, { 'content-type': 'Multipart/Form-Data; boundary=x' }],
    [415, { 'content-transfer-encoding': 'base64' }],
    [501, { 'transfer-encoding': 'gzip, chunked' }],
  ]) {
    const answers = [await call('POST', `${hold}/commit`, body, headers)];
    for (const method of ['PUT', 'POST', 'PATCH'])
      answers.push(await file(method, 'f', body, { ...(method === 'PATCH' && MERGE), ...headers }));
    expect(
      answers.map((answer) => answer.status),
      JSON.stringify(headers),
    ).toEqual(Array(4).fill(status));
  }
  expect([world.read('f'), world.read('g')]).toEqual([OLD, undefined]);
});

test('JSON in another charset is refused, while a file may have any', async ({ world }) => {
  const { file, call } = await served(world);
  const latin = (type) => ({ 'content-type': `${type}; charset="ISO-8859-1"` });
  expect((await file('PATCH', 'f', '{"a":"Ã©"}', latin(MERGE['content-type']))).status).toBe(415);
  expect((await call('POST', '/v1/queues/q/messages', '"Ã©"', latin('application/json'))).status).toBe(415);
  expect((await file('PUT', 'f', Buffer.of(0xe9), latin('text/plain'))).status).toBe(201);
});

test('a patch that is sent with another method is not stored', async ({ world }) => {
  const { file } = await served(world);
  world.write('f', OLD);
  for (const method of ['PUT', 'POST']) expect((await file(method, 'f', '{"new":2}', MERGE)).status, method).toBe(415);
  expect(world.read('f')).toBe(OLD);
});

test.for([
  ['no body', '\r\n', '411', OLD],
  ['a stream that is empty', 'Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n', '411', OLD],
  ['a length of 0', 'Content-Length: 0\r\n\r\n', '204', ''],
])('a PUT empties a file only on purpose: %s', async ([, rest, status, left], { world }) => {
  const { socket } = await world.serve();
  world.write('f', OLD);
  const connection = net.connect(socket);
  connection.write(`PUT /v1/files${world.root}/f HTTP/1.1\r\nConnection: close\r\n${rest}`);
  expect([(await text(connection)).slice(9, 12), world.read('f')]).toEqual([status, left]);
});

test('conditions are judged as RFC 9110 has it', async ({ world }) => {
  const { file } = await served(world);
  const [earlier, same] = ['Sun, 01 Mar 2020 11:59:59 GMT', 'Sun, 01 Mar 2020 12:00:00 GMT'];
  for (const [headers, read, written] of [
    [{ 'if-match': ETAG }, 200, 204],
    [{ 'if-match': `"a,b", ${ETAG}` }, 200, 204],
    [{ 'if-match': `W/${ETAG}` }, 412, 412],
    [{ 'if-match': '"*"' }, 412, 412],
    [{ 'if-match': '' }, 412, 412],
    [{ 'if-none-match': `"other", W/${ETAG}` }, 304, 412],
    [{ 'if-none-match': '"other"' }, 200, 204],
    [{ 'if-none-match': '*' }, 304, 412],
    [{ 'if-match': '"other"', 'if-none-match': ETAG }, 412, 412],
    [{ 'if-unmodified-since': earlier }, 412, 412],
    [{ 'if-unmodified-since': 'Sunday, 01-Mar-20 11:59:59 GMT' }, 412, 412],
    [{ 'if-unmodified-since': 'Sun Mar  1 11:59:59 2020' }, 412, 412],
    [{ 'if-unmodified-since': 'Sun, 01 Mar 2020 12:59:59 +0100' }, 412, 412],
    [{ 'if-unmodified-since': 'no date' }, 200, 204],
    [{ 'if-unmodified-since': same }, 200, 204],
    [{ 'if-unmodified-since': earlier, 'if-match': ETAG }, 200, 204],
  ]) {
    fs.utimesSync(world.write('f', OLD), 0, Date.parse(same) / 1000 + 0.5);
    const statuses = [(await file('GET', 'f', '', headers)).status, (await file('PUT', 'f', 'new', headers)).status];
    expect([...statuses, world.read('f')], JSON.stringify(headers)).toEqual([
      read,
      written,
      written === 204 ? 'new' : OLD,
    ]);
  }
});

test('a condition is refused where it would not be judged', async ({ world }) => {
  const { call, edit } = await served(world);
  world.write('f', OLD);
  const move = { from: world.path('f'), to: world.path('g') };
  expect((await call('POST', '/v1/moves', move, { 'if-none-match': '*' })).status).toBe(400);
  expect((await edit('f', '', { 'if-match': '"other"' })).status).toBe(400);
  expect(world.list()).toEqual(['f']);
});

test.for([
  ['PUT', 204],
  ['POST', 204],
  ['PATCH', 200],
])('of many %s requests for a new file, the one that creates it gets 201', async ([method, later], { world }) => {
  await world.serve();
  const answers = await Promise.all(
    range(10).map(() => connect(world).file(method, 'f', '{}', method === 'PATCH' ? MERGE : {})),
  );
  expect(answers.map(({ status }) => status).sort()).toEqual([201, ...Array(9).fill(later)].sort());
});

test('a refusal says which methods and patches are taken', async ({ world }) => {
  const { file, call } = await served(world);
  expect(await file('OPTIONS', 'f')).toMatchObject({
    status: 405,
    headers: { allow: 'GET, HEAD, PUT, POST, PATCH, DELETE' },
  });
  expect((await call('GET', '/v1/moves')).headers.allow).toBe('POST');
  expect((await file('PATCH', 'f', '{}')).headers['accept-patch']).toContain(MERGE['content-type']);
});

test('each operation has an id of its own', () => {
  const operations = Object.values(OPENAPI.paths).flatMap((path) =>
    Object.values(path).filter((each) => each.responses),
  );
  const ids = new Set(operations.flatMap(({ operationId }) => operationId ?? []));
  expect(ids.size).toBe(operations.length);
});
