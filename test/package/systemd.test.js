import fs from 'node:fs';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { test, until } from '../support/world.js';
import { install } from './installation.js';

const UNIT = `${PROJECT}/systemd/pathlock.service`;
const cgroups = /^\S+ (\S+) cgroup2 rw/m.exec(fs.readFileSync('/proc/self/mounts', 'utf8'))?.[1];

test('the unit is valid, and its exposure is 3.0 or better', async ({ world }) => {
  expect(await world.spawn(['systemd-analyze', 'verify', '--recursive-errors=no', UNIT]).done).toEqual({
    status: 0,
    stdout: '',
    stderr: '',
  });
  expect(
    (await world.spawn(['systemd-analyze', 'security', '--offline=true', '--threshold=30', UNIT]).done).status,
  ).toBe(0);
});

/** Boots a systemd whose root has the packed product in /usr/local. Resolves to a way to run commands there. */
async function boot(world) {
  const folder = install('tarball');
  world.defer(() => fs.rmSync(folder, { recursive: true }));
  const put = (file, content) => world.write(`../${file}`, content);
  world.mkdir('../srv', '../usr-local/bin');
  fs.renameSync(`${folder}/node_modules`, `${world.top}/usr-local/node_modules`);
  fs.symlinkSync('../node_modules/.bin/pathlock', `${world.top}/usr-local/bin/pathlock`);
  fs.copyFileSync(process.execPath, `${world.top}/usr-local/bin/node`);
  put('etc/passwd', 'root:x:0:0::/root:/bin/sh\n');
  put('etc/group', 'root:x:0:\n');
  put('etc/machine-id', `${'1'.repeat(32)}\n`);
  put('etc/os-release', 'ID=test\n');
  put('etc/units/pathlock.service', fs.readFileSync(UNIT));
  for (const target of ['sysinit', 'basic', 'network-online'])
    put(`etc/units/${target}.target`, '[Unit]\nDefaultDependencies=no\n');
  for (const unit of ['systemd-journald.service', 'systemd-journald.socket'])
    put(`etc/units/${unit}`, fs.readFileSync(`/lib/systemd/system/${unit}`));
  put('etc/units/test.target', '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n');

  const cgroup = fs.mkdtempSync(`${cgroups}/pathlock-test-`);
  world.defer(() =>
    until(
      'the cgroup has gone',
      async () => (await world.spawn(['find', cgroup, '-depth', '-type', 'd', '-delete']).exited) === 0,
    ),
  );
  const unshare = 'unshare --pid --fork --kill-child --mount --uts --ipc --cgroup';
  const outer = world.spawn([
    'sh',
    '-c',
    `echo $$ > ${cgroup}/cgroup.procs; exec ${unshare} bash ${import.meta.dirname}/boot-systemd.sh ${world.top}`,
  ]);
  const init = await until('systemd has been forked', () =>
    fs.readFileSync(`/proc/${outer.pid}/task/${outer.pid}/children`, 'utf8').trim(),
  );
  const inside = (script) =>
    world.spawn(['nsenter', '-t', init, '-m', '-p', '-r', '-w', 'sh', '-ec', script], {
      env: { PATH: '/usr/local/bin:/usr/bin:/usr/sbin', PATHLOCK_CONFIG: '' },
    }).done;
  await until(
    'systemd is up',
    async () =>
      fs.existsSync(`/proc/${init}/root/run/systemd/private`) &&
      (await inside('systemctl is-active systemd-journald')).status === 0,
  );
  return inside;
}

