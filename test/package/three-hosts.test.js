// Follows docs/three-hosts.md word for word, on one machine that is both the database server and a host. The machine is
// a set of namespaces with its own systemd, /etc and network.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { findPostgresBinaries } from '../../dist/db/postgres-binaries.js';
import { PROJECT } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { testExamples } from '../support/manual.js';
import { test, until } from '../support/world.js';
import { cloneInto, runWithNpm } from './clone.js';

const cgroups = /^\S+ (\S+) cgroup2 rw/m.exec(fs.readFileSync('/proc/self/mounts', 'utf8'))?.[1];
const postgres = path.dirname(fs.realpathSync(`${findPostgresBinaries()}/postgres`));
/** The machine sees this one's /usr, but has a /usr/local of its own. */
const canBoot = isRoot && cgroups && /^\/usr\/(?!local)/.test(postgres);

const ADDRESS = '192.0.2.10';
const PASSWORD = 'c0rrect-h0rse';
const ETC = {
  passwd: 'root:x:0:0::/root:/bin/sh\npostgres:x:500:500::/:/bin/sh\n',
  group: 'root:x:0:\npostgres:x:500:\n',
  hosts: `127.0.0.1 localhost\n${ADDRESS} db.example.com\n`,
  'machine-id': `${'1'.repeat(32)}\n`,
  'os-release': 'ID=test\n',
  'pam.d/runuser': ['auth', 'account', 'session'].map((type) => `${type} required pam_permit.so\n`).join(''),
  ...Object.fromEntries(
    ['sysinit', 'basic', 'network-online', 'multi-user', 'test'].map((name) => [
      `systemd/system/${name}.target`,
      '[Unit]\nDefaultDependencies=no\n',
    ]),
  ),
};

/** Boots a machine that has Node and npm. Resolves to a way to run a script there, as root in /srv. */
async function boot(world) {
  for (const [name, content] of Object.entries(ETC)) world.write(`${world.top}/etc/${name}`, content);
  fs.symlinkSync('systemd/system', `${world.top}/etc/units`);
  const local = `${world.top}/usr-local`;
  world.mkdir(`${world.top}/srv`, `${local}/bin`);
  fs.copyFileSync(process.execPath, `${local}/bin/node`);
  const npm = fs.realpathSync(execFileSync('sh', ['-c', 'command -v npm'], { encoding: 'utf8' }).trim());
  fs.cpSync(npm.replace('/bin/npm-cli.js', ''), `${local}/lib/node_modules/npm`, { recursive: true });
  fs.symlinkSync('../lib/node_modules/npm/bin/npm-cli.js', `${local}/bin/npm`);

  const cgroup = fs.mkdtempSync(`${cgroups}/pathlock-test-`);
  const removeCgroup = () => world.spawn(['find', cgroup, '-depth', '-type', 'd', '-delete']).exited;
  world.defer(() => until('the cgroup has gone', async () => (await removeCgroup()) === 0));
  const unshare = 'unshare --pid --fork --kill-child --mount --uts --ipc --cgroup --net';
  const systemd = `bash ${import.meta.dirname}/boot-systemd.sh ${world.top}`;
  const { pid } = world.spawn(['sh', '-c', `echo $$ > ${cgroup}/cgroup.procs; exec ${unshare} ${systemd}`]);
  const init = await until('systemd has been forked', () =>
    fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim(),
  );
  await until('systemd is up', () => fs.existsSync(`/proc/${init}/root/run/systemd/private`));

  const enter = ['setsid', '--wait', 'nsenter', '-t', init, '-m', '-p', '-n', '-i', '-r', '-w'];
  const env = { PATH: `/usr/local/bin:${postgres}:/usr/bin:/usr/sbin`, PATHLOCK_CONFIG: '', PATHLOCK_DATABASE_URL: '' };
  return async (script, input = '') => {
    const { status, stdout, stderr } = await world.spawn([...enter, 'sh', '-ec', `cd /srv; ${script}`], { env, input })
      .done;
    expect(status, `${script}\n${stdout}${stderr}`).toBe(0);
    return stdout;
  };
}

const PG_CTL = 'runuser -u postgres -- pg_ctl -D /var/lib/postgresql -l /tmp/postgresql.log';
const NEW_CERTIFICATE =
  'openssl req -config /dev/null -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256';

/** What the page takes for granted: a network, a running PostgreSQL, its certificate, and a mount. */
const PREREQUISITES = `
  ip link set lo up; ip address add ${ADDRESS}/24 dev lo
  install -d -o postgres /var/lib/postgresql /run/postgresql; ln -s ../run /var/run
  runuser -u postgres -- initdb --no-sync --no-locale --encoding=UTF8 --auth=peer /var/lib/postgresql
  sed -i '/^host/d' /var/lib/postgresql/pg_hba.conf
  ${PG_CTL} start
  mkdir -p /etc/ssl/private /mnt/nas
  ${NEW_CERTIFICATE} -subj /CN=ca -addext basicConstraints=CA:true -keyout ca.key -out ca.crt
  ${NEW_CERTIFICATE} -subj /CN=db.example.com -addext subjectAltName=DNS:db.example.com -CA ca.crt -CAkey ca.key \\
    -keyout /etc/ssl/private/db.example.com.key -out /etc/ssl/db.example.com.crt
  chown postgres /etc/ssl/private/db.example.com.key
  mount -t tmpfs -o mode=755 nas /mnt/nas`;

testExamples(
  [
    'docs/three-hosts.md#1-on-the-database-server',
    'docs/three-hosts.md#2-on-each-host',
    'docs/three-hosts.md#3-on-one-host',
    'docs/three-hosts.md#4-on-each-host',
  ],
  async ({ world, next }) => {
    const sh = await boot(world);
    await sh(PREREQUISITES);

    await sh(next('sh'), `${PASSWORD}\n${PASSWORD}\n`);
    const [settings, access] = next('ini').split('\n\n');
    await sh('cat >> /var/lib/postgresql/postgresql.conf', `${settings}\n`);
    await sh(`cat >> /var/lib/postgresql/pg_hba.conf; ${PG_CTL} restart`, access);

    // The machine cannot reach a registry, so the first line runs outside it, and installs into its /usr/local.
    const [npmInstall, ...installUnit] = next('sh').split('\n');
    const clone = cloneInto(`${world.top}/clone`);
    fs.symlinkSync(`${PROJECT}/node_modules`, `${clone}/node_modules`);
    await runWithNpm(world, `npm pack; ${npmInstall}`, { cwd: clone, prefix: `${world.top}/usr-local` });
    await sh(installUnit.join('\n'));
    await sh(next('sh').replace('PASSWORD', PASSWORD));

    await sh(next('sh'));
    await sh(next('sh'));
    expect(await sh('systemctl is-active pathlock')).toBe('active\n');
    expect(await sh(next('sh'))).toMatch(/\norder 1\n$/);
  },
  test.runIf(canBoot),
);
