import assert from 'node:assert/strict';
import fs from 'node:fs';
import { memoryOf } from '../../test/support/child.js';
import { until } from '../../test/support/until.js';
import { figure, printTable, range, timed } from '../measure.js';
import { dropFiles, startAgents } from './agent.js';

const HUGE = 2 ** 31;
const peak = (agents) => Math.max(...agents.map(({ pid }) => memoryOf(pid)));

/** Whether time and memory grow no faster than the job. */
export default async function scale(bench, only) {
  const rows = [];
  for (const [count, agentCount] of only === 'huge'
    ? []
    : [[1000, 3], [10_000, 3], ...(only === 'merge' ? [] : [[10_000, 30]])]) {
    const place = await bench.place();
    const ledger = `${place.root}/ledger`;
    const agents = await startAgents(bench, place, agentCount, { mergeInto: ledger, onSuccess: 'delete' });
    const expected = range(count).map(String);
    const bytes = expected.join().length + 1;
    const ms = await dropFiles(
      place.root,
      count,
      () =>
        fs.statSync(ledger, { throwIfNoEntry: false })?.size >= bytes &&
        fs.readdirSync(`${place.root}/in`).every((name) => name === '.pathlock-retired'),
    );
    assert.deepEqual(fs.readFileSync(ledger, 'utf8').trim().split('\n').sort(), expected.sort());
    rows.push([`${figure(count)} files, ${agentCount} agents`, ms / 1000, (1000 * count) / ms, peak(agents)]);
    await Promise.all(agents.map((agent) => agent.kill()));
  }
  if (rows.length > 0)
    printTable('Small files appended to one ledger, once each, and deleted', [
      ['', 'seconds', 'files a second', 'peak MB'],
      ...rows,
    ]);
  if (only === 'merge') return;

  const huge = [];
  for (const name of ['update', 'mergeInto']) {
    const place = await bench.place();
    const result = `${place.root}/${name === 'update' ? 'in/f' : 'ledger'}`;
    const rule =
      name === 'update'
        ? { update: ['sh', '-c', 'cat; echo'] }
        : { mergeInto: result, format: 'bytes', initial: '\n', onSuccess: 'delete' };
    const agents = await startAgents(bench, place, 1, rule);
    fs.closeSync(fs.openSync(`${place.root}/f`, 'w'));
    fs.truncateSync(`${place.root}/f`, HUGE);
    fs.renameSync(`${place.root}/f`, `${place.root}/in/f`);
    const ms = await timed(() =>
      until('it is through', () => fs.statSync(result, { throwIfNoEntry: false })?.size === HUGE + 1, 600_000),
    );
    huge.push([name, ms / 1000, peak(agents)]);
    await agents[0].kill();
    fs.rmSync(place.root, { recursive: true, maxRetries: 5 });
  }
  printTable('A 2 GB file through a rule', [['', 'seconds', 'peak MB'], ...huge]);
}
