import { once } from 'node:events';
import { expect } from 'vitest';
import { Cluster, freePort, MEMORY_FOLDER, sql } from '../support/cluster.js';
import { Proxy } from '../support/proxy.js';
import { range, test, until } from '../support/world.js';

async function ownCluster(world) {
  const cluster = await Cluster.create({}, MEMORY_FOLDER);
  world.defer(() => cluster.destroy());
  await world.bind(await cluster.createDatabase());
  return cluster;
}

const appender = async ({ share, fs, given }) => {
  const acknowledged = [];
  for (let count = 0; !fs.existsSync('../enough'); count++) {
    await share.append('log', `${given}.${count}\n`).then(
      () => acknowledged.push(`${given}.${count}`),
      () => {},
    );
  }
  return acknowledged;
};

/** Runs writers and an agent through `upset`, and checks that each acknowledged line is there once. */
async function survive(world, upset) {
  const agent = await world.agent(world.config({ mergeInto: 'ledger', onSuccess: 'delete' }));
  const writers = range(3).map((given) => world.script(appender, { given }));
  const progress = () => {
    const from = world.lines('log').length;
    return until(
      'every writer gets on',
      () =>
        new Set(
          world
            .lines('log')
            .slice(from)
            .map((line) => line[0]),
        ).size === 3,
    );
  };
  await progress();
  for (const index of range(20)) world.deliver(`in/${index}`, `${index}\n`);
  await upset();
  await progress();
  world.write('../enough', '');
  const acknowledged = await Promise.all(writers.map(async ({ done }) => JSON.parse((await done).stdout)));
  expect(world.lines('log').sort()).toEqual(acknowledged.flat().sort());
  await until('the inbox is empty', () => world.list('in').length === 0);
  expect([world.lines('ledger').sort(), agent.isRunning]).toEqual([range(20).map(String).sort(), true]);
}

test('a crash and restart in mid-update loses and doubles nothing, and agents reconnect', async ({ world }) => {
  const cluster = await ownCluster(world);
  await survive(world, async () => {
    await cluster.stop('SIGQUIT');
    await cluster.start();
  });
});

test('a standby is refused; once promoted it takes over, and unfenced locks wait out a lease', async ({ world }) => {
  const primary = await ownCluster(world);
  const standby = await primary.standby();
  world.defer(() => standby.destroy());
  const standbyUrl = world.url.replace(`:${primary.port}`, `:${standby.port}`);
  expect(await world.cli(['lock', '--database', standbyUrl, 'f', 'true'])).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('is a standby'),
  });

  await sql(primary.adminUrl(), `alter system set synchronous_standby_names = '*'`);
  await sql(primary.adminUrl(), 'select pg_reload_conf()');
  const address = await Proxy.to(world.url);
  world.defer(() => address.close());
  world.env.PATHLOCK_DATABASE_URL = address.url;
  await survive(world, async () => {
    await primary.stop('SIGQUIT');
    address.targetPort = standby.port;
    await standby.promote();
  });
  const waited = `psql -XAt ${standbyUrl} -c "select now() - since >= interval '3 s' from pathlock.epoch"`;
  expect((await world.cli(['lock', '-n', 'f', 'sh', '-c', waited], { env: { PATHLOCK_LEASE: '3s' } })).stdout).toBe(
    't\n',
  );
});

test('after a clean restart too, an unfenced lock waits out a lease, even under -n', async ({ world }) => {
  const cluster = await ownCluster(world);
  await cluster.stop();
  await cluster.start();
  const waited = `psql -XAt ${world.url} -c "select now() - pg_postmaster_start_time() >= interval '2 s'"`;
  expect((await world.cli(['lock', '-n', 'f', 'sh', '-c', waited], { env: { PATHLOCK_LEASE: '2s' } })).stdout).toBe(
    't\n',
  );
});

test.for([
  [
    'a failover',
    async (world, primary) => {
      const standby = await primary.standby();
      world.defer(() => standby.destroy());
      // The standby has been running for longer than a lease when it takes over.
      await sql(standby.adminUrl(), 'select pg_sleep(2)');
      await standby.promote();
      return world.url.replace(`:${primary.port}`, `:${standby.port}`);
    },
  ],
  [
    'a crash that the postmaster survives',
    async (world, primary) => {
      const [{ pid }] = await sql(
        primary.adminUrl(),
        `select pid from pg_stat_activity where backend_type = 'walwriter'`,
      );
      process.kill(pid, 'SIGKILL');
      const hasRestarted = `select from pg_stat_activity where backend_type = 'walwriter' and pid <> ${pid}`;
      await until('it is back', async () => (await sql(primary.adminUrl(), hasRestarted).catch(() => [])).length);
      return world.url;
    },
  ],
])('where unlogged tables outlive %s, a lock still waits out a lease', async ([, upset], { world }) => {
  const primary = await ownCluster(world);
  await world.sql('alter table pathlock.epoch set logged');
  const url = await upset(world, primary);
  const [{ asked }] = await sql(url, 'select now()::text as asked');
  const waited = `psql -XAt ${url} -c "select now() - '${asked}' >= interval '2 s'"`;
  const env = { PATHLOCK_LEASE: '2s', PATHLOCK_DATABASE_URL: url };
  expect((await world.cli(['lock', 'f', 'sh', '-c', waited], { env })).stdout).toBe('t\n');
});

