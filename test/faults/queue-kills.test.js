import fc from 'fast-check';
import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const MESSAGES = 100_000;
const KILLS = 8;

test('100,000 messages through 3 consumers that are killed at random all finish, and only those in flight repeat', async ({
  world,
}) => {
  const queue = await world.queue();
  await queue.pushMany(range(MESSAGES));
  const consumer = async ({ openQueue, fs, given: { life, diesAfter } }) => {
    const log = fs.openSync(`handled.${life}`, 'w');
    let count = 0;
    await (
      await openQueue('jobs')
    ).work(
      ({ message }) => {
        fs.writeSync(log, `${message}\n`);
        if (++count === diesAfter) process.kill(process.pid, 'SIGKILL');
      },
      { concurrency: 50 },
    );
  };
  const deaths = fc.sample(fc.noBias(fc.integer({ min: 1, max: 9000 })), { seed: 6, numRuns: KILLS });
  let lives = 0;
  const keepRunning = async () => {
    while (lives < KILLS) await world.script(consumer, { given: { life: lives, diesAfter: deaths[lives++] } }).exited;
  };
  await Promise.all(range(3).map(keepRunning));
  // These start last, or they could empty the queue before a consumer that is due to die has had its share.
  for (const life of range(3)) world.script(consumer, { given: { life: KILLS + life } });
  await until(
    'all are done',
    async () => (await world.sql(`select from pathlock.queue where status <> 'done' limit 1`)).length === 0,
  );

  const handled = range(KILLS + 3).map((life) => world.lines(`handled.${life}`));
  expect(new Set(handled.flat()).size).toBe(MESSAGES);
  // What a consumer had in flight is at most two claims, each of 50 running and 1,000 prefetched.
  const certain = handled.flatMap((messages, life) => (life < KILLS ? messages.slice(0, -2100) : messages));
  expect(new Set(certain).size).toBe(certain.length);
});
