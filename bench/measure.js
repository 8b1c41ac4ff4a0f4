import fs from 'node:fs';

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const percentile = (values, part) =>
  [...values].sort((a, b) => a - b)[Math.min(Math.floor(values.length * part), values.length - 1)];
export const median = (values) => (percentile(values, 0.5) + percentile(values, 0.4999)) / 2;

export async function timed(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** Measures each contender in turn, round after round, so that a noisy moment does not favour one. */
export async function interleave(contenders, rounds, measure) {
  const results = Object.fromEntries(contenders.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    // Whoever follows a heavy writer pays for its writeback, so the order turns.
    for (const turn of contenders.keys()) {
      const name = contenders[(turn + round) % contenders.length];
      results[name].push(await measure(name, round));
    }
  }
  return results;
}

export function cpuSeconds(pid) {
  const threads = fs.readdirSync(`/proc/${pid}/task`);
  return threads.reduce(
    (sum, thread) => sum + parseInt(fs.readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'latin1')) / 1e9,
    0,
  );
}

export function figure(value) {
  return value >= 100 ? Math.round(value).toLocaleString('en') : value.toPrecision(value >= 10 ? 3 : 2);
}

export function printTable(title, rows, verdict) {
  const cells = rows.map((row) => row.map((cell) => (typeof cell === 'number' ? figure(cell) : cell)));
  const width = (column) => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  const lines = cells.map((row) =>
    row.map((cell, column) => (column === 0 ? cell.padEnd(width(0)) : cell.padStart(width(column)))).join('  '),
  );
  console.log(`\n${title}\n${[...lines, ...(verdict ? [`=> ${verdict}`] : [])].map((line) => `  ${line}`).join('\n')}`);
}

export function makeFiles(folder, count, folders = 1) {
  for (const index of range(folders)) fs.mkdirSync(`${folder}/d${index}`, { recursive: true });
  for (const index of range(count)) fs.writeFileSync(`${folder}/d${index % folders}/f${index}`, `${index}\n`);
}

export const fileName = (index, { folders }) => (folders ? `d${index % folders}/f${index}` : `f${index}`);
