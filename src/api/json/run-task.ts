import type { Piscina } from 'piscina';
import { PathlockError } from '../../support/errors.js';
import { bundledProgram } from '../../support/package.js';
import { fromWire } from '../../support/wire-error.js';
import { tasks } from './tasks.js';
import type { TaskOutcome } from './thread.js';

// The server's main thread renews every client's locks, so it must never compute for long. Small tasks run on it, where
// they cost no hop and can share a commit. All others run on threads that start when they are needed.

type Tasks = typeof tasks;

const INLINE_BYTES = 32 << 10;

let pool: Promise<Piscina> | undefined;

/** `mayGrow` says that a small input does not make it a small task. */
export function runTask<Name extends keyof Tasks>(
  name: Name,
  input: Parameters<Tasks[Name]>[0],
  { signal, mayGrow = false }: { signal: AbortSignal; mayGrow?: boolean },
): ReturnType<Tasks[Name]> | Promise<ReturnType<Tasks[Name]>> {
  const parts = Object.values(input) as ({ length?: number } | undefined)[];
  const isSmall = !mayGrow && parts.reduce((sum, part) => sum + (part?.length ?? 0), 0) <= INLINE_BYTES;
  return (isSmall ? tasks[name](input as never) : runOnThread(name, input, signal)) as ReturnType<Tasks[Name]>;
}

async function runOnThread(name: keyof Tasks, input: unknown, signal: AbortSignal): Promise<unknown> {
  const threads = await (pool ??= startPool());
  const outcome = (await threads.run({ name, input }, { signal }).catch((error: unknown) => {
    signal.throwIfAborted();
    if ((error as { code?: string }).code !== 'ERR_WORKER_OUT_OF_MEMORY') throw error;
    const hint = 'Nothing was changed. Send less at once, or send the new document with PUT.';
    throw new PathlockError('OVER_LIMIT', 'this JSON needs more memory than the server has for it', { hint });
  })) as TaskOutcome;
  if ('error' in outcome) throw fromWire(outcome.error);
  return outcome.value;
}

async function startPool(): Promise<Piscina> {
  const { Piscina } = await import('piscina');
  const filename = bundledProgram('json-thread');
  return new Piscina({ filename, name: 'run', minThreads: 0, maxThreads: 4, idleTimeout: 10_000, execArgv: [] });
}
