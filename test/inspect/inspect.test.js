import fs from 'node:fs';
import { hostname } from 'node:os';
import { expect } from 'vitest';
import { checkMount } from '../../dist/inspect/host-checks.js';
import { sql } from '../support/cluster.js';
import { newDatabase, test, until } from '../support/world.js';

test('status shows agents, backlogs, and holders and waiters by path', async ({ world }) => {
  const config = world.config({
    run: ['sh', '-c', 'test -s "$0" && sleep 60', '{path}'],
    concurrency: 1,
    retry: { attempts: 1 },
  });
  world.write('in/empty', '');
  const agent = await world.agent(config);
  await agent.prints('the last');
  for (const name of 'abc') world.deliver(`in/${name}`, 'x');
  await (await world.open()).lock('held');
  const waiter = world.start(['lock', '-s', 'held', 'true']);
  const status = await until('all is on record', async () => {
    const current = JSON.parse((await world.cli(['status', '--json'])).stdout);
    return (
      current.rules[0].pending === 2 && current.locks.filter(({ path, ageMs }) => path && ageMs).length === 3 && current
    );
  });
  expect(status).toMatchObject({
    agents: [{ host: hostname(), pid: agent.pid, version: expect.stringMatching(/^\d+\./), missing: false }],
    shares: [{ root: world.root, state: 'up' }],
    rules: [{ name: 'rule0', agents: 1, running: 1, failed: 1, oldestWaitMs: expect.any(Number) }],
    locks: [
      { path: world.path('held'), state: 'holding', pid: process.pid, shared: false },
      { path: world.path('held'), state: 'waiting', pid: waiter.pid, shared: true },
      { state: 'holding', pid: agent.pid },
    ],
  });
  expect((await world.cli(['status'])).stdout).toMatch(
    new RegExp(`${world.root}/held +waiting \\(shared\\) +${hostname()} +${waiter.pid}`),
  );
});

test('why explains each fate of a file', async ({ world }) => {
  const run = ['sh', '-c', 'case $0 in *bad) echo broken >&2; exit 1;; *slow) sleep 60;; esac', '{path}'];
  const config = world.config([
    { run, include: ['*', 'sub/*'], exclude: '*.bak', retry: { attempts: 1 } },
    { watch: 'moving', run, retry: { attempts: 1 }, onSuccess: { moveTo: 'done' }, onFailure: { moveTo: 'failed' } },
    { watch: 'marked', run, ready: { marker: '{name}.done' } },
    { watch: 'patient', run, ready: { stableFor: '1h' } },
    { watch: 'narrow', run, concurrency: 1 },
  ]);
  const fates = {
    'elsewhere/f': 'no rule watches',
    'in/f.bak': 'excluded by \\*.bak',
    'in/f.part': 'junk list',
    'in/deep/er/f': 'matches none of',
    'in/good': `done at .* on ${hostname()}`,
    'in/bad': 'failed at .*\n +sh exited with 1\n +broken',
    'in/locked': `locked by pid ${process.pid}`,
    'moving/good': 'done at .*, and moved to done/good',
    'moving/bad': 'to failed/bad; pathlock retry',
    'marked/f': 'awaiting its marker f.done',
    'patient/f': 'still changing',
    'narrow/slow': 'running now',
  };
  for (const file of Object.keys(fates)) world.write(file, 'x');
  await (await world.open()).lock('in/locked');
  await world.agent(config);
  const expectFate = (file, fate) =>
    until(`${file} is ${fate}`, async () => (await world.cli(['why', file])).stdout.match(fate), 15_000);
  for (const [file, fate] of Object.entries(fates)) await expectFate(file, fate);
  await expectFate('failed/bad', 'moved from moving/bad');
  world.write('narrow/next', 'x');
  await expectFate('narrow/next', 'queued');
});

test('why refuses a name that is too long', async ({ world }) => {
  expect((await world.cli(['why', 'x'.repeat(300)])).stderr).toMatch(/^pathlock: .*\n.*shorter name/);
});

test.for([2, 3])(
  'an upgrade to format %i that was interrupted is named, and can be finished',
  async (format, { world }) => {
    world.useFormat(format, { isUpgrading: true });
    expect((await world.cli(['doctor'])).stdout).toMatch(/marker.*(being upgraded|has begun).*\n.*pathlock upgrade/);
    expect((await world.cli(['upgrade', '.'])).stdout).toMatch('now has share format 3');
    expect((await world.cli(['doctor'])).stdout).not.toMatch('upgrade');
  },
);

test('doctor passes a sound set-up, and leaves nothing behind', async ({ world }) => {
  const { status, stdout } = await world.cli(['doctor']);
  const passed = [...stdout.matchAll(/^ok +(\w+( options)?)/gm)].map(([, check]) => check);
  expect([status, world.list()]).toEqual([0, []]);
  expect(passed).toEqual([
    'database',
    'standby',
    'pooler',
    'durability',
    'locks',
    'connections',
    'marker',
    'filesystem',
    'mount options',
    'permissions',
    'inotify',
    'fence',
  ]);
});

test('doctor gives each failure its cure, and the exit code tells', async ({ world }) => {
  const expectFailure = async (status, pattern, args, options) =>
    expect(await world.cli(['doctor', ...args], options)).toMatchObject({
      status,
      stdout: expect.stringMatching(pattern),
    });
  await expectFailure(78, /FAIL +marker.*\n.*pathlock init/, [world.top]);
  await expectFailure(78, /FAIL.*missing is not a folder/, ['missing']);
  await expectFailure(78, /FAIL.*is not the one.*\n.*--rebind/, ['.', '--database', await newDatabase()]);
  await expectFailure(75, /FAIL +database[^]*ok +marker/, ['.', '--database', `postgres://app@/db?host=${world.top}`]);
  await sql(
    world.url.replace('app@', 'admin@'),
    `alter database ${new URL(world.url).pathname.slice(1)} connection limit 5`,
  );
  await expectFailure(78, /FAIL +connections.*\n.*max_connections/, []);
  expect(fs.readdirSync(world.root)).toEqual(['.pathlock']);
});

test('risky mount options are found on the mount that the share is on', () => {
  const mounts = [
    '/dev/a / ext4 rw 0 0',
    'nas:/x /mnt/my\\040nas nfs4 rw,soft,nocto 0 0',
    '//nas/y /mnt/my cifs rw,soft,cache=loose 0 0',
    'bucket /mnt/s3 fuse.s3fs rw 0 0',
  ].join('\n');
  const troubles = (root) =>
    checkMount(root, mounts)
      .filter(({ level }) => level !== 'ok')
      .map(({ text }) => text.split(/[:,]/)[0]);
  expect(['/mnt/my nas/share', '/mnt/my', '/mnt/s3/a', '/mnt/mystery'].map(troubles)).toEqual([
    ['soft', 'nocto'],
    ['cache=loose'],
    ['fuse.s3fs', 'fuse.s3fs'],
    [],
  ]);
});
