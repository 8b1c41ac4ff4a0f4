import fs from 'node:fs';
import { openShare } from 'pathlock';
import { contest } from '../contest.js';
import { figure, interleave, median, printTable, timed } from '../measure.js';
import { dropFiles, startAgents } from './agent.js';

const SIZES = { '1 kB': 1000, '1 GB': 1e9 };
const LINE = `${'x'.repeat(99)}\n`;
const [APPENDS, MERGES] = [300, 10_000];

function fill(file, bytes) {
  const block = Buffer.from(LINE.repeat(Math.min(bytes, 1e7) / LINE.length));
  fs.writeFileSync(file, '');
  for (let written = 0; written < bytes; written += block.length) fs.appendFileSync(file, block, { flush: true });
}

/** What this process has read and written through system calls, on files and sockets alike. */
const bytesMoved = () =>
  fs
    .readFileSync('/proc/self/io', 'latin1')
    .match(/\d+/g)
    .slice(0, 2)
    .reduce((sum, count) => sum + Number(count), 0);

async function bySize(bench) {
  const { root, url } = await bench.place();
  const share = await openShare(root, { database: url });
  for (const [name, bytes] of Object.entries(SIZES)) fill(`${root}/${name}`, bytes);
  const results = await interleave(Object.keys(SIZES), 5, async (name) => {
    if (name === '1 kB') fill(`${root}/${name}`, SIZES[name]);
    const before = bytesMoved();
    const ms = await timed(async () => {
      for (let count = 0; count < APPENDS; count++) await share.append(name, LINE);
    });
    return [ms / APPENDS, (bytesMoved() - before) / APPENDS];
  });
  await share.close();
  fs.rmSync(`${root}/1 GB`);
  const rows = Object.entries(results).map(([name, runs]) => [
    name,
    ...[0, 1].map((column) => median(runs.map((run) => run[column]))),
  ]);
  const ratios = [1, 2].map((column) => figure(rows[1][column] / rows[0][column]));
  printTable(
    'One append of 100 bytes',
    [['file', 'ms', 'bytes moved'], ...rows],
    `${ratios[0]}x the time, and ${ratios[1]}x the bytes`,
  );
}

async function merges(bench) {
  const results = await interleave(['empty', '1 GB'], 3, async (name) => {
    const place = await bench.place();
    const ledger = `${place.root}/ledger`;
    fill(ledger, SIZES[name] ?? 0);
    const agents = await startAgents(bench, place, 3, { mergeInto: ledger, onSuccess: 'delete' });
    const isEmpty = () => fs.readdirSync(`${place.root}/in`).every((each) => each === '.pathlock-retired');
    const ms = await dropFiles(place.root, MERGES, isEmpty);
    await Promise.all(agents.map((agent) => agent.kill()));
    fs.rmSync(ledger);
    return (1000 * MERGES) / ms;
  });
  const rows = Object.entries(results).map(([name, rates]) => [name, median(rates)]);
  printTable(
    '10,000 files merged and deleted, 3 agents',
    [['ledger', 'files a second'], ...rows],
    `${figure(rows[1][1] / rows[0][1])} of the rate`,
  );
}

function callers(bench) {
  const work = { processes: 3, callers: 16, files: 1, appends: true, contenders: ['pathlock', 'pg.Pool'] };
  return contest(bench, 'Appends to one file, 3 processes x 16 callers', work);
}

export default async function appends(bench, only) {
  for (const part of [bySize, merges, callers]) if (!only || only === part.name) await part(bench);
}
