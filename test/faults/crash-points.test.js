import { describe, expect } from 'vitest';
import { test } from '../support/world.js';
import { FAULTS, SCENARIOS, strikeAt } from '../support/crash-points.js';
import { IS_SHORT, seeded } from './seeded.js';

const NEVER_CALLS = { append: /^a link/, update: /^a link/, create: /^a rename/ };
const pairs = Object.keys(SCENARIOS).flatMap((scenario) => Object.keys(FAULTS).map((fault) => [scenario, fault]));

describe.concurrent('another host carries on from every step', () => {
  test.for(pairs.filter(([scenario, fault]) => !NEVER_CALLS[scenario]?.test(fault)))(
    '%s: %s',
    async ([scenario, fault], { world }) => {
      const random = seeded(`${scenario}:${fault}`);
      let struck = 0;
      for (
        let nth = 1;
        await strikeAt(world, SCENARIOS[scenario], FAULTS[fault], nth);
        nth += IS_SHORT ? 1 + Math.floor(random() * 25) : 1
      )
        struck++;
      console.log(`${scenario}: ${fault}: ${struck} steps`);
      expect(struck).toBeGreaterThan(0);
    },
  );
});
