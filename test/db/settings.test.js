import fs from 'node:fs';
import pg from 'pg';
import { expect } from 'vitest';
import { Database } from '../../dist/db/database.js';
import { hidePasswords } from '../../dist/support/text.js';
import { CLI, PROJECT } from '../support/child.js';
import { test } from '../support/world.js';

const NO_URL = { PATHLOCK_DATABASE_URL: '' };

test('PGSERVICE names a section of the service file, however that was saved', async ({ world }) => {
  const { port, pathname } = new URL(world.url);
  const lines = ['[other]', 'port=1', '[locks]', '# ours', 'host=127.0.0.1', `port=${port}`, 'user=app '];
  world.write('../.pg_service.conf', `\ufeff${[...lines, `dbname=${pathname.slice(1)}`].join('\r\n')}`);
  const lock = (PGSERVICE) => world.cli(['lock', 'f', 'true'], { env: { ...NO_URL, PGSERVICE, PGPORT: '2' } });
  expect(await lock('locks')).toMatchObject({ status: 0, stderr: '' });
  expect(await lock('lokcs')).toMatchObject({ status: 78, stderr: expect.stringContaining('no service lokcs') });
});

test('URLs and service files reach the database that psql reaches, or none', async ({ world }) => {
  const { port, pathname } = new URL(world.url);
  const [name, server] = [pathname.slice(1), `127.0.0.1:${port}`];
  const common = `host=127.0.0.1\nport=${port}\nuser=app`;
  const services = [
    `[noted] # the one in use\n${common}\ndbname=${name}`,
    `[twice]\n${common}\ndbname=${name}\ndbname=other\n[twice]\nport=1`,
    `[wrong first]\n${common}\ndbname=other\ndbname=${name}`,
    `[nested]\n${common}\ndbname=${name}\nservice=twice`,
  ];
  const env = { PGSERVICEFILE: world.write('../services', services.join('\n')) };
  for (const [connects, url, more] of [
    [true, `postgresql://app:pass?word#1@${server}/${name}`],
    [true, `postgres://${server}/${name}?user=app&application_name=ops@night#2&`],
    [true, `postgres://app@${server}/other?dbname=${name}&passfile=${world.top}/none`],
    [true, `postgres://app@${server}/${name}?options=`, { PGOPTIONS: '-c no_such=1' }],
    [false, `postgres://app@${server}/${name}#fragment`],
    [false, `postgres://app@${server}/${name}?sslmode=`],
    [false, `postgres://app@${server}/${name}?sslmode`],
    [false, `postgres://app@${server}/${name}%00`],
    [false, `postgres://${server}/${name}`, { USER: 'app' }],
    [true, 'postgres://?service=noted'],
    [true, 'postgres://?service=twice'],
    [false, 'postgres://?service=wrong%20first'],
    [true, `postgres:///${name}?service=wrong%20first`],
    [false, 'postgres://?service=nested'],
  ]) {
    const [psql, pathlock] = await Promise.all([
      world.spawn(['psql', '-Xw', url, '-c', ''], { env: { ...env, ...more } }).done,
      world.cli(['lock', '--database', url, 'f', 'true'], { env: { ...env, ...more } }),
    ]);
    expect([psql.status === 0, pathlock.status], `${url} ${pathlock.stderr}`).toEqual([connects, connects ? 0 : 78]);
  }
});

test.for([
  ['?tcp_user_timeout=5', {}, 'tcp_user_timeout'],
  ['?sslmdoe=require', {}, 'sslmdoe'],
  ['?target_session_attrs=standby', {}, 'target_session_attrs'],
  ['?gssencmode=require', {}, 'gssencmode'],
  ['?options=-c+jit%3Doff', {}, '%20'],
  ['?port=99999', {}, 'port'],
  ['', { PGSSLROOTCERT: 'system' }, 'SSL'],
  ['', { PGREQUIREAUTH: 'scram-sha-256' }, 'PGREQUIREAUTH'],
  ['', { PGSSLMODE: 'strict' }, 'PGSSLMODE'],
  ['', { PGSSLMODE: 'require' }, 'SSL'],
])('a setting that cannot be honoured is refused by name: %s %o', async ([query, env, name], { world }) => {
  const result = await world.cli(['lock', '--database', world.url + query, 'f', 'echo', 'ran'], { env });
  expect(result).toEqual({ status: 78, stdout: '', stderr: expect.stringContaining(name) });
});

