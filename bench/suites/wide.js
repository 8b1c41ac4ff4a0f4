import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { openQueue, openShare } from 'pathlock';
import { CLI, PROJECT } from '../../test/support/child.js';
import { makeFiles, median, printTable, timed } from '../measure.js';
import { startAgents } from './agent.js';

const SIZES = { '100 B': 100, '1 MB': 1e6, '100 MB': 1e8, '1 GB': 1e9 };

/** The median of as many runs as fit in about a second. */
async function typical(work) {
  const times = [];
  for (
    const started = performance.now();
    times.length === 0 || (performance.now() - started < 1000 && times.length < 500);
  )
    times.push(await timed(work));
  return median(times);
}

/** Every call and command, on small and large inputs. */
export default async function wide(bench, only) {
  const place = await bench.place();
  const run = (args, options) =>
    execFileSync(process.execPath, [CLI, ...args], { env: place.env, cwd: place.root, maxBuffer: 2 ** 28, ...options });
  const share = await openShare(place.root, { database: place.url });
  if (only !== 'commands') await bySize(place, share, run);
  if (only !== 'sizes') await byCrowd(bench, place, share, run);
  await share.close();
}

async function bySize({ root }, share, run) {
  let count = 0;
  const stamp = () => String(count++ % 10);
  const fromFile = (args) => {
    const input = fs.openSync(`${root}/source`);
    run(args, { stdio: [input, 'pipe', 'pipe'] });
    fs.closeSync(input);
  };
  const inMemory = {
    update: () => share.update('f', (text) => `"${stamp()}${text.slice(2)}`),
    updateJson: () => share.updateJson('f', (value) => stamp() + value.slice(1)),
    updateBytes: () => share.updateBytes('f', (bytes) => bytes.fill(stamp(), 1, 2)),
    read: () => share.read('f'),
  };
  const streaming = {
    updateStream: () => share.updateStream('f', (input) => input),
    'write (a stream)': () => share.write('f', fs.createReadStream(`${root}/source`, { highWaterMark: 1 << 20 })),
    'append 10 bytes': () => share.append('f', '0123456789'),
    'pathlock update -- cat': () => run(['update', 'f', '--', 'cat']),
    'pathlock write': () => fromFile(['write', 'f']),
    'pathlock append': () => run(['append', 'f'], { input: '0123456789' }),
    '(cat, sync and mv)': () =>
      execFileSync('sh', ['-c', 'cat f | cat > t && sync t && mv t f && sync .'], { cwd: root }),
  };
  const rows = Object.keys({ ...inMemory, ...streaming }).map((name) => [name]);
  for (const size of Object.values(SIZES)) {
    for (const name of ['f', 'source'])
      fs.writeFileSync(
        `${root}/${name}`,
        Buffer.alloc(size, 'x')
          .fill('"', 0, 1)
          .fill('"', size - 1),
        { flush: true },
      );
    for (const row of rows)
      row.push(inMemory[row[0]] && size > 5e8 ? '-' : await typical(inMemory[row[0]] ?? streaming[row[0]]));
  }
  for (const name of ['f', 'source']) fs.rmSync(`${root}/${name}`);
  printTable('Milliseconds per call, by the size of the file', [['', ...Object.keys(SIZES)], ...rows]);
}

async function byCrowd(bench, place, share, run) {
  const queue = await openQueue('jobs', { database: place.url });
  const rule = { run: { module: `${PROJECT}/bench/programs/handler.js` } };
  makeFiles(`${place.root}/crowd`, 10);
  const agents = await startAgents(bench, place, 1, rule);
  fs.writeFileSync(`${place.root}/in/f`, 'x');
  const calls = {
    'update in the folder': () => share.update('crowd/d0/f0', (text) => String(Number(text) + 1)),
    'lock and release': () => share.lock('crowd/d0/f0').then((lock) => lock.release()),
    'queue.push': () => queue.push('message'),
    'queue.stats': () => queue.stats(),
    ...Object.fromEntries(
      [
        'key crowd/d0/f0',
        'lock crowd/d0/f0 true',
        'update crowd/d0/f0 -- cat',
        'status',
        'why in/f',
        'retry in',
        'doctor',
        'init .',
        'queue push jobs message',
        'queue pop jobs',
        'queue stats',
        `config check ${PROJECT}/config/collect.yaml`,
      ].map((line) => [`pathlock ${line.replace(PROJECT, '.')}`, () => run(line.split(' '))]),
    ),
  };
  const rows = Object.keys(calls).map((name) => [name]);
  for (const row of rows) row.push(await typical(calls[row[0]]));

  makeFiles(`${place.root}/crowd`, 100_000);
  agents.push(...(await startAgents(bench, place, 29, rule)));
  await place.sql(`insert into pathlock.history (rule_id, path, seen, digest, outcome) select id, 'old/' || n, 's', 'd', 'succeeded' from pathlock.rules, generate_series(1, 1e6) as n;
                   insert into pathlock.queue (queue, message, bytes) select 'jobs', '1', 1 from generate_series(1, 1e6)`);
  await place.sql('vacuum analyze');
  execFileSync('sync');
  for (const row of rows) row.push(await typical(calls[row[0]]));
  await Promise.all([queue.close(), ...agents.map((agent) => agent.kill())]);
  printTable(
    'Milliseconds per call. Large: 100,000 files in the folder, 1,000,000 history rows, 1,000,000 messages, 30 agents',
    [['', 'small', 'large'], ...rows],
  );
}
