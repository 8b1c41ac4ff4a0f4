import { AsyncResource } from 'node:async_hooks';
import BetterQueue from 'better-queue';

export type Limiter = <T>(work: () => Promise<T>) => Promise<T>;

interface Task {
  start: () => Promise<void>;
}

/**
 * Bounds how many commands and handlers an agent runs at once. That is all better-queue does here: its backlog is never
 * more than the jobs already claimed, and retries, timeouts and durability belong to the queue in PostgreSQL.
 */
export function createLimiter(concurrent: number): Limiter {
  const queue = new BetterQueue<Task>(({ start }: Task, done: () => void) => void start().then(() => done()), {
    concurrent,
  });
  return (work) =>
    new Promise((resolve, reject) => {
      // The work runs inside its caller's locks, and never rejects, which would cost the queue a slot for good.
      const context = new AsyncResource('pathlock.limit');
      queue.push({ start: () => context.runInAsyncScope(work).then(resolve, reject) });
    });
}
