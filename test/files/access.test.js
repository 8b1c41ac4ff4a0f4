import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { getAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import { describe, expect } from 'vitest';
import { isRoot } from '../support/cluster.js';
import { test } from '../support/world.js';

const [ALICE, BOB, TEAM] = [5001, 5002, 5100];
const accessOf = (file) => (({ uid, gid, mode }) => [uid, gid, (mode & 0o7777).toString(8)])(fs.statSync(file));
const aclOf = (file) => execFileSync('getfacl', ['-cnp', file], { encoding: 'utf8' });

test('the mode is kept, and the staged copy is never more readable', async ({ world }) => {
  fs.chmodSync(world.write('secret', 'old'), 0o600);
  const writer = world.start(['write', 'secret'], {
    input: 'new',
    faults: [{ call: 'open', path: 'stage/', then: 'stopAfter' }],
  });
  await writer.stopped();
  expect(accessOf(world.path(world.list().find((name) => name.includes('stage/'))))[2]).toBe('600');
  await writer.kill('SIGCONT');
  fs.chmodSync(world.write('script', 'old'), 0o2755);
  await world.cli(['write', 'script'], { input: 'new' });
  expect([accessOf(world.path('secret'))[2], accessOf(world.path('script'))[2], world.read('script')]).toEqual([
    '600',
    '2755',
    'new',
  ]);
});

test("U6: a file's ACL is kept, and its folder's default ACL is not forced on it", async ({ world }) => {
  const [granted, plain] = [world.write('granted', 'old'), world.write('plain', 'old')];
  execFileSync('setfacl', ['-m', `u:${ALICE}:rw,g::-`, granted]);
  execFileSync('setfacl', ['-d', '-m', `u:${BOB}:rw`, world.root]);
  const before = [aclOf(granted), aclOf(plain)];
  const share = await world.open();
  await Promise.all(['granted', 'plain', 'new'].map((name) => share.write(name, 'new')));
  expect([aclOf(granted), aclOf(plain)]).toEqual(before);
  expect(aclOf(world.path('new'))).toContain(`user:${BOB}:rw`);
});

describe.runIf(isRoot)('between users', () => {
  const as = (world, uid, args) => world.startAs(uid, args, { input: 'new', groups: [TEAM] }).done;
  const teamFile = (world, mode) => {
    const file = world.write('team/f', 'old');
    for (const [path, bits] of [
      [world.path('team'), 0o775],
      [file, mode],
    ]) {
      fs.chownSync(path, ALICE, TEAM);
      fs.chmodSync(path, bits);
    }
    return file;
  };

  test('root keeps the owner, and a teammate keeps the group and mode', async ({ world }) => {
    const file = teamFile(world, 0o660);
    await world.cli(['write', file], { input: 'root' });
    expect(accessOf(file)).toEqual([ALICE, TEAM, '660']);
    expect((await as(world, BOB, ['write', file])).status).toBe(0);
    expect(accessOf(file)).toEqual([BOB, TEAM, '660']);
  });

  test.for([0o4755, 0o2755, 0o444])('an owner keeps the mode %o, and an attribute', async (mode, { world }) => {
    const file = world.write('own/f', 'old');
    setAttributeSync(file, 'user.origin', 'partner');
    for (const each of [world.path('own'), file]) fs.chownSync(each, ALICE, ALICE);
    fs.chmodSync(file, mode);
    expect((await as(world, ALICE, ['write', file])).stderr).toBe('');
    expect([accessOf(file)[2], String(getAttributeSync(file, 'user.origin'))]).toEqual([mode.toString(8), 'partner']);
  });

  test('an update that would lock the owner out is refused', async ({ world }) => {
    const file = teamFile(world, 0o644);
    expect(await as(world, BOB, ['write', file])).toMatchObject({
      status: 74,
      stderr: expect.stringContaining('access'),
    });
    expect([world.read(file), accessOf(file)]).toEqual(['old', [ALICE, TEAM, '644']]);
  });

  test.for([
    [
      'an ACL',
      (folder) => (fs.chownSync(folder, ALICE, ALICE), execFileSync('setfacl', ['-m', `u:${BOB}:rwx`, folder])),
    ],
    ['a group that the owner is not in', (folder) => fs.chownSync(folder, ALICE, BOB)],
  ])('the staging folder admits a user who may write through %s, and nobody else', async ([, grant], { world }) => {
    fs.mkdirSync(world.path('d'));
    fs.chmodSync(world.path('d'), 0o775);
    grant(world.path('d'));
    await world.startAs(ALICE, ['update', '--initial', '', 'd/f', '--', 'sh', '-c', 'kill -KILL $PPID']).done;
    const intruder = [
      'setpriv',
      '--reuid=5003',
      `--regid=${ALICE + 100}`,
      '--clear-groups',
      'touch',
      'd/.pathlock-stage/x',
    ];
    expect(await world.spawn(intruder).exited, 'a stranger').toBe(1);
    expect(await world.startAs(BOB, ['write', 'd/f'], { input: 'new' }).done).toMatchObject({ status: 0 });
    expect(world.list('d')).toEqual(['f']);
  });

  test('an attribute that cannot be kept refuses the update', async ({ world }) => {
    const file = teamFile(world, 0o660);
    setAttributeSync(file, 'security.label', 'secret');
    expect(await as(world, BOB, ['write', file])).toMatchObject({
      status: 74,
      stderr: expect.stringContaining('cannot keep the access rights'),
    });
    expect(world.read(file)).toBe('old');
  });

  test('attributes are kept in a folder where others may write', async ({ world }) => {
    const file = teamFile(world, 0o660);
    setAttributeSync(file, 'user.origin', 'scanner');
    expect((await as(world, BOB, ['write', file])).status).toBe(0);
    expect(String(getAttributeSync(file, 'user.origin'))).toBe('scanner');
    expect(world.list('team')).toEqual(['f']);
  });

  test("users can evict each other's leftovers", async ({ world }) => {
    const file = teamFile(world, 0o660);
    await as(world, BOB, ['update', file, '--', 'sh', '-c', 'kill -KILL $PPID']);
    expect(world.list('team')).toHaveLength(3);
    expect((await as(world, ALICE, ['write', file])).status).toBe(0);
    expect(world.list('team')).toEqual(['f']);
  });
});
