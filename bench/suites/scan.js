import { setTimeout as sleep } from 'node:timers/promises';
import { memoryOf, PROJECT } from '../../test/support/child.js';
import { cpuSeconds, figure, interleave, makeFiles, median, printTable, timed } from '../measure.js';

const IDLE_MS = 6000;

/** A tree that a rule has been through once. Resolves to the ways to start watching it. */
async function knownTree(bench, files, folders, { scanEvery, options }) {
  const place = await bench.place();
  const folder = `${place.root}/in`;
  makeFiles(folder, files, folders);
  const rule = {
    name: 'rule',
    watch: folder,
    existing: 'skip',
    ready: { stableFor: 0 },
    run: { module: `${PROJECT}/bench/programs/handler.js` },
  };
  const first = await bench.agent(place, { rules: [rule] }, '--once').done;
  if (first.status !== 0) throw new Error(first.stderr);
  await place.sql('delete from pathlock.queue');
  await place.sql('vacuum analyze');
  return async (contender) => {
    const child =
      contender === 'pathlock'
        ? bench.agent(place, { scanEvery, rules: [rule] })
        : bench.program('chokidar-alone.js', { folder, options });
    return { child, ms: await timed(() => (contender === 'pathlock' ? child.prints('"watching') : child.ask({}))) };
  };
}

function print(title, heading, results) {
  const rows = Object.entries(results).map(([name, runs]) => [
    name,
    ...heading.map((_, column) => median(runs.map((run) => run[column]))),
  ]);
  printTable(
    title,
    [['', ...heading], ...rows],
    `${heading.map((_, column) => figure(rows[0][column + 1] / rows[1][column + 1])).join(' and ')} of chokidar's`,
  );
}

export default async function scan(bench, only) {
  const pair = ['pathlock', 'chokidar'];
  if (only !== 'idle') {
    const start = await knownTree(bench, 100_000, 1000, { scanEvery: '30s' });
    const measure = async (contender) => {
      const { child, ms } = await start(contender);
      // pathlock sets its watches just after its scan.
      await sleep(500);
      const megabytes = memoryOf(child.pid);
      await child.kill();
      return [ms, megabytes];
    };
    print('Starting on 100,000 files in 1,000 folders', ['ms', 'peak MB'], await interleave(pair, 3, measure));
  }
  if (only !== 'start') {
    const start = await knownTree(bench, 10_000, 100, {
      scanEvery: '1s',
      options: { backend: 'polling', pollingInterval: 1000, pollingBinaryInterval: 1000 },
    });
    const measure = async (contender) => {
      const { child } = await start(contender);
      await sleep(3000);
      const before = cpuSeconds(child.pid);
      await sleep(IDLE_MS);
      const result = [((cpuSeconds(child.pid) - before) * 100_000) / IDLE_MS, memoryOf(child.pid, 'VmRSS')];
      await child.kill();
      return result;
    };
    print(
      'Idle, looking for remote changes in 10,000 files every second',
      ['% of a core', 'MB'],
      await interleave(pair, 3, measure),
    );
  }
}
