import assert from 'node:assert/strict';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { memoryOf, PROJECT } from '../../test/support/child.js';
import { until } from '../../test/support/until.js';
import { figure, interleave, makeFiles, median, printTable, timed } from '../measure.js';
import { startAgents } from './agent.js';

const run = { module: `${PROJECT}/bench/programs/handler.js` };
const order = { by: 'name', per: '{reldir}' };

export default async function feeds(bench, only) {
  for (const part of only ? [{ groups, backlog, csv }[only]] : [groups, backlog, csv]) await part(bench);
}

/** Moves a tree of files into a watched folder. Resolves to the time at which each of `counts` has been handled. */
async function timesUntil(bench, rule, { files, folders }, counts) {
  const place = await bench.place();
  const client = new pg.Client(place.url);
  await client.connect();
  const agents = await startAgents(bench, place, 3, rule);
  makeFiles(`${place.root}/.prepared`, files, folders);
  const started = performance.now();
  fs.renameSync(`${place.root}/.prepared`, `${place.root}/in/all`);
  const times = [];
  const done = `select count(*)::int from pathlock.history where outcome = 'succeeded'`;
  for (const count of counts) {
    while ((await client.query(done)).rows[0].count < count) await sleep(100);
    times.push(performance.now() - started);
  }
  await Promise.all([client.end(), ...agents.map((agent) => agent.kill())]);
  return times;
}

async function groups(bench) {
  const files = 10_000;
  const rates = await interleave(['ordered', 'unordered'], 3, async (contender) => {
    const rule = contender === 'ordered' ? { run, order } : { run };
    const [ms] = await timesUntil(bench, rule, { files, folders: 100 }, [files]);
    return (1000 * files) / ms;
  });
  const rows = Object.entries(rates).map(([name, each]) => [name, median(each)]);
  const verdict = `${figure(rows[0][1] / rows[1][1])}x the unordered rate`;
  printTable('10,000 files in 100 groups through 3 agents', [['', 'files a second'], ...rows], verdict);
}

async function backlog(bench) {
  const rows = [];
  for (const files of [2000, 100_000]) {
    const [first, from, to] = await timesUntil(bench, { run, order }, { files, folders: 1 }, [1, 200, 2000]);
    rows.push([`a backlog of ${figure(files)}`, first / 1000, (1000 * 1800) / (to - from)]);
  }
  printTable('One ordered group', [['', 'seconds to the first', 'files a second'], ...rows]);
}

async function csv(bench) {
  const rows = [];
  const block = Buffer.from(
    '1234567;Zoë Example;"12, Long Street\nSome Town";2027-01-31;1234,50;paid\r\n'.repeat(14_000),
  );
  for (const bytes of [2e8, 2 ** 31]) {
    const place = await bench.place();
    const [source, target] = [`${place.root}/upload`, `${place.root}/all.csv`];
    const [agent] = await startAgents(bench, place, 1, { mergeInto: target, format: 'csv', onSuccess: 'delete' });
    fs.writeFileSync(source, '\ufeffid;name;address;date;amount;state\r\n');
    while (fs.statSync(source).size < bytes) fs.appendFileSync(source, block);
    fs.renameSync(source, `${place.root}/in/upload.csv`);
    const ms = await timed(() =>
      until('it is merged', async () => (await sleep(100), !fs.existsSync(`${place.root}/in/upload.csv`)), 1_800_000),
    );
    assert(fs.statSync(target).size > 0.9 * bytes);
    rows.push([`${figure(bytes / 1e6)} MB`, ms / 1000, memoryOf(agent.pid)]);
    await agent.kill();
    fs.rmSync(place.root, { recursive: true, maxRetries: 5 });
  }
  printTable('One file through format: csv', [['', 'seconds', 'peak MB'], ...rows]);
}
