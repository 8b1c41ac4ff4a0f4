import { describe, expect } from 'vitest';
import { connect } from '../support/api.js';
import { range, test, until } from '../support/world.js';

const SHORT_LEASE = { env: { PATHLOCK_LEASE: '2s' } };
const LOST = { status: 410, code: 'LOCK_LOST' };

test('an edit commits or leaves its file, and delays only that file', async ({ world }) => {
  await world.serve();
  const [one, other] = [connect(world), connect(world)];
  const first = await one.edit('f');
  expect(first.headers['pathlock-exists']).toBe('false');
  expect(await other.file('PUT', 'f', 'x', {}, '?timeout=0.05')).toMatchObject({ status: 423, code: 'TIMEOUT' });
  expect((await other.file('PUT', 'g', 'x', {}, '?timeout=0')).status).toBe(201);
  expect((await other.file('PUT', 'f', 'x', { 'pathlock-locks': first.hold })).code).toBe('NESTED_LOCK');
  expect((await one.call('POST', `${first.hold}/commit`, 'new')).status).toBe(204);
  expect(await one.call('POST', `${first.hold}/commit`, 'twice')).toMatchObject(LOST);
  const second = await one.edit('f');
  expect([second.text, (await one.call('DELETE', second.hold)).status, world.read('f')]).toEqual(['new', 204, 'new']);
});

describe.for([
  ['closes its connection', undefined, (client) => client.close(), 'its connection has closed'],
  ['falls silent', SHORT_LEASE, () => {}, 'its client has not renewed it in time'],
])('a client that %s', ([, options, leave, cause]) => {
  test('loses its edit, and its late commit is refused', async ({ world }) => {
    await world.serve(options);
    const client = connect(world);
    const { hold } = await client.edit('f');
    leave(client);
    await (await world.open()).write('f', 'successor');
    expect(await connect(world).call('POST', `${hold}/commit`, 'late')).toMatchObject(LOST);
    expect(world.read('f')).toBe('successor');
  });

  test('loses its lock, and its late write is refused', async ({ world }) => {
    await world.serve(options);
    const client = connect(world);
    const { hold } = await client.lock('n.lock');
    expect((await client.file('PUT', 'n', 'in time', { 'pathlock-locks': hold })).status).toBe(201);
    leave(client);
    await (await world.open()).lock('n.lock');
    const late = await connect(world).file('PUT', 'n', 'late', { 'pathlock-locks': hold });
    expect(late).toMatchObject(LOST);
    expect(late.json.detail).toBe(`the hold has ended: ${cause}`);
    expect(world.read('n')).toBe('in time');
  });

  test('loses its job, which the next consumer gets without a pause', async ({ world }) => {
    await world.serve(options);
    const [client, next] = [connect(world), connect(world)];
    await client.call('POST', '/v1/queues/q/messages', '"m"');
    const { hold } = await client.call('POST', '/v1/queues/q/jobs?backoff=1h');
    leave(client);
    expect((await next.call('POST', '/v1/queues/q/jobs')).json).toMatchObject({ attempt: 2, message: 'm' });
    expect(await next.call('POST', `${hold}/commit`)).toMatchObject(LOST);
  });
});

test('a hold that is renewed outlasts one that is not', async ({ world }) => {
  await world.serve(SHORT_LEASE);
  const { lock, call } = connect(world);
  const [kept] = [await lock('kept'), await lock('silent')];
  const share = await world.open();
  await until(
    'the silent one is free',
    async () => (await call('POST', `${kept.hold}/renew`), share.tryLock('silent')),
  );
  expect([await share.tryLock('kept'), (await call('DELETE', kept.hold)).status]).toEqual([undefined, 204]);
  expect(await share.tryLock('kept')).toBeDefined();
});

test('a frozen client costs one lease, however many of its requests are waiting', async ({ world }) => {
  await world.serve(SHORT_LEASE);
  const answers = await Promise.all(range(4).map(() => connect(world).edit('f', '', { 'pathlock-client': 'frozen' })));
  expect(answers.map(({ status }) => status).sort()).toEqual([201, 408, 408, 408]);
});

test('holds end when the database drops their locks', async ({ world }) => {
  await world.serve();
  const client = connect(world);
  const [edit, lock] = [await client.edit('f'), await client.lock('g')];
  await world.terminateHolders();
  await (await world.open()).write('f', 'successor');
  expect(await client.call('POST', `${edit.hold}/commit`, 'late')).toMatchObject(LOST);
  expect(await client.call('DELETE', lock.hold)).toMatchObject(LOST);
  expect(world.read('f')).toBe('successor');
});

