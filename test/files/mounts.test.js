import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { createShare } from '../../dist/share/init.js';
import { isRoot } from '../support/cluster.js';
import { pretend } from '../support/pretend.js';
import { Proxy } from '../support/proxy.js';
import { test, until } from '../support/world.js';

test.for([
  ['nfs', 'nas:/ / nfs4 rw,hard,nocto', 'nocto'],
  ['cifs', '//nas/x / cifs rw,soft,cache=loose', 'cache=loose'],
  ['fuse', 'remote: / fuse.rclone rw', 'fuse.rclone'],
])('an update on %s is refused if the mount is %s', async ([filesystem, entry, cause], { world }) => {
  world.write('f', 'old');
  const result = await world.cli(['write', 'f'], { input: 'new', faults: pretend(filesystem, entry) });
  expect(result).toMatchObject({ status: 78, stderr: expect.stringContaining(cause) });
  expect([world.read('f'), world.list()]).toEqual(['old', ['f']]);
});

test('on GlusterFS, an update is refused if it cannot prove that it read the latest version', async ({ world }) => {
  world.write('f', 'old');
  const faults = [
    ...pretend('fuse', 'a / fuse.glusterfs rw'),
    { call: 'link', path: 'spare$', then: 'fail', errno: 'EPERM' },
  ];
  expect([(await world.cli(['write', 'f'], { input: 'new', faults })).status, world.read('f')]).toEqual([74, 'old']);
});

test('on GlusterFS, a database that answers later than the disk does not make an update start again', async ({
  world,
}) => {
  world.write('f', 'old');
  const proxy = await Proxy.to(world.url, { delayMs: 50 });
  world.defer(() => proxy.close());
  const writer = world.script(
    async ({ share }) => {
      let runs = 0;
      return share.update('f', () => `run ${++runs}`);
    },
    { faults: pretend('fuse', 'a / fuse.glusterfs rw'), env: { PATHLOCK_DATABASE_URL: proxy.url } },
  );
  expect((await writer.done).stdout).toBe('"run 1"\n');
});

test('a server that answers a link with errno 524 still gets a new file', async ({ world }) => {
  const faults = [{ call: 'link', every: true, then: 'fail', errno: 524 }];
  expect((await world.cli(['write', 'f'], { input: 'new', faults })).status).toBe(0);
  expect([world.read('f'), world.list()]).toEqual(['new', ['f']]);
});

test('a listing that fails on one name, as where there are no file types, hides no other file', async ({ world }) => {
  world.write('in/sub/f', 'order');
  const faults = [{ call: 'readdir', path: '/in$', then: 'fail', errno: 'ENOENT' }];
  expect((await world.once(world.config({ mergeInto: 'ledger', onSuccess: 'keep' }), { faults })).status).toBe(0);
  expect(world.read('ledger')).toBe('order\n');
});

describe('acknowledged means on disk', () => {
  test.for(['/share/f$', '/share$'])('a write that changes nothing still syncs %s', async (path, { world }) => {
    world.write('f', 'same');
    const faults = [{ call: 'fsync', path, then: 'kill' }];
    expect((await world.cli(['write', 'f'], { input: 'same', faults })).status).toBe('SIGKILL');
  });

  test.for([
    ['CIFS', pretend('cifs')],
    ['GlusterFS', pretend('fuse', 'a / fuse.glusterfs rw')],
  ])("on %s, where a folder's sync does nothing, the file is synced after its rename", async ([, as], { world }) => {
    world.write('f', 'old');
    const faults = [...as, { call: 'fsync', path: '/share/f$', then: 'fail' }];
    expect([(await world.cli(['write', 'f'], { input: 'new', faults })).status, world.read('f')]).toEqual([79, 'new']);
  });
});

describe('a copy of a share', () => {
  const write = (world, root) => world.cli(['write', `${root}/f`], { input: 'x', cwd: '/' });
  async function copyShare(world) {
    await write(world, world.root);
    execFileSync('cp', ['-a', world.root, `${world.top}/copy`]);
    return `${world.top}/copy`;
  }

  test('is refused while the original is live on this host', async ({ world }) => {
    const copy = await copyShare(world);
    expect(await write(world, copy)).toMatchObject({ status: 78, stderr: expect.stringContaining('is a copy of') });
    expect((await write(world, world.root)).status, 'the original').toBe(0);
  });

  test('takes over once the original has gone, as after a move', async ({ world }) => {
    const copy = await copyShare(world);
    fs.rmSync(world.root, { recursive: true });
    expect((await write(world, copy)).status).toBe(0);
  });

  test('works at the same path, as after a restore', async ({ world }) => {
    const copy = await copyShare(world);
    fs.renameSync(world.root, `${world.top}/old`);
    fs.renameSync(copy, world.root);
    expect((await write(world, world.root)).status).toBe(0);
  });

  test('is refused while an agent on another host works on the original, and no longer', async ({ world }) => {
    const copy = await copyShare(world);
    const agent = await world.agent(world.config({ run: ['true'] }));
    for (const table of ['share_folders', 'agents']) await world.sql(`update pathlock.${table} set host = 'other'`);
    expect((await write(world, copy)).stderr).toContain('live on other');
    await agent.kill('SIGTERM');
    expect((await write(world, copy)).status).toBe(0);
  });
});

