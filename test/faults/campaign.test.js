import { expect } from 'vitest';
import { violationsIn } from '../support/checker.js';
import { buildMutant } from '../support/mutant.js';
import { test } from '../support/world.js';
import { runCampaign } from './campaign.js';
import { IS_SHORT } from './seeded.js';

test('no fault loses, doubles, reorders or tears anything', async () => {
  const { updates, merges, archivals, injected } = await runCampaign({ seed: 1, faults: IS_SHORT ? 40 : 150 });
  console.log({ injected, updates, merges: merges.acknowledged });
  expect([updates, merges, archivals].map(violationsIn)).toEqual([{}, {}, {}]);
  expect(Math.min(updates.acknowledged, updates.read, merges.acknowledged)).toBeGreaterThan(100);
});

// A fault has to fall within the microseconds before a rename, so a control goes on until one does.
test.for(['a plain advisory lock', 'pathlock without its fence'])(
  'control: the same checker catches %s',
  async (control, { world }) => {
    const library = control.startsWith('pathlock') ? buildMutant(world.top, 'fence') : null;
    let lost = 0;
    for (let seed = 1; lost === 0 && seed <= 20; seed++) {
      const { updates } = await runCampaign({
        seed,
        faults: 40,
        weights: { 'writer frozen': 1, 'backend terminated': 3 },
        library,
        withAgents: false,
      });
      console.log(`${control}, seed ${seed}: ${updates.lost} of ${updates.acknowledged} lost`);
      lost = updates.lost;
    }
    expect(lost).toBeGreaterThan(0);
  },
);
