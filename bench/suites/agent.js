import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { PROJECT } from '../../test/support/child.js';
import { figure, interleave, makeFiles, median, printTable, range, timed } from '../measure.js';

const FILES = 10_000;

/** Moves prepared files into a watched folder, and resolves to the time until `isDone`. */
export function dropFiles(root, count, isDone) {
  makeFiles(`${root}/.prepared`, count);
  return timed(async () => {
    for (const index of range(count)) fs.renameSync(`${root}/.prepared/d0/f${index}`, `${root}/in/f${index}`);
    while (!(await isDone())) await sleep(50);
  });
}

export async function startAgents(bench, place, count, rule, settings) {
  fs.mkdirSync(`${place.root}/in`, { recursive: true });
  const config = {
    rules: [{ name: 'rule', watch: `${place.root}/in`, ready: { stableFor: 0 }, ...rule }],
    ...settings,
  };
  const agents = range(count).map(() => bench.agent(place, config));
  await Promise.all(agents.map((agent) => agent.prints('"watching')));
  return agents;
}

export default async function agent(bench) {
  const results = await interleave(['pathlock', 'baseline'], 3, async (contender) => {
    const place = await bench.place();
    const client = new pg.Client(place.url);
    await client.connect();
    let agents;
    if (contender === 'pathlock') {
      agents = await startAgents(bench, place, 3, { run: { module: `${PROJECT}/bench/programs/handler.js` } });
    } else {
      fs.mkdirSync(`${place.root}/in`);
      await client.query('create table done (path text primary key)');
      agents = range(3).map(() => bench.program('baseline-agent.js', { url: place.url, folder: `${place.root}/in` }));
      await Promise.all(agents.map((each) => each.ask({})));
    }
    const done = contender === 'pathlock' ? `pathlock.history where outcome = 'succeeded'` : 'done';
    const ms = await dropFiles(
      place.root,
      FILES,
      async () => (await client.query(`select count(*)::int from ${done}`)).rows[0].count === FILES,
    );
    await Promise.all([client.end(), ...agents.map((each) => each.kill())]);
    return (1000 * FILES) / ms;
  });
  const rows = Object.entries(results).map(([name, rates]) => [name, median(rates)]);
  printTable(
    '10,000 small files through 3 agents, module handler',
    [['', 'files a second'], ...rows],
    `${figure(rows[0][1] / rows[1][1])}x the baseline`,
  );
}
