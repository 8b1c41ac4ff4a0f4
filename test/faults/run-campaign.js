// npm run campaign [-- --faults N --updates N --seed N]   The long campaign, with its figures.
// Under test/lab/gluster.sh or test/lab/bindfs.sh, it runs on that filesystem.
import { parseArgs } from 'node:util';
import { violationsIn } from '../support/checker.js';
import { runCampaign } from './campaign.js';

const option = (value) => ({ type: 'string', default: value });
const { values } = parseArgs({ options: { faults: option('1000'), updates: option('1000000'), seed: option('1') } });
const started = Date.now();
const settings = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, Number(value)]));
const { injected, updates, merges, archivals, outputs } = await runCampaign({
  ...settings,
  onSample: (sample) => console.log(JSON.stringify(sample)),
});
console.log(injected);
console.table({ updates, merges, archivals, outputs });
console.log(`${Math.round((Date.now() - started) / 1000)} s`);
// A connection that was cut by a partition may stay half open for good.
process.exit(
  [updates, merges, archivals, outputs].some((verdict) => Object.keys(violationsIn(verdict)).length > 0) ? 1 : 0,
);
