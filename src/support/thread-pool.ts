import fs from 'node:fs';
import { ignore } from './async.js';

const [LIBUV_DEFAULT, LIBUV_MAX] = [4, 1024];

let chosen: number | undefined;

/** How many filesystem calls of this process can run at once. libuv has one pool of threads for them all. */
export function threadPoolSize(): number {
  if (chosen !== undefined) return chosen;
  const { UV_THREADPOOL_SIZE: given } = process.env;
  return (chosen = given === undefined ? LIBUV_DEFAULT : Math.min(Math.max(parseInt(given) || 1, 1), LIBUV_MAX));
}

/** libuv reads the variable at the pool's first use, so call this before. The commands that we run do not inherit it. */
export function startThreadPool(size: number): void {
  if (process.env.UV_THREADPOOL_SIZE !== undefined) return;
  process.env.UV_THREADPOOL_SIZE = String((chosen = size));
  fs.access('/', ignore);
  delete process.env.UV_THREADPOOL_SIZE;
}

/** Calls that a hung mount holds in the kernel. Node cannot exit while there is one, except by a signal. */
export const stuckCalls = new Set<object>();
