import { figure, interleave, median, percentile, printTable, range } from '../measure.js';

async function withQueuers(bench, contender, count, work) {
  const place = await bench.place();
  const queuers = [];
  // One at a time, since each sets up its schema.
  while (queuers.length < count)
    await queuers[queuers.push(bench.program('queuer.js', { contender, url: place.url })) - 1].ask({ task: 'ready' });
  return work(queuers, place).finally(() => Promise.all(queuers.map((queuer) => queuer.kill())));
}

/** One consumer, which has pushed nothing itself, through a backlog on a freshly analysed table. */
export function consumeBacklog(bench, contender, count) {
  return withQueuers(bench, contender, 2, async ([producer, consumer], { sql }) => {
    await producer.ask({ task: 'fill', count });
    await sql('vacuum analyze');
    await bench.sql('checkpoint');
    const result = await consumer.ask({ task: 'consume', count });
    const [{ left }] = await sql(
      `select count(*)::int as left from ${contender === 'pathlock' ? `pathlock.queue where status <> 'done'` : 'graphile_worker.jobs'}`,
    );
    if (left > 0) throw new Error(`${contender} left ${left} jobs unfinished`);
    return result;
  });
}

function printRates(title, results) {
  const [ours, ...peers] = Object.entries(results).map(([name, rates]) => [name, median(rates)]);
  printTable(
    title,
    [['', 'per second'], ours, ...peers],
    `${figure(ours[1] / Math.max(...peers.map(([, rate]) => rate)))}x the best peer`,
  );
}

export default async function queue(bench, only) {
  const pair = ['pathlock', 'graphile-worker'];
  if (!only || only === 'push') {
    const pushRate = (contender) =>
      withQueuers(bench, contender, 3, async (queuers) => {
        const round = (ms) => Promise.all(queuers.map((queuer) => queuer.ask({ task: 'push', callers: 16, ms })));
        await round(700);
        return (await round(1500)).reduce((sum, { rate }) => sum + rate, 0);
      });
    printRates('Single pushes, 3 processes x 16 callers', await interleave([...pair, 'pg-boss'], 3, pushRate));
  }
  if (!only || only === 'consume') {
    printRates(
      'Consuming 100,000 no-op jobs',
      await interleave(pair, 3, async (contender) => (await consumeBacklog(bench, contender, 100_000)).rate),
    );
  }
  if (!only || only === 'latency') {
    const results = await interleave(pair, 3, (contender) =>
      withQueuers(bench, contender, 1, ([queuer]) => queuer.ask({ task: 'latency', count: 200 })),
    );
    const rows = pair.map((name) => [name, median(results[name].flat()), percentile(results[name].flat(), 0.99)]);
    printTable(
      'From push to start, on an idle queue',
      [['', 'p50 ms', 'p99 ms'], ...rows],
      `${range(2)
        .map((column) => figure(rows[0][column + 1] / rows[1][column + 1]))
        .join(' and ')} of graphile-worker's`,
    );
  }
}
