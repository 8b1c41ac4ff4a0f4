import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { Cluster, serverAccount, sql } from '../support/cluster.js';
import { test, until } from '../support/world.js';

const PASSWORD = 'c0rrect-h0rse';

test("TLS with a private CA and a password file works, and the password is in no log, error or child's environment", async ({
  world,
}) => {
  const cluster = await Cluster.create();
  world.defer(() => cluster.destroy());
  await world.bind(await cluster.createDatabase());
  const openssl = (line) =>
    execFileSync('openssl', line.split(' '), { ...serverAccount, cwd: cluster.data, stdio: 'pipe' });
  const request = 'req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256';
  openssl(`${request} -subj /CN=ca -keyout ca.key -out ${cluster.folder}/ca.crt`);
  openssl(
    `${request} -subj /CN=localhost -addext subjectAltName=DNS:localhost -CA ${cluster.folder}/ca.crt -CAkey ca.key -keyout server.key -out server.crt`,
  );
  fs.writeFileSync(`${cluster.data}/pg_hba.conf`, 'host all admin all trust\nhostssl all app all scram-sha-256\n');
  for (const statement of [
    `alter role app password '${PASSWORD}'`,
    'alter system set ssl = on',
    'select pg_reload_conf()',
  ])
    await sql(cluster.adminUrl(), statement);

  const url = `${world.url.replace('app@127.0.0.1', `app:${PASSWORD}@localhost`)}?sslmode=verify-full&sslrootcert=${cluster.folder}/ca.crt`;
  await until('TLS is on', () => sql(url, 'select').catch(() => false));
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