test('on CIFS, a file that is busy for a moment is still read', async ({ world }) => {
  world.write('f', 'content');
  const faults = [
    ...pretend('cifs'),
    ...[1, 2].map((nth) => ({ call: 'open', path: '/f$', nth, then: 'fail', errno: 'EBUSY' })),
  ];
  expect(await world.cli(['read', 'f'], { faults })).toMatchObject({ status: 0, stdout: 'content' });
});

describe.runIf(isRoot)('with real mounts', () => {
  const mountVolume = (world, folder) => (
    world.mkdir(folder),
    world.mount(world.path(folder), '-t', 'tmpfs', '-o', 'mode=755', 'volume')
  );

  test.for([
    ['undisturbed', undefined],
    ['after a crash in the copy', { call: 'fsync', path: 'transfer', then: 'kill' }],
    ['after a crash once it has its name', { call: 'link', path: 'transfer.* .*done/f$', then: 'killAfter' }],
  ])('a file is archived on another volume once, %s', async ([, fault], { world }) => {
    mountVolume(world, 'done');
    fs.chmodSync(world.write('in/f', 'order'), 0o640);
    const config = world.config({ run: ['true'], onSuccess: { moveTo: 'done' } });
    if (fault) expect((await world.once(config, { faults: [fault] })).status).toBe('SIGKILL');
    await world.settled(config);
    expect(world.list('done').filter((name) => !name.startsWith('.'))).toEqual(['f']);
    expect([world.read('done/f'), fs.statSync(world.path('done/f')).mode & 0o777]).toEqual(['order', 0o640]);
    expect(world.list('in')).toEqual([]);
  });

  test('init names a read-only mount as the cause', async ({ world }) => {
    fs.mkdirSync(`${world.top}/volume`);
    world.mount(`${world.top}/volume`, '-t', 'tmpfs', '-o', 'ro', 'volume');
    expect((await world.cli(['init', `${world.top}/volume`])).stderr).toMatch('Mount the share read-write');
  });

  test('a file that is itself a mount point is refused with that cause', async ({ world }) => {
    world.mount(world.write('f', ''), '--bind', world.write('../outside', 'old'));
    const result = await world.cli(['write', 'f'], { input: 'new' });
    expect(result).toMatchObject({ status: 74, stderr: expect.stringContaining('mount point') });
    expect(world.list()).toEqual(['f']);
  });

  test('inode numbers above 2^53 do not make two files one', async ({ world }) => {
    for (const layer of ['../lower', '../upper']) mountVolume(world, layer);
    world.mkdir('../upper/data', '../upper/work', '../merged');
    world.write('../lower/done/f', 'monday');
    world.write('../lower/in/f', 'tuesday');
    const [lower, upper, merged] = ['lower', 'upper', 'merged'].map((name) => world.path(`../${name}`));
    world.mount(
      merged,
      '-t',
      'overlay',
      '-o',
      `lowerdir=${lower},upperdir=${upper}/data,workdir=${upper}/work,xino=on`,
      'o',
    );
    expect(fs.statSync(`${merged}/in/f`).ino, 'rounded inodes').toBe(fs.statSync(`${merged}/done/f`).ino);
    createShare(merged, (await world.sql('select id from pathlock.meta'))[0].id);
    await world.settled(
      world.config({ watch: `${merged}/in`, run: ['true'], onSuccess: { moveTo: `${merged}/done` } }),
    );
    expect([world.read(`${merged}/done/f`), world.read(`${merged}/done/f.1`)]).toEqual(['monday', 'tuesday']);
  });

  test('a share that is unmounted in mid-job gets nothing on its bare mount point, and the job ends later', async ({
    world,
  }) => {
    const view = world.path('../view');
    const mount = () => (world.mkdir(view), world.mount(view, '--bind', world.root));
    mount();
    const rule = { watch: `${view}/in`, run: ['cat', '{path}'], output: `${view}/out/{name}`, onSuccess: 'delete' };
    const config = world.config(rule);
    world.write('in/f', 'order');
    const agent = world.start(['agent', '--config', config], {
      faults: [{ call: 'mkdir', path: 'out$', then: 'stop' }],
    });
    await agent.stopped();
    execFileSync('umount', ['--lazy', view]);
    void agent.kill('SIGCONT');
    await agent.prints('is not mounted');
    expect([fs.readdirSync(view), world.read('in/f')]).toEqual([[], 'order']);
    mount();
    await until('the job is done', () => world.read('in/f') === undefined);
    expect(world.read('out/f')).toBe('order');
  });

  test('an open share that is idle does not keep its mount busy', async ({ world }) => {
    const view = world.path('../view');
    world.mkdir(view);
    world.mount(view, '--bind', world.root);
    const agent = await world.agent(
      world.config({ watch: `${view}/in`, mergeInto: `${view}/ledger`, onSuccess: 'delete' }),
    );
    world.deliver('in/f', 'order');
    await until('the job is done', () => world.read('in/f') === undefined);
    await until('it can be unmounted', () => world.spawn(['umount', view]).exited.then((status) => status === 0));
    expect(agent.isRunning).toBe(true);
  });
});