test('an edit is begun again if a program without the lock has changed its file', async ({ world }) => {
  await world.serve();
  const client = connect(world);
  const { hold } = await client.edit('f');
  world.write('f', 'theirs');
  expect(await client.call('POST', `${hold}/commit`, 'ours')).toMatchObject(LOST);
  expect(world.read('f')).toBe('theirs');
});

test('a waiter that leaves is never granted its lock', async ({ world }) => {
  await world.serve();
  await (await world.open()).lock('f');
  const client = connect(world);
  client.lock('f').catch(() => {});
  await world.waiters(1);
  client.close();
  await world.waiters(0);
});

test('a lock is passed to a child process, and a lock of a parent to the server', async ({ world }) => {
  await world.serve();
  const { lock, file, call } = connect(world);
  const { json: env } = await call('POST', `${(await lock('f')).hold}/env`);
  expect((await world.cli(['write', 'f'], { input: 'child', env })).status).toBe(0);
  const parents = (await (await world.open()).lock('g')).env.PATHLOCK_HELD;
  expect((await file('PUT', 'g', 'served', { 'pathlock-locks': parents })).status).toBe(201);
});

test("a child of an earlier holder cannot pass for the next client's", async ({ world }) => {
  await world.serve();
  const { lock, call } = connect(world);
  const { hold } = await lock('f');
  const { json: env } = await call('POST', `${hold}/env`);
  await call('DELETE', hold);
  await lock('f');
  for (const args of [
    ['write', 'f'],
    ['write', 'guarded'],
    ['lock', 'f', 'true'],
  ])
    expect((await world.cli(args, { input: 'late', env })).status, args.join(' ')).toBe(76);
  expect(world.list()).toEqual([]);
});

test('an edit under a lock lapses by itself, and leaves the lock', async ({ world }) => {
  await world.serve(SHORT_LEASE);
  const { lock, edit, call, file } = connect(world);
  const { hold } = await lock('guard');
  await edit('f', '', { 'pathlock-locks': hold });
  const isFree = async () => (await file('PUT', 'f', 'x', {}, '?timeout=0.05')).status === 204;
  await until('the edit has lapsed', async () => (await call('POST', `${hold}/renew`), isFree()));
  expect((await call('DELETE', hold)).status).toBe(204);
});

test('jobs are finished, failed and put back, and keep every digit', async ({ world }) => {
  await world.serve();
  const { call } = connect(world);
  const take = () => call('POST', '/v1/queues/a%2Fb/jobs?timeout=0&attempts=1');
  const push = (body, query = '') => call('POST', `/v1/queues/a%2Fb/messages${query}`, body);
  const counts = async () => (await call('GET', '/v1/queues/a%2Fb')).json;
  expect((await take()).status).toBe(204);
  await push('{\n"n": 12345678901234567890\n}', '?dedupKey=k');
  expect((await push('2', '?dedupKey=k')).json).toEqual({ id: null });
  expect((await push('no JSON')).status).toBe(400);
  await call('DELETE', (await take()).hold);
  const again = await take();
  expect(again.text).toContain('"attempt":1,"message":{"n":12345678901234567890}');
  await call('POST', `${again.hold}/commit`);
  expect(await counts()).toMatchObject({ queue: 'a/b', done: 1, running: 0 });
  await push('3');
  await call('POST', `${(await take()).hold}/fail`, 'too odd');
  await push('4', '?delay=1h');
  expect(await counts()).toMatchObject({ failed: 1, delayed: 1 });
  expect((await call('POST', '/v1/queues/a%2Fb/jobs?timeout=20ms')).status).toBe(204);
});

test('waiting consumers each get a job of their own', async ({ world }) => {
  await world.serve();
  const taking = Promise.all(range(50).map(() => connect(world).call('POST', '/v1/queues/jobs/jobs')));
  await (await world.queue()).pushMany(range(60));
  expect((await taking).map(({ json }) => json.message).sort((a, b) => a - b)).toEqual(range(50));
});

test('locks past the limits are refused at once, and plain writes go on', async ({ world }) => {
  await world.serve();
  const lockMany = (client, prefix, count) =>
    client.call('POST', '/v1/locks', { names: range(count).map((index) => prefix + index) });
  const [first, second] = [connect(world), connect(world)];
  const { hold } = await lockMany(first, 'a', 256);
  expect(await first.lock('f')).toMatchObject({ status: 429, code: 'OVER_LIMIT' });
  expect([(await lockMany(second, 'b', 244)).status, (await second.lock('f')).status]).toEqual([201, 429]);
  expect((await second.file('PUT', 'f', 'x')).status).toBe(201);
  await first.call('DELETE', hold);
  expect((await second.call('POST', '/v1/locks', { names: ['gpu'], slots: 256 })).status).toBe(429);
  expect((await second.lock('f')).status).toBe(201);
});
