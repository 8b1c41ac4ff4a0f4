import fs from 'node:fs';
import { expect } from 'vitest';
import { Database } from '../../dist/db/database.js';
import { migrate, SCHEMA_VERSION } from '../../dist/db/migrations.js';
import { refuseUnsafeServer } from '../../dist/db/safety.js';
import { Child } from '../support/child.js';
import { freePort, serverAccount, serverFolder, sql } from '../support/cluster.js';
import { Proxy } from '../support/proxy.js';
import { range, test, until } from '../support/world.js';

async function pgbouncer(world, mode, moreSettings = '') {
  const { port, pathname } = new URL(world.url);
  const [folder, listen] = [serverFolder('pgbouncer'), await freePort()];
  fs.writeFileSync(
    `${folder}/ini`,
    `[databases]\npooled = host=127.0.0.1 port=${port} dbname=${pathname.slice(1)} user=app\n[pgbouncer]
listen_addr = 127.0.0.1\nlisten_port = ${listen}\nunix_socket_dir =\nauth_type = any\npool_mode = ${mode}\n${moreSettings}\n`,
  );
  const server = new Child(['pgbouncer', `${folder}/ini`], {
    ...serverAccount,
    cwd: '/',
    env: { PATH: `${process.env.PATH}:/usr/sbin` },
  });
  world.defer(() => server.kill().then(() => fs.rmSync(folder, { recursive: true })));
  const url = `postgres://app@127.0.0.1:${listen}/pooled`;
  await until('PgBouncer is up', () => sql(url, 'select').catch(() => false));
  return url;
}

test.for(['transaction', 'statement'])('PgBouncer in %s mode is refused', async (mode, { world }) => {
  const result = await world.cli(['lock', '--database', await pgbouncer(world, mode), 'f', 'echo', 'ran']);
  expect(result).toEqual({ status: 78, stdout: '', stderr: expect.stringContaining('pool_mode = session') });
});

test('PgBouncer that does not reset its sessions is refused', async ({ world }) => {
  const database = await pgbouncer(world, 'session', 'server_reset_query =');
  const result = await world.cli(['lock', '--database', database, 'f', 'echo', 'ran']);
  expect(result).toEqual({ status: 78, stdout: '', stderr: expect.stringContaining('DISCARD ALL') });
});

test('PgBouncer in session mode works, waits and timeouts included', async ({ world }) => {
  const database = await pgbouncer(world, 'session');
  const [first, second] = [await world.open({ database }), await world.open({ database })];
  const lock = await first.lock('f');
  await expect(second.lock('f', { timeout: 50 })).rejects.toMatchObject({ code: 'TIMEOUT' });
  const writing = second.write('f', 'pooled');
  await world.waiters(1);
  await lock.release();
  await writing;
  expect(world.read('f')).toBe('pooled');
});

test('a direct connection pays nothing for the pooler probe', async ({ world }) => {
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  const links = new Set();
  proxy.onRequest = (_, link) => links.add(link);
  await world.open({ database: proxy.url });
  expect(links.size).toBe(1);
});

test('an old server and an encoding that cannot hold every name are refused', async ({ world }) => {
  expect(() => refuseUnsafeServer({ version: 13, standby: false, encoding: 'UTF8' }, { label: 'db' })).toThrow(
    'is PostgreSQL 13',
  );
  const admin = world.url.replace('app@', 'admin@');
  await sql(admin, `create database latin owner app encoding 'LATIN1' template template0`);
  expect(await world.cli(['status', '--database', world.url.replace(/\w+$/, 'latin')])).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('UTF8'),
  });
});

test('a later migration runs once among many hosts, and keeps what is stored', async ({ world }) => {
  const queue = await world.queue();
  await queue.push('kept');
  const database = await Database.find({ database: world.url });
  const steps = [...range(SCHEMA_VERSION).map(() => 'select 1 / 0'), 'create table pathlock.later as select 1'];
  const upgrade = async () => {
    const { session } = await database.connect({ leased: true });
    await migrate(session, steps).finally(() => session.close());
  };
  await Promise.all(range(5).map(upgrade));
  expect(await world.sql('select version from pathlock.meta')).toEqual([{ version: SCHEMA_VERSION + 1 }]);
  expect((await world.cli(['queue', 'pop', 'jobs'])).stdout).toBe('kept\n');

  await world.sql('update pathlock.meta set oldest_client = version');
  expect(await world.cli(['status'])).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('Upgrade pathlock'),
  });
});

test('the database comes from the option, the environment, a credential, the config file or PG*, in that order', async ({
  world,
}) => {
  const { port, pathname } = new URL(world.url);
  const [urlFile, config] = [
    world.write('../pathlock.database', `\ufeff${world.url} \r\n`),
    world.write('../c.yaml', 'databaseFile: pathlock.database'),
  ];
  const sources = [
    ['PATHLOCK_DATABASE_URL', { PATHLOCK_DATABASE_URL: ` ${world.url} ` }],
    [urlFile, { CREDENTIALS_DIRECTORY: world.top }],
    [urlFile, { PATHLOCK_CONFIG: config }],
    ['the PG* variables', { PGHOST: '127.0.0.1', PGPORT: port, PGUSER: 'app', PGDATABASE: pathname.slice(1) }],
  ];
  for (const [index, [name]] of sources.entries()) {
    const env = Object.assign({ PATHLOCK_DATABASE_URL: '' }, ...sources.slice(index).map(([, variables]) => variables));
    expect((await world.cli(['status'], { env })).stdout).toContain(`(from ${name})`);
  }
});
