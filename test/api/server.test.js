import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { Validator } from '@seriousme/openapi-schema-validator';
import { expect } from 'vitest';
import { routes } from '../../dist/api/routes/index.js';
import { connect, OPENAPI, PATHS } from '../support/api.js';
import { range, test, until } from '../support/world.js';

const modeOf = (file) => fs.statSync(file).mode & 0o777;

test('the OpenAPI document is valid, is served, and has exactly the routes and parameters of the server', async ({
  world,
}) => {
  expect(await new Validator().validate(structuredClone(OPENAPI))).toEqual({ valid: true });
  const documented = Object.entries(PATHS).flatMap(([url, item]) =>
    Object.entries(item)
      .filter(([key]) => key !== 'parameters')
      .map(([method, { parameters = [] }]) => {
        const query = parameters.flatMap((parameter) => (parameter.in === 'query' ? parameter.name : []));
        return `${method.toUpperCase()} ${url.replace('{path}', '*').replace(/\{(\w+)\}/, ':$1')} ${query}`;
      }),
  );
  expect(documented.sort()).toEqual(routes.map(({ method, url, query = [] }) => `${method} ${url} ${query}`).sort());
  await world.serve();
  expect((await connect(world).call('GET', '/openapi.json')).json).toEqual(OPENAPI);
});

test('a request that makes no sense gets a problem that names the cause', async ({ world }) => {
  const server = await world.serve();
  const { call, file } = connect(world);
  for (const [answer, status, cause] of [
    [call('GET', '/v2'), 404, 'no request'],
    [call('GET', '/v1/files/%ff'), 404, 'percent-encoded'],
    [call('GET', '/v1/locks'), 405, 'Use POST'],
    [call('GET', '/v1/queues/pathlock:rule:1'), 400, 'queue name'],
    [call('POST', '/v1/locks', { path: 'f' }), 400, 'path'],
    [call('POST', '/v1/locks', { paths: ['f'] }), 400, 'absolute'],
    [call('POST', '/v1/locks', { names: ['a', 'b'], slots: 2 }), 400, 'one lock'],
    [file('PUT', 'f', '', {}, '?timeuot=1'), 400, 'timeuot'],
    [file('PUT', 'f', '', {}, '?timeout=soon'), 400, 'soon'],
    [file('PUT', 'a\0b'), 400, 'path'],
    [file('PUT', 'no/folder'), 409, 'no folder'],
    [file('GET', ''), 409, 'not a regular file'],
    [connect(world).file('PUT', 'f', '', { 'content-length': 2 ** 40 }), 413, 'larger'],
  ])
    expect(await answer).toMatchObject({ status, text: expect.stringContaining(cause) });
  expect([server.stderr, world.list()]).toEqual(['', []]);
});

test('its socket is private, and is taken over only from a server that has died', async ({ world }) => {
  const first = await world.serve();
  expect(modeOf(first.socket)).toBe(0o600);
  world.mkdir('part');
  for (const [socket, share, cause] of [
    [first.socket, '.', 'another server'],
    [world.write('../file', 'kept'), '.', 'other than a socket'],
    [`${world.top}/${'x'.repeat(100)}`, '.', 'at most 107'],
    [`${world.top}/no/folder`, '.', 'folder has to exist'],
    [`${world.top}/second.sock`, 'part', 'only a part'],
  ])
    expect(await world.cli(['serve', '--socket', socket, share])).toMatchObject({
      status: 78,
      stderr: expect.stringContaining(cause),
    });
  await first.kill();
  const second = await world.serve();
  expect([await second.kill('SIGTERM'), fs.existsSync(second.socket)]).toEqual([0, false]);
});

test('on SIGTERM it ends the waits, and lets a holder finish', async ({ world }) => {
  const server = await world.serve();
  const [holder, waiter] = [connect(world), connect(world)];
  await (await world.open()).lock('busy');
  const { hold } = await holder.lock('f');
  const waiting = waiter.lock('busy');
  await world.waiters(1);
  server.kill('SIGTERM');
  expect(await waiting).toMatchObject({ status: 503, code: 'CLOSED' });
  expect((await waiter.file('GET', 'f')).status).toBe(503);
  expect((await holder.file('PUT', 'f', 'last', { 'pathlock-locks': hold })).status).toBe(201);
  expect([(await holder.call('DELETE', hold)).status, await server.exited]).toEqual([204, 0]);
});

test('connections past the limit are refused, and may still renew a hold', async ({ world }) => {
  const server = await world.serve();
  const { hold } = await connect(world).lock('f');
  const crowd = range(1023).map(() => net.connect(server.socket));
  await Promise.all(crowd.map((socket) => once(socket, 'connect')));
  expect(await connect(world).call('GET', '/v1/status')).toMatchObject({ status: 503, code: 'OVER_LIMIT' });
  expect((await connect(world).call('POST', `${hold}/renew`)).status).toBe(204);
  for (const socket of crowd) socket.destroy();
  await until('there is room', async () => (await connect(world).call('GET', '/v1/status')).status === 200);
});

test('an agent with no rules serves its group, and waits for a share that comes late', async ({ world }) => {
  const config = world.write('../config.yaml', 'api: { socket: api.sock, shares: [share] }');
  expect((await world.cli(['config', 'check', config])).stdout).toContain(`serves 1 share on ${world.top}/api.sock`);
  fs.renameSync(world.path('.pathlock'), world.path('../marker'));
  const agent = world.start(['agent', '--config', config]);
  await agent.prints('listening');
  expect(modeOf(`${world.top}/api.sock`)).toBe(0o660);
  const { file, call } = connect(world);
  expect(await file('PUT', 'f', 'early')).toMatchObject({ status: 503, code: 'NOT_A_SHARE' });
  fs.renameSync(world.path('../marker'), world.path('.pathlock'));
  expect((await file('PUT', 'f', 'x')).status).toBe(201);
  await until('status shows it', async () => (await call('GET', '/v1/status')).json.agents.length === 1);
  expect(await agent.kill('SIGTERM')).toBe(0);
  expect((await world.once(config)).status, 'a single pass needs rules').toBe(78);
});

test('an agent handles what its clients deliver', async ({ world }) => {
  await world.agent(
    world.config({ mergeInto: 'ledger', onSuccess: 'delete' }, { api: { socket: 'api.sock', shares: world.root } }),
  );
  await connect(world).file('PUT', 'in/a', 'order\n');
  await until('it is merged', () => world.read('ledger') === 'order\n');
});
