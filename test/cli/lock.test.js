import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI, isAlive, stateOf } from '../support/child.js';
import { canPartition, NetworkHost } from '../support/network.js';
import { Proxy } from '../support/proxy.js';
import { range, test, until } from '../support/world.js';

const PATHLOCK = `"${process.execPath}" "${CLI}"`;
// A child, an orphan in a session of its own, and one that ignores TERM.
const FAMILY = `sleep 60 & a=$!; b=$(setsid sleep 60 >/dev/null 2>&1 & echo $!); (trap '' TERM INT HUP; exec sleep 60) & echo "pids $$ $a $b $!"; wait`;
const familyOf = async (child) => (await child.prints(/pids (.*)\n/))[1].split(' ');
const survivors = (pids) =>
  `for p in ${pids.join(' ')}; do grep -qs '^State:.[^Z]' /proc/$p/status && echo "alive $p"; done; echo entered`;

describe("util-linux's flock is the oracle", () => {
  const cases = {
    free: [
      'f true',
      'f false',
      'f sh -c exit\\ 7',
      'f echo -n -w --verbose --help',
      'dir echo folder',
      '-x f true',
      '-e f true',
      '--exclusive f true',
      '-o f true',
      '--close f true',
      'f -c echo\\ $0',
      'f --command exit\\ 3',
      'f -c a b',
      'f -c',
      '-c true f',
      'f no-such-command',
      'f ./dir',
      'f',
      '',
      '-w f true',
      '-w abc f true',
      '-E 256 f true',
      '-E x f true',
      '--bogus f true',
      'no/folder true',
      '-w 0.000001 f true',
      '-- f echo dashes',
      'f sh -c kill\\ -TERM\\ $$',
      '--verbose f true',
    ],
    exclusive: [
      '-n f true',
      '--nb f true',
      '--nonblock f true',
      '--nonblocking f true',
      '-sn f true',
      '-w 0 f true',
      '-w.05 f true',
      '--timeout=0.05 f true',
      '--wait 0.05 f true',
      '-nE9 f true',
      '-w 0.05 --conflict-exit-code 0 f echo no',
      '-n other echo yes',
    ],
    shared: [
      '-sn f echo yes',
      '--shared -n f echo yes',
      '-xsn f echo yes',
      '-sxn f echo no',
      '-sen f echo no',
      '-n f echo no',
    ],
  };
  test.for(Object.keys(cases))('with the lock %s', async (state, { world }) => {
    world.mkdir('dir');
    if (state !== 'free') {
      await (await world.open()).lock('f', { shared: state === 'shared' });
      await world.spawn(['flock', `--${state}`, 'f', 'sh', '-c', 'echo held; read x']).prints('held');
    }
    const outcome = ({ status, stdout, stderr }) => ({
      status,
      stdout: stdout.replace(/^\w+:|[\d.]+(?= seconds)/gm, ''),
      complains: stderr !== '',
    });
    for (const line of cases[state]) {
      const args = line
        .split(/(?<!\\) /)
        .filter(Boolean)
        .map((word) => word.replaceAll('\\', ''));
      const [ours, theirs] = await Promise.all([world.cli(['lock', ...args]), world.spawn(['flock', ...args]).done]);
      expect(outcome(ours), line).toEqual(outcome(theirs));
    }
  });
});

test('-F is refused with an alternative, and locking creates no file', async ({ world }) => {
  expect(await world.cli(['lock', '-F', 'f', 'true'])).toMatchObject({
    status: 64,
    stderr: expect.stringContaining('Leave it out'),
  });
  expect((await world.cli(['lock', 'f', 'cat'], { input: 'stdin' })).stdout).toBe('stdin');
  expect(world.list()).toEqual([]);
});

test('--verbose names the holder, and --also locks more paths', async ({ world }) => {
  const holder = world.start(['lock', '--also', 'b', '--also', 'c', 'a', 'sh', '-c', 'echo held; read x']);
  await holder.prints('held');
  expect(await world.cli(['lock', '-n', '--verbose', 'c', 'true'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`held by pid ${holder.pid} on `),
  });
  await world.start(['lock', '--verbose', 'b', 'true']).prints(`waiting for b, held by pid ${holder.pid}`);
});

