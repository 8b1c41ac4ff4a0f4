import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { Cluster, MEMORY_FOLDER, serverAccount, sql } from '../support/cluster.js';
import { test, until } from '../support/world.js';

const PASSWORD = 'c0rrect-h0rse';
const NEW_CERTIFICATE = 'req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256';

/** Moves the world to a server that has a certificate for localhost from a private CA. */
async function tlsServer(world, rule = 'hostssl all app all scram-sha-256') {
  const cluster = await Cluster.create({}, MEMORY_FOLDER);
  world.defer(() => cluster.destroy());
  await world.bind(await cluster.createDatabase());
  const openssl = (line) =>
    execFileSync('openssl', line.split(' '), { ...serverAccount, cwd: cluster.data, stdio: 'pipe' });
  openssl(`${NEW_CERTIFICATE} -subj /CN=ca -keyout ca.key -out ${cluster.folder}/ca.crt`);
  openssl(
    `${NEW_CERTIFICATE} -subj /CN=localhost -addext subjectAltName=DNS:localhost -CA ${cluster.folder}/ca.crt -CAkey ca.key -keyout server.key -out server.crt`,
  );
  fs.writeFileSync(`${cluster.data}/pg_hba.conf`, `host all admin all trust\n${rule}\n`);
  for (const statement of [
    `alter role app password '${PASSWORD}'`,
    'alter system set ssl = on',
    'select pg_reload_conf()',
  ])
    await sql(cluster.adminUrl(), statement);

  const [plainUrl, ca] = [world.url.replace('app@127.0.0.1', `app:${PASSWORD}@localhost`), `${cluster.folder}/ca.crt`];
  const url = `${plainUrl}?sslmode=verify-full&sslrootcert=${ca}`;
  await until('TLS is on', () => sql(url, 'select').catch(() => false));
  return { cluster, plainUrl, url, ca };
}

test("TLS with a private CA and a password file works, and the password is in no log, error or child's environment", async ({
  world,
}) => {
  const { url } = await tlsServer(world);
  world.write('../database.url', `${url}\n`);
  const config = world.config(
    { run: ['sh', '-c', 'env; cat /proc/$PPID/cmdline; exit 1'], retry: { attempts: 1 } },
    { databaseFile: 'database.url', logLevel: 'debug' },
  );
  const texts = [];
  for (const [name, env] of Object.entries({
    file: { PATHLOCK_DATABASE_URL: '' },
    variables: { PATHLOCK_DATABASE_URL: url, PGPASSWORD: PASSWORD },
  })) {
    world.write(`in/${name}`, name);
    const { stdout, stderr } = await world.once(config, { env });
    expect(stderr).toContain('PATHLOCK_JOB_ID=');
    texts.push(stdout, stderr);
  }

  const attempts = [
    [url, 0, ''],
    [url.replace(/&sslrootcert.*/, ''), 78, 'sslrootcert'],
    [url.replace('@', 'x@'), 78, 'password'],
    [url.replace('localhost', '127.0.0.1'), 78, 'certificate'],
  ];
  for (const [database, status, cause] of attempts) {
    for (const command of [['lock', 'f', 'true'], ['status'], ['doctor', '.'], ['why', 'in/file']]) {
      const result = await world.cli(command, { env: { PATHLOCK_DATABASE_URL: database } });
      expect([result.status, result.stdout + result.stderr], `${command} ${cause}`).toEqual([
        status,
        expect.stringContaining(cause),
      ]);
      texts.push(result.stdout, result.stderr);
    }
  }
  expect(texts.join('\n')).not.toContain(PASSWORD);
});

