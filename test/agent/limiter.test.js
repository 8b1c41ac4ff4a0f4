import { expect, test } from 'vitest';
import { createLimiter } from '../../dist/agent/limiter.js';
import { deferred } from '../../dist/support/async.js';
import { until } from '../support/until.js';

test('the limiter fills its slots and no more, in order, and a failure costs no slot', async () => {
  const limit = createLimiter(3);
  const gates = Array.from({ length: 6 }, () => deferred());
  const started = [];
  const outcomes = Promise.allSettled(gates.map((gate, index) => limit(() => (started.push(index), gate.promise))));
  await until('three run', () => started.length >= 3);
  expect(started).toEqual([0, 1, 2]);
  gates[1].reject(new Error('failed'));
  await until('a fourth runs', () => started.length >= 4);
  expect(started).toEqual([0, 1, 2, 3]);
  gates.forEach((gate, index) => gate.resolve(index));
  expect((await outcomes).map(({ value, reason }) => value ?? reason.message)).toEqual([0, 'failed', 2, 3, 4, 5]);
});
