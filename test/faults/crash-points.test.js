import { describe, expect } from 'vitest';
import { buildMutant } from '../support/mutant.js';
import { test } from '../support/world.js';
import { FAULTS, HIDING_FAULTS, SCENARIOS, strikeAt } from '../support/crash-points.js';
import { IS_SHORT, seeded } from './seeded.js';

const NEVER_CALLS = { append: /^a link/, replace: /^a link/, update: /^a link/, create: /^a rename/ };
const neverCalls = (scenario) => (SCENARIOS[scenario].isQuick ? /^a link/ : NEVER_CALLS[scenario]);
const pairs = Object.keys(SCENARIOS).flatMap((scenario) => Object.keys(FAULTS).map((fault) => [scenario, fault]));

describe.concurrent('another host carries on from every step', () => {
  test.for(pairs.filter(([scenario, fault]) => !neverCalls(scenario)?.test(fault)))(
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
      expect(struck, 'steps').toBeGreaterThan(0);
    },
  );
});

describe.concurrent('another host finds the target of a quick attempt that was hidden', () => {
  const quick = Object.keys(SCENARIOS).filter((scenario) => SCENARIOS[scenario].isQuick);
  test.for(quick.flatMap((scenario) => Object.keys(HIDING_FAULTS).map((fault) => [scenario, fault])))(
    '%s: %s',
    async ([scenario, fault], { world }) => {
      const wasStruck = await strikeAt(world, SCENARIOS[scenario], HIDING_FAULTS[fault], 1);
      expect(wasStruck, 'a quick attempt came to its rename').toBe(true);
    },
  );
});

/** The files of a commit are put in place side by side, so one has to be held back for a death to leave half. */
const HALF_OF_TWO = [
  { call: 'rename', path: '/b/f$', then: 'hang' },
  { call: 'rename', path: '/a/f$', then: 'killAfter' },
];

test.for([
  ['append', 'committed appends', { call: 'write', path: '/f$', then: 'kill', torn: true }],
  ['two files', 'committed plans', ...HALF_OF_TWO],
  ['quick write as on NFS', 'the roll forward', { call: 'rename', path: '-q .*/f$', then: 'kill', hides: true }],
])('control: %s fails its check without %s', async ([scenario, mechanism, ...faults], { world }) => {
  const strike = () => strikeAt(world, SCENARIOS[scenario], { then: 'kill', faults: () => faults }, 1);
  expect(await strike(), 'the intact build is struck').toBe(true);
  const cli = buildMutant(world.top, mechanism).replace('index.js', 'bin/pathlock.cjs');
  world.start = (args, options) => world.spawn([process.execPath, cli, ...args], options);
  await expect(strike(), 'the check of the mutant').rejects.toThrow('expected');
});