test.for([
  ['off', 'on'],
  ['local', 'on'],
  ['remote_apply', 'remote_apply'],
])('synchronous_commit = %s becomes %s', async ([set, used], { world }) => {
  await world.sql(`alter database ${new URL(world.url).pathname.slice(1)} set synchronous_commit = ${set}`);
  const database = await Database.find({ database: world.url });
  world.defer(() => database.close());
  expect(await database.query('show synchronous_commit')).toEqual([{ synchronous_commit: used }]);
});

test("an application's own pg.types change nothing", async ({ world }) => {
  const program = `
    import pg from '${PROJECT}/node_modules/pg/esm/index.mjs';
    import { openQueue, openShare } from '${PROJECT}/dist/index.js';
    for (const type of [${Object.values(pg.types.builtins)}]) pg.types.setTypeParser(type, () => 'spoiled');
    const [share, other, queue] = await Promise.all([openShare('.'), openShare('.'), openQueue('jobs')]);
    await share.lock('f');
    console.log(await other.tryLock('f'), await queue.push('job'), (await queue.stats()).pending);
    process.exit();`;
  const { stdout, stderr } = await world.spawn([process.execPath, '--input-type=module', '-e', program]).done;
  expect(stdout, stderr).toBe('undefined 1 1\n');
});

test('a socket whose descriptor Node no longer shows stops a command from running unguarded', async ({ world }) => {
  const hide = `Object.defineProperty(require('node:net').Socket.prototype, 'setKeepAlive', {
    value() { Object.defineProperty(this._handle, 'fd', { value: undefined }); } })`;
  const argv = [process.execPath, '--require', world.write('../hide.cjs', hide), CLI, 'lock', 'f', 'echo', 'ran'];
  expect(await world.spawn(argv).done).toMatchObject({ stdout: '', stderr: expect.stringContaining('descriptor') });
});

const PASSWORD = 'tr0ub4dor';
const PASTED = `postgres://app:${PASSWORD}@127.0.0.1:1/db`;

test.for([
  ['PGHOST', ['status'], { ...NO_URL, PGHOST: PASTED }],
  ['PGDATABASE', ['status'], { ...NO_URL, PGDATABASE: `host=127.0.0.1 password=${PASSWORD}` }],
  ['PATHLOCK_CONFIG', ['status'], { ...NO_URL, PATHLOCK_CONFIG: PASTED }],
  ['PATHLOCK_LEASE', ['status'], { PATHLOCK_LEASE: PASTED }],
  ['a URL with an unescaped slash', ['status', '--database', PASTED.replace('app:', 'app:a/')], {}],
  ['a URL with a slash after digits', ['status', '--database', PASTED.replace('app:', 'app:1/')], {}],
  ['a URL with an unescaped @', ['status', '--database', PASTED.replace('app:', 'app:a@b/')], {}],
  ['--config, with an @ in the user', ['agent', '--config', PASTED.replace('app', 'app@server')], {}],
  ['--config, with no scheme', ['agent', '--config', PASTED.replace('postgres://', '')], {}],
  ['a mistyped option', ['status', `--databse=${PASTED}`], {}],
  ['the path', ['why', `/${PASTED}`], {}],
])('a password that is pasted into %s is not echoed', async ([, args, env], { world }) => {
  const { status, stdout, stderr } = await world.cli(args, { env });
  expect(status).not.toBe(0);
  expect(stdout + stderr).not.toContain(PASSWORD);
});

test.for(['databaseFile', 'logLevel', 'scanEvery'])(
  'a password in the config key %s is not echoed',
  async (key, { world }) => {
    const config = world.config({ run: ['true'] });
    fs.appendFileSync(config, `${key}: ${PASTED}\n`);
    const { status, stdout, stderr } = await world.once(config, { env: NO_URL });
    expect(status).toBe(78);
    expect(stdout + stderr).not.toContain(PASSWORD);
  },
);

test.for([
  'http://files:9000/in/a.csv failed; write to ops@example.com',
  'http://localhost:4873/@scope/package',
  'reset_password=1',
  'mailto:ops@example.com',
])('%s is not taken for a password', (text) => {
  expect(hidePasswords(text)).toBe(text);
});