test.runIf(isRoot && cgroups)(
  'under a real systemd it starts, serves its group, handles a file, reloads, is restarted, and drains',
  async ({ world }) => {
    const inside = await boot(world);
    const sh = async (script) => {
      const { status, stdout, stderr } = await inside(script);
      if (status !== 0) throw new Error(`${script}: ${stderr}${(await inside('journalctl --no-pager')).stdout}`);
      return stdout.trim();
    };
    const configure = (script) =>
      world.write(
        '../etc/pathlock/config.yaml',
        JSON.stringify({
          scanEvery: '200ms',
          api: { socket: '/run/pathlock/api.sock', shares: ['/mnt/nas'] },
          rules: [
            {
              name: 'r',
              watch: '/mnt/nas/in',
              ready: { stableFor: 0 },
              run: ['sh', '-c', script],
              output: '/mnt/nas/out/{name}',
              onSuccess: 'delete',
            },
          ],
        }),
      );
    const deliver = (name) => sh(`echo x > /mnt/nas/.next; mv /mnt/nas/.next /mnt/nas/in/${name}`);
    const output = (name) => until(`${name} is handled`, async () => (await inside(`cat /mnt/nas/out/${name}`)).stdout);
    configure('id -un; env');
    fs.chmodSync(world.write('../etc/credstore/pathlock.database', `${world.url}\n`), 0o600);
    await sh(
      'systemd-sysusers /usr/local/node_modules/pathlock/systemd/pathlock.sysusers.conf; mkdir /mnt/nas; systemctl start pathlock',
    );

    await until('it waits for the mount', async () =>
      (await sh('journalctl -u pathlock')).includes('waiting for a share'),
    );
    await sh(
      'mount -t tmpfs -o mode=2775,gid=$(id -g pathlock) nas /mnt/nas; install -d -m 2775 /mnt/nas/in; pathlock init /mnt/nas',
    );
    const put = 'curl -fsS --unix-socket /run/pathlock/api.sock -X PUT -d x http://localhost/v1/files/mnt/nas/in/first';
    expect((await inside(`setpriv --reuid=1234 --regid=1234 --clear-groups ${put}`)).status, 'a stranger').not.toBe(0);
    await sh(`setpriv --reuid=1234 --regid=1234 --groups=$(id -g pathlock) ${put}`);
    expect(await output('first')).toMatch(/^pathlock\n(?![^]*(NOTIFY_SOCKET|CREDENTIALS))/);

    configure('echo reloaded; while [ -e /mnt/nas/hold ]; do touch /mnt/nas/held; sleep 0.05; done');
    await sh('systemctl reload pathlock');
    await until('it has reloaded', async () => (await sh('journalctl -u pathlock')).includes('reloaded /etc'));
    const good = world.read('../etc/pathlock/config.yaml');
    world.write('../etc/pathlock/config.yaml', 'rulez: []');
    expect((await inside('systemctl reload pathlock')).status).not.toBe(0);
    await deliver('second');
    expect(await output('second')).toBe('reloaded\n');
    world.write('../etc/pathlock/config.yaml', good);

    // Only the watchdog can notice a frozen agent.
    world.write(
      '../etc/units/pathlock.service.d/quick.conf',
      '[Service]\nWatchdogSec=2\nWatchdogSignal=SIGKILL\nRestartSec=0\n',
    );
    await sh('systemctl daemon-reload; systemctl restart pathlock');
    const pinged = () => sh('systemctl show --value -p WatchdogTimestampMonotonic pathlock');
    const first = await pinged();
    await until('it pings the watchdog', async () => (await pinged()) !== first);
    await sh('kill -STOP $(systemctl show --value -p MainPID pathlock)');
    await until(
      'it is restarted',
      async () => (await sh('systemctl show --value -p NRestarts -p SubState pathlock')) === '1\nrunning',
    );

    await sh('touch /mnt/nas/hold');
    await deliver('third');
    await sh('until [ -e /mnt/nas/held ]; do sleep 0.05; done');
    const stopping = sh('systemctl stop pathlock');
    await until('it is draining', async () => (await sh('journalctl -u pathlock -n 3')).includes('stopping once'));
    await sh('rm /mnt/nas/hold');
    await stopping;
    expect([await output('third'), await sh('systemctl show --value -p Result pathlock')]).toEqual([
      'reloaded\n',
      'success',
    ]);
    await sh('journalctl --sync');
    expect(await sh('journalctl -t pathlock -p warning -o cat')).toMatch(/^\{.*waiting for a share/);
    expect(await sh('journalctl -t pathlock -p info..info -o cat -n 1')).toContain('"stopped"');
  },
);
