// Three agents and four writers on one share, with one agent killed and one writer frozen past its lease.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

const ORDERS = 300;
const WRITERS = 3;
const INCREMENTS = 200;

const project = fileURLToPath(new URL('..', import.meta.url));
const cli = path.join(project, 'dist/bin/pathlock.cjs');
const top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-demo-')));
const share = path.join(top, 'share');
// The demo's own private server, whatever database this host is set up for.
const env = {
  PATH: process.env.PATH,
  XDG_STATE_HOME: top,
  PATHLOCK_CONFIG: path.join(top, 'demo.yaml'),
  PATHLOCK_LEASE: '2s',
};
if (process.env.PATHLOCK_POSTGRES_BIN) env.PATHLOCK_POSTGRES_BIN = process.env.PATHLOCK_POSTGRES_BIN;
const children = [];

const pathlock = (...args) => execFileSync(process.execPath, [cli, ...args], { env, stdio: 'pipe' });
const read = (file) => (fs.existsSync(path.join(share, file)) ? fs.readFileSync(path.join(share, file), 'utf8') : '');
const ledger = () => read('ledger.log').split('\n').filter(Boolean);

function start(args) {
  const child = spawn(process.execPath, args, { env, cwd: project, stdio: ['ignore', 'pipe', 'pipe'] });
  child.output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (child.output += text));
  child.exited = once(child, 'close').then(([code]) => code);
  children.push(child);
  return child;
}

function writer(body) {
  const program = `import { openShare } from 'pathlock'; const share = await openShare(process.argv[1]); ${body}; await share.close();`;
  return start(['--input-type=module', '-e', program, share]);
}

async function until(what, condition) {
  for (const deadline = Date.now() + 25_000; !condition(); await sleep(10)) {
    assert(
      Date.now() < deadline,
      `gave up waiting until ${what}\n${children.map(({ output }) => output.slice(-500)).join('\n')}`,
    );
  }
}

async function demo() {
  for (const folder of ['inbox', 'lists']) fs.mkdirSync(path.join(share, folder), { recursive: true });
  fs.copyFileSync(path.join(project, 'config/demo.yaml'), env.PATHLOCK_CONFIG);
  pathlock('init', share);
  const agents = [1, 2, 3].map(() => start([cli, 'agent', '--config', env.PATHLOCK_CONFIG]));
  await until('the agents are watching', () => agents.every(({ output }) => output.includes('watching')));
  console.log('Started a private PostgreSQL server and 3 agents with config/demo.yaml.');

  const frozen = writer(`
    let runs = 0;
    await share.update('counter', (text) => {
      console.log('read', text ?? 0);
      if (runs++ === 0) process.kill(process.pid, 'SIGSTOP');
      return String(Number(text ?? 0) + 1);
    })`);
  await until('the first writer has read', () => frozen.output.includes('read'));
  console.log('Froze a writer after it had read the counter (0), with the lock held.');
  const writers = Array.from({ length: WRITERS }, () =>
    writer(
      `for (let n = 0; n < ${INCREMENTS}; n++) await share.update('counter', (text) => String(Number(text ?? 0) + 1))`,
    ),
  );

  fs.writeFileSync(path.join(share, 'lists/hosts.txt'), 'web2\ndb1\nweb1\n');
  for (let order = 1; order <= ORDERS; order++) {
    fs.writeFileSync(path.join(share, `inbox/order-${order}.txt`), `order ${order}\n`);
    await sleep(4);
    if (order !== ORDERS / 2) continue;
    await until('merging has begun', () => ledger().length > 0);
    agents[0].kill('SIGKILL');
    console.log(`Dropping ${ORDERS} orders; killed an agent with SIGKILL after ${ledger().length} were merged.`);
  }

  for (const { exited } of writers) assert.equal(await exited, 0);
  console.log(`${WRITERS} other writers took over when its 2 s lease ran out, and counted to ${read('counter')}.`);
  frozen.kill('SIGCONT');
  assert.equal(await frozen.exited, 0);
  console.log(
    `Woke the frozen writer. Its stale write was dropped; it ${frozen.output.trim().split('\n').at(-1)} and tried again.`,
  );
  await until('the inbox is empty', () =>
    fs.readdirSync(path.join(share, 'inbox')).every((name) => name === '.pathlock-retired'),
  );
  await until('the list is sorted', () => read('lists/hosts.txt') === 'db1\nweb1\nweb2\n');

  assert.equal(Number(read('counter')), WRITERS * INCREMENTS + 1);
  assert.deepEqual(ledger().sort(), Array.from({ length: ORDERS }, (_, index) => `order ${index + 1}`).sort());
  console.log(`\n  counter  ${read('counter')} after ${WRITERS * INCREMENTS + 1} increments: none lost`);
  console.log(`  ledger   ${ledger().length} lines from ${ORDERS} orders: each once`);
  console.log('  list     sorted in place');
}

async function cleanUp() {
  for (const child of children) child.kill('SIGKILL');
  await Promise.all(children.map(({ exited }) => exited));
  pathlock('db', 'stop');
  fs.rmSync(top, { recursive: true, force: true });
}

process.on('SIGINT', () => cleanUp().finally(() => process.exit(130)));
try {
  await demo();
} catch (error) {
  console.error(String(error.stderr ?? error.stack));
  process.exitCode = 1;
} finally {
  await cleanUp();
}