test('a primary that is retired as read-only loses its holders, and is passed over', async ({ world }) => {
  const retired = await ownCluster(world);
  const successor = await retired.standby();
  world.defer(() => successor.destroy());
  const both = world.url.replace(/127[^/]+/, `127.0.0.1:${retired.port},127.0.0.1:${successor.port}`);
  const share = await world.open({ database: both, lease: 2000 });
  const holder = world.start(['lock', 'f', 'sh', '-c', 'echo held; exec sleep 60']);
  await holder.prints('held');
  await sql(retired.adminUrl(), 'alter system set default_transaction_read_only = on');
  await sql(retired.adminUrl(), 'select pg_reload_conf()');
  await successor.promote();
  expect(await holder.done).toMatchObject({ status: 76, stderr: expect.stringContaining('has become read-only') });

  await share.lock('f', { timeout: 30_000 });
  const locksOn = async (server) =>
    (await sql(server.adminUrl(), `select from pg_locks where locktype = 'advisory'`)).length;
  expect([await locksOn(retired), await locksOn(successor)]).toEqual([0, 1]);
});

test('an agent that starts before its database waits for it', async ({ world }) => {
  const cluster = await ownCluster(world);
  await cluster.stop();
  const config = world.config({ mergeInto: 'ledger', onSuccess: 'delete' });
  world.write('in/a', 'a');
  expect((await world.once(config)).status).toBe(75);
  await world.start(['agent', '--config', config]).prints('waiting for the database');
  await cluster.start();
  await until('it is merged', () => world.read('ledger') === 'a\n');
});

test.for([
  ['is down', (cluster) => cluster.stop()],
  ['does not answer', (_, proxy) => proxy.silence()],
])('-w and timeout end the wait for a database that %s', async ([, upset], { world }) => {
  const cluster = await ownCluster(world);
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  // Without the timeouts, these calls would wait for a part of the lease, and so outlast the test.
  const share = await world.open({ database: proxy.url, lease: 3_600_000 });
  await upset(cluster, proxy);
  const env = { PATHLOCK_DATABASE_URL: `${proxy.url}?connect_timeout=0`, PATHLOCK_LEASE: '1h' };
  const away = { code: 'DATABASE_UNREACHABLE' };
  await expect(share.write('f', 'x', { timeout: 200 })).rejects.toMatchObject(away);
  await expect(share.lock('f', { timeout: 200 })).rejects.toMatchObject(away);
  for (const command of [
    ['lock', '-w', '0.2', 'f', 'true'],
    ['append', '-w', '0.2', 'f'],
  ])
    expect((await world.cli(command, { env })).status, command[0]).toBe(75);
});

test.for([
  ['append', ['append', '-w', '50', 'f']],
  ['queue pop', ['queue', 'pop', '-w', '50', 'jobs']],
])('%s -w sits out a shorter outage', async ([, command], { world }) => {
  const cluster = await ownCluster(world);
  await world.cli(['queue', 'push', 'jobs', 'job']);
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  await cluster.stop();
  const waiter = world.start(command, { input: 'x', env: { PATHLOCK_DATABASE_URL: proxy.url } });
  await once(proxy.server, 'connection');
  await cluster.start();
  expect(await waiter.exited, waiter.stderr).toBe(0);
});

test('several hosts are tried in turn, past one that is down and a standby', async ({ world }) => {
  const primary = await ownCluster(world);
  const standby = await primary.standby();
  world.defer(() => standby.destroy());
  const hosts = [await freePort(), standby.port, primary.port].map((port) => `127.0.0.1:${port}`).join();
  const database = `${world.url.replace(/127[^/]+/, hosts)}?target_session_attrs=read-write`;
  const share = await world.open({ database, lease: 1000 });
  await share.append('f', 'primary\n');
  await primary.stop();
  await standby.promote();
  await share.append('f', 'promoted\n', { timeout: 30_000 });
  expect(world.lines('f')).toEqual(['primary', 'promoted']);
});
