import { expect } from 'vitest';
import { violationsIn } from '../support/checker.js';
import { buildMutant } from '../support/mutant.js';
import { test } from '../support/world.js';
import { runCampaign } from './campaign.js';
import { IS_SHORT } from './seeded.js';

test('no fault loses, doubles, reorders or tears anything', async () => {
  const { updates, merges, archivals, outputs, injected } = await runCampaign({ seed: 1, faults: IS_SHORT ? 40 : 150 });
  console.log({ injected, updates, merges: merges.acknowledged });
  expect([updates, merges, archivals, outputs].map(violationsIn)).toEqual([{}, {}, {}, {}]);
  expect(Math.min(updates.acknowledged, updates.read, merges.acknowledged)).toBeGreaterThan(100);
});

const ambush = async (library, seed) =>
  (await runCampaign({ seed, faults: 5, weights: { 'writer ambushed': 1 }, library, withAgents: false })).updates;

test('writers that freeze just before their rename lose nothing', async () => {
  const updates = await ambush(undefined, 1);
  console.log(`pathlock: ${updates.lost} of ${updates.acknowledged} lost`);
  expect(violationsIn(updates)).toEqual({});
});

test.for(['a plain advisory lock', 'pathlock without its fence'])(
  'control: under the same fault, the checker catches %s',
  async (control, { world }) => {
    const library = control.startsWith('pathlock') ? buildMutant(world.top, 'fence') : null;
    let lost = 0;
    // An ambush does harm only if another host is waiting for the same file.
    for (let seed = 1; lost === 0 && seed <= 5; seed++) {
      const updates = await ambush(library, seed);
      console.log(`${control}: ${updates.lost} of ${updates.acknowledged} lost`);
      lost = updates.lost;
    }
    expect(lost).toBeGreaterThan(0);
  },
);
