import fs from 'node:fs';
import http from 'node:http';
import { memoryOf } from '../../test/support/child.js';
import { until } from '../../test/support/until.js';
import { contest, IN_PYTHON } from '../contest.js';
import { figure, interleave, median, printTable, range, timed } from '../measure.js';
import { WORK } from './updates.js';

export default async function api(bench, only) {
  const parts = { hot: python, single: python, curl, sizes, waiters };
  for (const name of only?.split(',') ?? Object.keys(parts)) await parts[name](bench, name);
}

function python(bench, name) {
  const [title, work] = WORK[name];
  return contest(bench, `${title}, from Python`, { ...work, contenders: IN_PYTHON });
}

/** Runs each line in a shell loop, so that the time of starting it from here does not count. */
async function timeLines(bench, { root, env, cli }, lines, repeats) {
  const results = await interleave(Object.keys(lines), 5, async (name) => {
    const script = `pathlock() { "${process.execPath}" "${cli}" "$@"; }; for i in $(seq ${repeats}); do ${lines[name]}; done`;
    const run = () => bench.spawn(['sh', '-ec', script], { cwd: root, env }).done;
    return (
      (await timed(() => run().then(({ status, stderr }) => status && Promise.reject(new Error(stderr))))) / repeats
    );
  });
  return Object.entries(results).map(([name, times]) => [name, median(times)]);
}

const curlFor = ({ socket }, root, name) =>
  `curl -fsS -o /dev/null --unix-socket ${socket} http://localhost/v1/files${root}/${name}`;

async function curl(bench) {
  const place = await bench.place();
  const server = await bench.serve(place);
  fs.writeFileSync(`${place.root}/f.json`, '{}');
  const lines = {
    'curl PATCH': `${curlFor(server, place.root, 'f.json')} -X PATCH -H content-type:application/merge-patch+json -d "{\\"a\\": $i}"`,
    'pathlock update -- jq': `pathlock update f.json -- jq ".a = $i"`,
    '(curl --version)': 'curl --version >/dev/null',
  };
  const rows = await timeLines(bench, place, lines, 10);
  printTable('One JSON change from a shell', [['', 'ms'], ...rows], `${figure(rows[0][1] / rows[1][1])} of the time`);
  await server.kill();
}

async function sizes(bench) {
  const place = await bench.place();
  const server = await bench.serve(place);
  const columns = [];
  for (const bytes of [100, 1e6, 1e8]) {
    fs.writeFileSync(`${place.root}/source`, Buffer.alloc(bytes, 'x'));
    const lines = {
      'curl PUT': `${curlFor(server, place.root, 'f')} -T source`,
      'curl GET': curlFor(server, place.root, 'source'),
      'pathlock read': 'pathlock read source >/dev/null',
      'pathlock lock 9': '( pathlock lock -s 9 ) 9<source',
    };
    columns.push(await timeLines(bench, place, lines, bytes < 1e8 ? 3 : 1));
  }
  const rows = columns[0].map(([name], index) => [name, ...columns.map((column) => column[index][1])]);
  printTable(
    'Milliseconds by size',
    [['', '100 B', '1 MB', '100 MB'], ...rows],
    `the server's peak is ${figure(memoryOf(server.pid))} MB`,
  );
  await server.kill();
}

async function waiters(bench) {
  const rows = [];
  for (const paths of [1, 500]) {
    const place = await bench.place();
    const server = await bench.serve(place);
    const files = range(paths).map((index) => `${place.root}/f${index}`);
    const also = files.flatMap((file) => ['--also', file]);
    const holder = bench.spawn([process.execPath, place.cli, 'lock', ...also, files[0], '-c', 'echo held; read x'], {
      env: place.env,
    });
    await holder.prints('held');
    const count = async (condition) =>
      (
        await place.sql(
          `select from pg_stat_activity where application_name like 'pathlock:${server.pid}:%' and ${condition}`,
        )
      ).length;
    const requests = range(500).map(
      (index) =>
        new Promise((resolve, reject) => {
          const options = {
            socketPath: server.socket,
            agent: false,
            method: 'POST',
            path: '/v1/locks',
            headers: { connection: 'close' },
          };
          http
            .request(options, (response) => resolve(response.resume().statusCode))
            .on('error', reject)
            .end(JSON.stringify({ paths: [files[index % paths]] }));
        }),
    );
    await until('they wait', async () => (await count(`wait_event = 'advisory'`)) > 0);
    let connections = 0;
    for (const end = Date.now() + 3000; Date.now() < end;) connections = Math.max(connections, await count('true'));
    await holder.kill('SIGTERM');
    const ms = await timed(async () => {
      if ((await Promise.all(requests)).some((status) => status !== 201)) throw new Error('a waiter was refused');
    });
    rows.push([paths === 1 ? 'for one lock' : 'each for another lock', String(connections), memoryOf(server.pid), ms]);
    await server.kill();
  }
  printTable('500 clients wait', [['', 'database connections', 'peak MB', 'ms to serve all'], ...rows]);
}