test('commands inside go ahead under the lock', async ({ world }) => {
  const inner = `${PATHLOCK} update --initial 0 n -- sh -c 'echo $(($(cat) + 1))'`;
  expect(await world.cli(['lock', 'n', 'sh', '-c', `${inner} & ${PATHLOCK} lock -w 20 n ${inner}; wait`])).toEqual({
    status: 0,
    stdout: '',
    stderr: '',
  });
  expect(world.read('n')).toBe('2\n');
});

describe('no descendant works on after the release', () => {
  test.for([
    ['SIGTERM', 143],
    ['SIGINT', 130],
    ['SIGHUP', 129],
    ['SIGKILL', 'SIGKILL'],
  ])('%s', async ([signal, status], { world }) => {
    const holder = world.start(['lock', 'f', 'sh', '-c', FAMILY], { detached: true });
    const successor = world.start(['lock', 'f', 'sh', '-c', survivors(await familyOf(holder))]);
    await world.waiters(1);
    expect(await holder.kill(signal)).toBe(status);
    expect((await successor.done).stdout).toBe('entered\n');
  });

  test('a waiter exits at once, and leaves the queue', async ({ world }) => {
    await (await world.open()).lock('f');
    const waiter = world.start(['lock', 'f', 'echo', 'ran']);
    await world.waiters(1);
    expect([await waiter.kill('SIGTERM'), waiter.stdout]).toEqual([143, '']);
    await world.waiters(0);
  });

  test('a command that traps the signal finishes under the lock', async ({ world }) => {
    const holder = world.start([
      'lock',
      'f',
      'sh',
      '-c',
      `trap 'echo trapped; read x; exit 5' TERM; echo ready; sleep 60 & wait`,
    ]);
    await holder.prints('ready');
    holder.kill('SIGTERM');
    await holder.prints('trapped');
    expect((await world.cli(['lock', '-n', 'f', 'true'])).status).toBe(1);
    holder.process.stdin.end();
    expect(await holder.exited).toBe(5);
  });
});

describe('on loss, the command is stopped before its successor starts, and the exit code is 76', () => {
  const env = { PATHLOCK_LEASE: '3s' };
  const expectHandOver = async (world, holder, strike, revive = () => {}) => {
    const successor = world.start(['lock', 'f', 'sh', '-c', survivors(await familyOf(holder))], { env });
    await world.waiters(1);
    strike();
    expect((await successor.done).stdout).toBe('entered\n');
    revive();
    expect(await holder.done).toMatchObject({ status: 76, stderr: expect.stringContaining('lost the lock') });
  };

  test(`its cable is pulled (${canPartition ? 'a real partition' : 'a silent proxy'})`, async ({ world }) => {
    const host = canPartition ? new NetworkHost() : undefined;
    world.defer(() => host?.destroy());
    const proxy = await Proxy.to(world.url, { host: host?.gateway });
    world.defer(() => proxy.close());
    const holder = world.spawn(
      [...(host?.prefix ?? []), process.execPath, CLI, 'lock', '--database', proxy.url, 'f', 'sh', '-c', FAMILY],
      { env },
    );
    await expectHandOver(world, holder, () => (host ? host.cut() : proxy.silence()));
  });

  test('the wrapper alone is frozen', async ({ world }) => {
    const holder = world.start(['lock', 'f', 'sh', '-c', FAMILY], { env });
    await expectHandOver(
      world,
      holder,
      () => holder.kill('SIGSTOP'),
      () => holder.kill('SIGCONT'),
    );
  });
});

test('a terminated session stops the command', async ({ world }) => {
  const holder = world.start(['lock', 'f', 'sh', '-c', FAMILY]);
  const pids = await familyOf(holder);
  await world.terminateHolders();
  expect([await holder.exited, pids.filter(isAlive)]).toEqual([76, []]);
});

test('in a real terminal, the command has the terminal, Ctrl-C and kill -INT each reach it once, and a long wait names the holder', async ({
  world,
}) => {
  const lock = await (await world.open()).lock('f');
  const editor = `n=0; trap 'n=$((n + 1)); echo interrupted' INT; echo ready $PPID $$; until read line </dev/tty; do :; done; echo "got $line after $n"`;
  const terminal = world.spawn([
    'python3',
    '-c',
    'import pty, sys; pty.spawn(sys.argv[1:])',
    process.execPath,
    CLI,
    'lock',
    'f',
    'sh',
    '-c',
    editor,
  ]);
  await terminal.prints(`waiting for f, held by pid ${process.pid}`);
  await lock.release();
  const [, pathlock, shell] = await terminal.prints(/ready (\d+) (\d+)\s/);
  // A signal that comes just before the shell blocks in `read` is not acted on until that returns.
  const isReading = () => until('the shell waits for input', () => stateOf(shell) === 'S');
  await isReading();
  terminal.process.stdin.write('\x03');
  await terminal.prints('interrupted');
  await isReading();
  process.kill(Number(pathlock), 'SIGINT');
  await terminal.prints(/interrupted[^]*interrupted/);
  terminal.process.stdin.write('typed\n');
  await terminal.prints('got typed after 2');
});

