import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI, isAlive } from '../support/child.js';
import { isRoot } from '../support/cluster.js';
import { range, test, until } from '../support/world.js';

/** Runs a bash script in which `L` is `pathlock lock`, or another locker. */
function shell(world, script, { locker = `"${process.execPath}" "${CLI}" lock`, ...options } = {}) {
  return world.spawn(
    ['bash', '-c', `L() { ${locker} "$@"; }; probe() { L "$@" -n f true; echo -n "$? "; }\n${script}`],
    options,
  );
}

describe("util-linux's flock is the oracle", () => {
  // A release by closing is seen a moment later, so those cases wait for the lock.
  test.for([
    '( L 9; probe ) 9>f; L -w 30 f echo free',
    'exec 9>f; L -n 9; echo $?; probe; L -u 9; probe; L -u 9; echo $?',
    'exec 200>>f; L 200; L -n 200; echo $?; exec 200>&-; L -w 30 f echo free',
    'exec 9>f 8>f; L 9; L -n -E 7 8; echo $?; L -w .1 8; echo $?; exec 9>&-; L -w 30 8; echo $?',
    'exec 9>f; L -s 9; probe -s; probe; L -x 9; probe -s; L -s 9; probe -s',
    'exec 9>f; L 9; exec 8>&9 9>&-; L -w .3 f true; echo $?; L -u 8; probe',
    'exec 9>f; L 9; exec 7> >(read -r _); exec 9>&-; L -w .3 f true; echo $?; echo >&7; L -w 30 f echo free',
    'exec 200>f 201>g; L 200; L 201; exec 200>&-; L -w 30 f echo free; L -n g true; echo $?',
    'touch f; exec <f; said=$(L 0 2>&1); probe',
    'exec 9>f; L -w 20 9 & L -w 20 9; echo $?; wait $!; echo $?; probe',
    'exec 9>f; L -s 9 & L -s 9; wait; probe; exec 9>&-; L -w 30 f echo free',
    'mkdir f; exec 9<f; L 9; probe',
    'L 9 9>f; echo $?; L -w 30 f echo free',
    'L 9 2>/dev/null; echo $?; L -u 3 2>/dev/null; echo $?',
    'exec 9>f; L 9; L -u f echo ran; L -u -x -n f true; echo $?',
  ])('%s', async (script, { world }) => {
    world.mkdir('../oracle');
    const [ours, theirs] = await Promise.all([
      shell(world, script).done,
      shell(world, script, { locker: 'flock', cwd: `${world.top}/oracle` }).done,
    ]);
    expect(ours).toEqual(theirs);
    await until('no lock is left', async () => (await world.advisoryLocks()).length === 0);
  });
});

test('shells that each open the file take turns', async ({ world }) => {
  world.write('n', '0');
  const script = 'for _ in 1 2; do ( L 9; n=$(cat n); sleep 0.05; echo $((n + 1)) > n ) 9>f; done';
  await Promise.all(range(3).map(() => shell(world, script).done));
  expect(world.read('n')).toBe('6\n');
});

test('the lock stays on its path when the file is replaced', async ({ world }) => {
  expect((await shell(world, 'exec 9>f; echo > g; mv g f; L 9; probe').done).stdout).toBe('1 ');
});

describe('the shell is stopped before a successor starts', () => {
  const keeperOf = async (world) => {
    const [{ name }] = await world.sql(`select application_name as name from pg_stat_activity where pid = $1`, [
      (await world.advisoryLocks()).find(({ granted }) => granted).pid,
    ]);
    return Number(name.split(':')[1]);
  };
  test.for(['SIGKILL', 'SIGSTOP', 'SIGTERM'])('if the keeper gets %s', async (signal, { world }) => {
    const env = { PATHLOCK_LEASE: '3s' };
    const holder = shell(world, `exec 9>f; L 9; trap '' TERM; sleep 60 & echo "pids $$ $!"; wait`, { env });
    const pids = (await holder.prints(/pids (.*)\n/))[1].split(' ');
    const keeper = await keeperOf(world);
    world.defer(() => isAlive(keeper) && process.kill(keeper, 'SIGKILL'));
    process.kill(keeper, signal);
    await (await world.open()).lock('f');
    expect(pids.filter(isAlive)).toEqual([]);
  });
});

test('a lost lock stops the shell that has the descriptor, says why, and spares the rest', async ({ world }) => {
  const script = 'exec 8>f; ( L 9; echo held; sleep 60; echo unlocked ) 9>f 2>log; echo "section $?"';
  const holder = shell(world, script);
  await holder.prints('held');
  await world.terminateHolders();
  expect((await holder.done).stdout).toBe('held\nsection 143\n');
  expect(world.read('log')).toContain('lost the lock');
});

test('a lock that cannot be had never lets the work run unlocked', async ({ world }) => {
  const away = { env: { PATHLOCK_DATABASE_URL: `postgres://app@/db?host=${world.top}` } };
  expect((await shell(world, '( L 9; echo unlocked ) 9>f; echo "section $?"', away).done).stdout).toBe('section 143\n');
  expect((await shell(world, '( L 9; echo unlocked ) 9>../outside; echo "section $?"').done).stdout).toBe(
    'section 143\n',
  );
  expect((await shell(world, '( L -n 9 || echo "told $?" ) 9>f', away).done).stdout).toBe('told 75\n');
});

test.runIf(isRoot)('a shell that becomes a program of another user keeps its lock', async ({ world }) => {
  const locker = `setpriv --bounding-set -sys_ptrace "${process.execPath}" "${CLI}" lock`;
  const script = `exec setpriv --bounding-set -sys_ptrace bash -c 'exec 9>f; ${locker} 9; exec setpriv --reuid=1234 sh -c "echo changed; read x"'`;
  const holder = shell(world, script);
  await holder.prints('changed');
  expect((await world.cli(['lock', '-w', '0.3', 'f', 'true'])).status).toBe(1);
  await holder.kill();
  await (await world.open()).lock('f');
});

test('a waiter that is killed leaves the line', async ({ world }) => {
  await (await world.open()).lock('f');
  const descriptor = fs.openSync(world.write('f', ''));
  const waiter = world.start(['lock', '-w', '60', '3'], { stdio: ['ignore', 'ignore', 'ignore', descriptor] });
  fs.closeSync(descriptor);
  await world.waiters(1);
  await waiter.kill();
  await world.waiters(0);
});
