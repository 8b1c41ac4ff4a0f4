import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { openShare } from 'pathlock';
import { CLI, PROJECT } from '../../test/support/child.js';
import { Proxy } from '../../test/support/proxy.js';
import { until } from '../../test/support/until.js';
import { figure, interleave, median, printTable, timed } from '../measure.js';

const LEASE_MS = 4000;

export default async function cli(bench, only) {
  const place = await bench.place();
  const { root, url, env } = place;
  const commands = {
    'pathlock lock f true': [CLI, 'lock', `${root}/f`, 'true'],
    'withlock f -- true': [`${PROJECT}/node_modules/.bin/withlock`, 'f', '--db', url, '--', 'true'],
    'pathlock update f -- cat': [CLI, 'update', '--initial', 'x', `${root}/f`, '--', 'cat'],
    'node -e 0': [process.execPath, '-e', '0'],
  };
  const results = await interleave(Object.keys(commands), 40, (name) =>
    timed(() => execFileSync(commands[name][0], commands[name].slice(1), { env })),
  );
  const rows = Object.entries(results).map(([name, times]) => [name, median(times)]);
  printTable('A whole process', [['', 'ms'], ...rows], `${figure(rows[0][1] / rows[1][1])} of withlock's time`);
  if (only === 'process') return;

  const faults = {
    killed: (holder) => holder.kill(),
    frozen: (holder) => holder.kill('SIGSTOP'),
    'cut off': (_, proxy) => proxy.silence(),
  };
  const times = await interleave(Object.keys(faults), 3, (name) => handOver(bench, place, faults[name]));
  printTable(`Replacing a holder, with a lease of ${figure(LEASE_MS)} ms`, [
    ['', 'median ms', 'worst ms'],
    ...Object.entries(times).map(([name, runs]) => [name, median(runs), Math.max(...runs)]),
  ]);
}

/** The holder's command ignores TERM, which is the slowest case. */
async function handOver(bench, { root, url, env, sql }, strike) {
  const [proxy, share] = await Promise.all([Proxy.to(url), openShare(root, { database: url })]);
  const argv = [
    process.execPath,
    CLI,
    'lock',
    '--database',
    proxy.url,
    `${root}/f`,
    'sh',
    '-c',
    `trap '' TERM; echo held; exec sleep 60`,
  ];
  const holder = bench.spawn(argv, { env: { ...env, PATHLOCK_LEASE: `${LEASE_MS}ms` } });
  await once(holder.process.stdout, 'data');
  const next = share.lock('f');
  await until('the successor waits', async () => (await sql('select from pg_locks where not granted')).length);
  const ms = await timed(() => (strike(holder, proxy), next));
  proxy.close();
  await Promise.all([holder.kill(), share.close()]);
  return ms;
}
