import { AsyncResource } from 'node:async_hooks';
import BetterQueue from 'better-queue';

export type Limiter = <T>(work: () => Promise<T>) => Promise<T>;

/**
 * Bounds how many commands and handlers an agent runs at once. That is all better-queue does here: its backlog is never
 * more than the jobs already claimed, and retries, timeouts and durability belong to the queue in PostgreSQL.
 */
export function createLimiter(concurrent: number): Limiter {
  const waiting: (() => Promise<void>)[] = [];
  let isSlotAskedFor = false;
  // A better-queue task costs more than a quick handler does, so each task is a slot that runs waiting work until none is left.
  const slots = new BetterQueue((_: unknown, done: () => void) => void serve().then(() => done()), { concurrent });
  const askForSlot = (): void => {
    if (isSlotAskedFor || waiting.length === 0) return;
    isSlotAskedFor = true;
    slots.push({});
  };
  const serve = async (): Promise<void> => {
    isSlotAskedFor = false;
    for (let start; (start = waiting.shift());) {
      askForSlot();
      await start();
    }
  };
  return (work) =>
    new Promise((resolve, reject) => {
      // The work runs inside its caller's locks, and never rejects, which would cost the queue a slot for good.
      const context = new AsyncResource('pathlock.limit');
      waiting.push(() => context.runInAsyncScope(work).then(resolve, reject));
      askForSlot();
    });
}