describe('--once-per', () => {
  const tick = (world, script = 'echo ran', options = {}) =>
    world.cli(['lock', '--once-per', '1h', 'job', 'sh', '-c', script], options);
  const age = (world, interval) =>
    world.sql('update pathlock.periodic_runs set started_at = started_at - $1::interval', [interval]);

  test('three hosts run it once per period, even when the next tick is early', async ({ world }) => {
    const round = async () =>
      (await Promise.all(range(3).map(() => tick(world)))).map(({ status, stdout }) => `${status}${stdout}`).sort();
    expect(await round()).toEqual(['0', '0', '0ran\n']);
    await age(world, '30 min');
    expect(await round()).toEqual(['0', '0', '0']);
    await age(world, '29 min');
    expect(await round()).toEqual(['0', '0', '0ran\n']);
  });

  test('a run by hand happens in any case, and does not count', async ({ world }) => {
    const byHand = async () => (await world.cli(['lock', '--once-per', '1h', '--force', 'job', 'echo', 'ran'])).stdout;
    expect([await byHand(), (await tick(world)).stdout, await byHand()]).toEqual(['ran\n', 'ran\n', 'ran\n']);
  });

  test('a skip is told on a terminal only', async ({ world }) => {
    await tick(world);
    expect(await tick(world)).toEqual({ status: 0, stdout: '', stderr: '' });
    const argv = [process.execPath, CLI, 'lock', '--once-per', '1h', 'job', 'true'];
    await world
      .spawn(['python3', '-c', 'import pty, sys; pty.spawn(sys.argv[1:])', ...argv])
      .prints('skipping.*--force');
  });

  test('a failed run does not count, and an outage is no skip', async ({ world }) => {
    expect((await tick(world, 'exit 4')).status).toBe(4);
    expect((await tick(world)).stdout).toBe('ran\n');
    expect(
      (await tick(world, 'true', { env: { PATHLOCK_DATABASE_URL: `postgres://app@/db?host=${world.top}` } })).status,
    ).toBe(75);
  });
});

test('psql holds the same lock', async ({ world }) => {
  const psql = world.spawn(['psql', '-X', world.url]);
  const { shareId } = JSON.parse(fs.readFileSync(world.path('.pathlock/share.json')));
  psql.process.stdin.write(`select pg_advisory_lock(pathlock.key('${shareId}', 'Reports/daily.csv'));\n`);
  await until('psql has it', async () => (await world.advisoryLocks()).length === 1);
  world.mkdir('reports');
  expect(await world.cli(['lock', '-n', '--verbose', 'reports/daily.csv', 'true'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('PostgreSQL backend'),
  });
});

test('a command inside the lock keeps it past the outer command, and is stopped if the lock is lost', async ({
  world,
}) => {
  const inner = `${PATHLOCK} lock f sh -c 'touch inside; echo "pid $$"; exec sleep 60'`;
  const outer = world.start([
    'lock',
    'f',
    'sh',
    '-c',
    `(${inner}; echo "inner $?") & until [ -e inside ]; do sleep 0.02; done`,
  ]);
  const [, pid] = await outer.prints(/pid (\d+)/);
  await world.waiters(1);
  expect((await world.cli(['lock', '-n', 'f', 'true'])).status).toBe(1);
  await outer.kill();
  await outer.prints('inner 76');
  expect(isAlive(pid)).toBe(false);
});

test('a wrapper that is killed as its command starts still takes it along', async ({ world }) => {
  const holder = world.start(['lock', 'f', 'sh', '-c', 'kill -KILL $PPID; echo $$ > pid; exec sleep 60']);
  await holder.exited;
  expect((await world.cli(['lock', 'f', 'sh', '-c', survivors(['$(cat pid 2>/dev/null)'])])).stdout).toBe('entered\n');
});
