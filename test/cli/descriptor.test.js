import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { procFile } from '../../dist/support/command/process-tree.js';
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

test('writes in a section go ahead under its lock, and are fenced by it', async ({ world }) => {
  const gate = world.gate();
  const script = `exec 9>f; L 9; echo own | ${CLI} write f; echo early | ${CLI} write n
    ${gate.wait}; echo late | ${CLI} write n; echo "late write: $?"`;
  const holder = shell(world, script, { env: { PATHLOCK_LEASE: '10m' } });
  await gate.reached();
  // The keeper would stop the script first, unless it is as slow as on a host that has just woken.
  const keeper = await keeperOf(world);
  process.kill(keeper, 'SIGSTOP');
  world.defer(() => process.kill(keeper, 'SIGCONT'));
  await world.terminateHolders();
  gate.open();
  expect([(await holder.prints(/late write: (\d+)/))[1], world.read('f'), world.read('n')]).toEqual([
    '76',
    'own\n',
    'early\n',
  ]);
});

test('the lock stays on its path when the file is replaced', async ({ world }) => {
  expect((await shell(world, 'exec 9>f; echo > g; mv g f; L 9; probe').done).stdout).toBe('1 ');
});

test('a descriptor whose file a network client has hidden is not locked under that name', async ({ world }) => {
  const script = 'exec 9>f; mv f .nfs00000000001234560000000a; L -n 9; echo $?';
  expect(await shell(world, script).done).toMatchObject({
    stdout: '65\n',
    stderr: expect.stringContaining('replaced'),
  });
});

test("the keeper's own signal does not free the lock when someone else sends it", async ({ world }) => {
  await shell(world, 'exec 9>f; L 9; echo held; read -r _').prints('held');
  process.kill(await keeperOf(world), 'SIGUSR2');
  expect((await world.cli(['lock', '-w', '0.5', 'f', 'true'])).status).toBe(1);
});

async function keeperOf(world, { granted = true } = {}) {
  const [{ name }] = await world.sql(`select application_name as name from pg_stat_activity where pid = $1`, [
    (await world.advisoryLocks()).find((lock) => lock.granted === granted).pid,
  ]);
  return Number(name.split(':')[1]);
}

const childrenOf = (pid) => procFile(pid, `task/${pid}/children`).match(/\d+/g) ?? [];
const parentOf = (pid) => Number(/PPid:\s*(\d+)/.exec(procFile(pid, 'status'))[1]);

describe('all that have the descriptor are stopped before a successor starts', () => {
  // Each worker has left the shell's family and session, and answers TERM by starting another.
  const SCRIPT = `
    exec 9>f; L 9; trap '' TERM; echo $$ >> pids
    export WORKER='trap "setsid -f sh -c \\"\\$WORKER\\"" TERM; echo $$ >> pids; while :; do sleep 60 & wait; done'
    for _ in 1 2 3 4 5 6 7 8; do setsid -f env --default-signal sh -c "$WORKER"; done
    sleep 60`;
  async function holding(world) {
    shell(world, SCRIPT, { env: { PATHLOCK_LEASE: '5s' } });
    await until('all are at work', () => world.lines('pids').length === 9);
    const keeper = await keeperOf(world);
    world.defer(() => [keeper, ...world.lines('pids')].filter(isAlive).map((pid) => process.kill(pid, 'SIGKILL')));
    return keeper;
  }
  const survivors = async (world) => (await (await world.open()).lock('f'), world.lines('pids').filter(isAlive));

  test.for(['SIGKILL', 'SIGSTOP', 'SIGTERM'])('if the keeper gets %s', async (signal, { world }) => {
    process.kill(await holding(world), signal);
    expect(await survivors(world)).toEqual([]);
  });

  test('if both the keeper and its guard are killed, as pkill -f does', async ({ world }) => {
    const keeper = await holding(world);
    const [guard] = childrenOf(keeper);
    await until('its timer is running', () => childrenOf(guard).some((timer) => childrenOf(timer).length > 0));
    process.kill(keeper, 'SIGSTOP');
    const named = [guard, ...childrenOf(guard), keeper].filter((pid) => procFile(pid, 'cmdline').includes('pathlock'));
    for (const pid of named) process.kill(pid, 'SIGKILL');
    expect(await survivors(world)).toEqual([]);
  });

  test('if the guard is killed, and then the keeper', async ({ world }) => {
    const keeper = await holding(world);
    const [guard] = childrenOf(keeper);
    process.kill(guard, 'SIGKILL');
    await until('there is a new guard', () => childrenOf(keeper).some((pid) => pid !== guard));
    process.kill(keeper, 'SIGKILL');
    expect(await survivors(world)).toEqual([]);
  });
});

test('the lock lasts while the descriptor passes from one brief process to the next', async ({ world }) => {
  const relay = `[ -e stop ] || sh -c "$0" "$0" &`;
  await shell(world, `exec 9>f; L 9; sh -c '${relay}' '${relay}' >/dev/null 2>&1`).done;
  world.defer(() => world.write('stop', ''));
  expect((await world.cli(['lock', '-w', '1.5', 'f', 'true'])).status).toBe(1);
  world.write('stop', '');
  await (await world.open()).lock('f');
});

describe('a script that does not get its lock never reaches its section', () => {
  test.for([
    "trap 'echo cleaning' EXIT INT TERM; exec 9>f; L 9",
    "trap '' TERM; exec 9>f; L 9",
    'trap : TERM; exec 9>f; ( L 9 )',
    'trap : TERM; exec 9>f; L --exclu 9',
    'trap : TERM; exec 9>f; L -F 9',
    'trap : TERM; exec 9>f; L 9 | cat',
    `trap : TERM; exec 9>f; ${CLI} lock 9 & wait`,
  ])('%s', async (script, { world }) => {
    const env = { PATHLOCK_DATABASE_URL: `postgres://app@/db?host=${world.top}` };
    const { status } = await shell(world, `${script}; echo > section`, { env }).done;
    expect([status, world.read('section')]).toEqual(['SIGKILL', undefined]);
  });

  test('and its trap on EXIT still runs', async ({ world }) => {
    const { stdout } = await shell(world, "trap 'echo cleaned' EXIT; exec 9>../outside; L 9; echo unlocked").done;
    expect(stdout).toBe('cleaned\n');
  });

  test.for([
    ['the keeper', 'SIGKILL', (keeper) => keeper, ''],
    ['the waiting command', 'SIGTERM', parentOf, ''],
    // The shell wakes at once, so it can only be stopped a moment into its section.
    ['the waiting command', 'SIGKILL', parentOf, 'sleep 30;'],
  ])('if %s gets %s', async ([, signal, pick, start], { world }) => {
    await (await world.open()).lock('f');
    const waiter = shell(world, `trap : TERM; exec 9>f; L 9; ${start} echo > section`);
    await world.waiters(1);
    process.kill(pick(await keeperOf(world, { granted: false })), signal);
    expect([await waiter.exited, world.read('section')]).toEqual(['SIGKILL', undefined]);
  });

  test('while a shell at its prompt lives on, and drops the rest of the line', async ({ world }) => {
    const terminal = world.spawn(['python3', '-c', 'import pty; pty.spawn(["bash", "--norc"])']);
    terminal.process.stdin.write(`exec 9>../outside; ${CLI} lock 9; echo > section\n`);
    await terminal.prints('not in a share');
    terminal.process.stdin.write('echo "still $((1 + 1))"; exit\n');
    await terminal.prints('still 2');
    expect(world.read('section')).toBeUndefined();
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
