import { figure, interleave, median, printTable } from '../measure.js';
import { consumeBacklog } from './queue.js';

export default async function backlog(bench) {
  const results = await interleave([100_000, 1_000_000], 2, (count) => consumeBacklog(bench, 'pathlock', count));
  const rows = Object.entries(results).map(([count, runs]) => [
    figure(Number(count)),
    median(runs.map(({ rate }) => rate)),
    ...[1, 4, 9].map((tenth) => median(runs.map(({ memory }) => memory[tenth]))),
  ]);
  printTable(
    'Consuming a backlog to its end',
    [['messages', 'per second', 'MB at 20%', 'MB at 50%', 'MB at 100%'], ...rows],
    `${figure(rows[1][1] / rows[0][1])} of the rate, at ten times the size`,
  );
}
