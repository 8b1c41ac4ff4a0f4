import { describe, expect } from 'vitest';
import { buildMutant } from '../support/mutant.js';
import { test } from '../support/world.js';
import { FAULTS, SCENARIOS, strikeAt } from '../support/crash-points.js';
import { IS_SHORT, seeded } from './seeded.js';

const NEVER_CALLS = { append: /^a link/, replace: /^a link/, update: /^a link/, create: /^a rename/ };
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

test.for([
  ['append', 'committed appends', { call: 'write', path: '/f$', then: 'kill', torn: true }],
  ['two files', 'committed plans', { call: 'rename', path: '/b/f$', then: 'kill' }],
])('control: %s fails its check without %s', async ([scenario, mechanism, fault], { world }) => {
  const strike = () => strikeAt(world, SCENARIOS[scenario], { then: 'kill', faults: () => [fault] }, 1);
  expect(await strike()).toBe(true);
  const cli = buildMutant(world.top, mechanism).replace('index.js', 'bin/pathlock.cjs');
  world.start = (args, options) => world.spawn([process.execPath, cli, ...args], options);
  await expect(strike()).rejects.toThrow('expected');
});
