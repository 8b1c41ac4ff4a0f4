import { describe, expect } from 'vitest';
import { SCENARIOS, strikeAt } from '../support/crash-points.js';
import { test } from '../support/world.js';

// The steps that matter most, which a sampled run of crash-points.test.js may pass over.
describe('another agent finishes the job, and the file effect happens once', () => {
  test.for([
    ['merge and delete', 'kill', 'rename', 'committed$'],
    ['merge and delete', 'killAfter', 'rename', 'committed$'],
    ['merge and delete', 'stop', 'rename', 'committed$'],
    ['merge and delete', 'killAfter', 'write', 'ledger$'],
    ['merge and delete', 'stop', 'write', 'ledger$'],
    ['merge and delete', 'stop', 'rename', 'taken/file$'],
    ['update', 'killAfter', 'rename', 'in/f$'],
    ['output and move', 'killAfter', 'link', 'done/f$'],
  ])('%s: %s at the %s to %s', async ([scenario, then, call, path], { world }) => {
    expect(await strikeAt(world, SCENARIOS[scenario], { then, faults: () => [{ call, path, then }] }, 1)).toBe(true);
  });
});