test('TLS settings mean what they mean to psql', async ({ world }) => {
  const { plainUrl, ca } = await tlsServer(world);
  const byAddress = plainUrl.replace('localhost', '127.0.0.1');
  const stranger = world.path('../stranger.crt');
  execFileSync('openssl', `${NEW_CERTIFICATE} -subj /CN=stranger -keyout /dev/null -out ${stranger}`.split(' '), {
    stdio: 'pipe',
  });
  const cases = [
    [true, plainUrl, {}],
    [true, `${plainUrl}?sslmode=allow`, {}],
    [false, `${plainUrl}?sslmode=disable`, {}],
    [true, `${byAddress}?sslmode=verify-ca&sslrootcert=${ca}`, {}],
    [false, `${byAddress}?sslmode=verify-ca&sslrootcert=${stranger}`, {}],
    [false, `${byAddress}?sslmode=verify-ca`, {}],
    [true, `${plainUrl}?sslmode=verify-full`, { PGSSLROOTCERT: ca }],
    [false, plainUrl, { PGSSLMODE: 'verify-full', PGSSLROOTCERT: stranger }],
    [false, byAddress, { PGSSLMODE: 'verify-full', PGSSLROOTCERT: ca }],
    [true, `${byAddress}?sslrootcert=${ca}`, { PGSSLMODE: 'verify-ca' }],
    [true, `${plainUrl}?channel_binding=require`, {}],
  ];
  for (const [connects, url, env] of cases) {
    const [psql, pathlock] = await Promise.all([
      world.spawn(['psql', '-Xw', url, '-c', ''], { env }).done,
      world.cli(['lock', '--database', url, 'f', 'true'], { env }),
    ]);
    const label = `${url} ${JSON.stringify(env)}`;
    expect(psql.status === 0, `psql: ${label}`).toBe(connects);
    expect(pathlock.status, `${label} ${pathlock.stderr}`).toBe(connects ? 0 : 78);
  }
});

test("sslrootcert=system trusts OpenSSL's store, and nothing else", async ({ world }) => {
  const { plainUrl, ca } = await tlsServer(world);
  for (const folder of ['hashed', 'unhashed']) world.write(`../${folder}/ca.pem`, fs.readFileSync(ca));
  execFileSync('openssl', ['rehash', `${world.top}/hashed`]);
  for (const [status, env, url = plainUrl] of [
    [0, { SSL_CERT_FILE: ca }],
    [0, { SSL_CERT_DIR: `/nowhere:${world.top}/hashed` }],
    [78, { SSL_CERT_DIR: `${world.top}/unhashed` }],
    [78, { NODE_EXTRA_CA_CERTS: ca }],
    [78, { SSL_CERT_FILE: ca }, plainUrl.replace('localhost', '127.0.0.1')],
  ]) {
    const result = await world.cli(['status', '--database', `${url}?sslrootcert=system`], { env });
    expect(result.status, `${JSON.stringify(env)} ${result.stderr}`).toBe(status);
  }
});

test('with no sslmode, TLS is used even where the server would do without', async ({ world }) => {
  const { cluster, plainUrl } = await tlsServer(world, 'host all app all trust');
  await world.open({ database: plainUrl });
  const text = `select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name like 'pathlock%'`;
  expect(await sql(cluster.adminUrl(), text)).toEqual([{ ssl: true }]);
});

test.for(['trust', 'password'])(
  'channel_binding=require refuses a server that asks for %s',
  async (method, { world }) => {
    const { plainUrl } = await tlsServer(world, `hostssl all app all ${method}`);
    expect(await world.cli(['status', '--database', `${plainUrl}?channel_binding=require`])).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('channel binding'),
    });
  },
);

test('.pgpass gives the password, without a warning', async ({ world }) => {
  const { cluster, plainUrl } = await tlsServer(world);
  const status = () =>
    world.cli(['status', '--database', plainUrl.replace(`:${PASSWORD}`, '')], { env: { PGPASSWORD: '' } });
  expect(await status()).toMatchObject({ status: 78, stderr: expect.stringContaining('.pgpass') });
  const lines = ['# ours', '*:*:*:other:wrong', `localhost:${cluster.port}:*:app:\\${PASSWORD}`, ''];
  const file = world.write('../.pgpass', lines.join('\r\n'));
  fs.chmodSync(file, 0o644);
  expect(await status()).toMatchObject({ status: 78, stderr: expect.stringContaining('mode 600') });
  fs.chmodSync(file, 0o600);
  expect(await status()).toMatchObject({ status: 0, stderr: '' });
});
