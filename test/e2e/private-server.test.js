import fs from 'node:fs';
import { expect, inject } from 'vitest';
import { CLI, isAlive } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { range, test, until } from '../support/world.js';

const USER = 65534;

/** The CLI of a user with no database configured, and a home that only they can enter. */
function newcomer(world, uid) {
  const home = `${world.top}/home${uid ?? ''}`;
  fs.mkdirSync(home, { mode: 0o700 });
  if (uid) fs.chownSync(home, uid, uid);
  const cli = (args, { env, ...options } = {}) =>
    world.spawn([...(uid ? inject('publicCli') : [process.execPath, CLI]), ...args], {
      uid,
      gid: uid,
      cwd: home,
      input: '',
      ...options,
      env: { HOME: home, PATHLOCK_DATABASE_URL: '', ...env },
    }).done;
  world.defer(() => cli(['db', 'stop']));
  return { home, cli };
}

test.for([['the current user', undefined], ...(isRoot ? [['an ordinary user', USER]] : [])])(
  'a private server serves %s, and comes back on demand when many start at once',
  async ([, uid], { world }) => {
    const { home, cli } = newcomer(world, uid);
    const inits = await Promise.all(range(2).map(() => cli(['init', 'share'])));
    expect(inits.map(({ status }) => status)).toEqual([0, 0]);
    expect(inits.map(({ stderr }) => stderr).join()).toContain('created a private PostgreSQL server');
    const appendAtOnce = () =>
      Promise.all(range(5).map(async () => (await cli(['append', 'share/f'], { input: 'x' })).stderr));

    expect((await cli(['db', 'stop'])).stdout).toContain('has stopped');
    expect(await appendAtOnce()).toEqual(range(5).map(() => ''));
    const pid = parseInt(fs.readFileSync(`${home}/.local/state/pathlock/db/data/postmaster.pid`));
    process.kill(pid, 'SIGQUIT');
    await until('it has crashed', () => !isAlive(pid));
    expect(await appendAtOnce()).toEqual(range(5).map(() => ''));
    expect(fs.readFileSync(`${home}/share/f`, 'utf8')).toBe('x'.repeat(10));

    const url = (await cli(['db', 'url'])).stdout.trim();
    expect((await world.spawn(['psql', '-XAt', url, '-c', 'show listen_addresses']).done).stdout).toBe('\n');
    expect(await cli(['append', 'share/f'], { env: { HOME: world.top } })).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('no database is configured'),
    });
  },
);

test('without the binaries, the one line that installs them is printed', async ({ world }) => {
  const { cli, home } = newcomer(world);
  const result = await cli(['init', 'share'], { env: { PATHLOCK_POSTGRES_BIN: home } });
  expect(result).toMatchObject({
    status: 78,
    stderr: expect.stringMatching(/Install it with: .*install.* postgresql/),
  });
  expect(fs.readdirSync(home)).toEqual([]);
});
