import { AsyncResource } from 'node:async_hooks';
import BetterQueue from 'better-queue';

export type Limiter = <T>(work: () => Promise<T>) => Promise<T>;

interface Task {
  /** Never rejects: a task that fails leaks its id in better-queue. */
  run: () => Promise<void>;
}

/**
 * Bounds how many commands and handlers an agent runs at once. That is all better-queue does here: its backlog is never
 * more than the jobs already claimed, and retries, timeouts and durability belong to the queue in PostgreSQL.
 */
export function createLimiter(concurrent: number): Limiter {
  const queue = new BetterQueue<Task>(({ run }: Task, done: () => void) => void run().then(done), { concurrent });
  return (work) =>
    new Promise((resolve, reject) => {
      // The work has to run inside its caller's locks, which the async context carries.
      const context = new AsyncResource('pathlock.limit');
      queue.push({ run: () => context.runInAsyncScope(work).then(resolve, reject) });
    });
}
