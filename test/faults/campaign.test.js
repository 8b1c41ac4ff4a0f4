import { expect } from 'vitest';
import { violationsIn } from '../support/checker.js';
import { buildMutant } from '../support/mutant.js';
import { test } from '../support/world.js';
import { runCampaign } from './campaign.js';
import { IS_SHORT } from './seeded.js';

test('no fault loses, doubles, reorders or tears anything', async () => {
  const { updates, merges, archivals, outputs, injected } = await runCampaign({ seed: 1, faults: IS_SHORT ? 40 : 150 });
  console.log({ injected, updates, merges: merges.acknowledged });
  expect([updates, merges, archivals, outputs].map(violationsIn), 'violations').toEqual([{}, {}, {}, {}]);
  expect(
    Math.min(updates.acknowledged, updates.read, updates.fromPython, merges.acknowledged),
    'the least of any kind of work',
  ).toBeGreaterThan(100);
});

const ambush = async (library, seed, ambush) =>
  (await runCampaign({ seed, faults: 5, weights: { 'writer ambushed': 1 }, library, withAgents: false, ambush }))
    .updates;

const HALFWAY_THROUGH_AN_APPEND = { call: 'write', path: 'logs/[^/]*1$', then: 'stop', torn: true };
const BETWEEN_TWO_FILES = { call: 'rename', path: 'pairs/[^/]*$', then: 'stop' };

test.for([
  ['just before their rename', undefined],
  ['halfway through an append', HALFWAY_THROUGH_AN_APPEND],
  ['between the two files of a commit', BETWEEN_TWO_FILES],
])('writers that freeze %s lose nothing', async ([, fault]) => {
  const updates = await ambush(undefined, 1, fault);
  console.log(`pathlock: ${updates.lost} of ${updates.acknowledged} lost`);
  expect(violationsIn(updates), 'violations').toEqual({});
});

test.for([
  ['committed appends', HALFWAY_THROUGH_AN_APPEND],
  ['committed plans', BETWEEN_TWO_FILES],
])('control: the checker catches pathlock without %s', async ([mechanism, fault], { world }) => {
  const library = buildMutant(world.top, mechanism);
  let violations = {};
  for (let seed = 1; Object.keys(violations).length === 0 && seed <= 5; seed++)
    violations = violationsIn(await ambush(library, seed, fault));
  console.log(`without ${mechanism}: ${JSON.stringify(violations)}`);
  expect(violations, 'violations').not.toEqual({});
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
    expect(lost, 'lost updates').toBeGreaterThan(0);
  },
);
