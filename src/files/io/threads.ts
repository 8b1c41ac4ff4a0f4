import { Worker, type WorkerOptions } from 'node:worker_threads';
import { bundledProgram } from '../../support/package.js';

/** On the global object, since the launcher and the commands are bundled apart. */
const early = globalThis as { pathlockEarlyThread?: Worker | undefined };

/** A thread takes as long to start as the command line takes to load, so the launcher has the two go side by side. */
export function startThreadEarly(): void {
  const worker = newThread();
  worker.unref();
  // One that fails before anybody wants it is forgotten, and its replacement reports the cause.
  early.pathlockEarlyThread = worker.once('error', () => (early.pathlockEarlyThread = undefined));
}

/** A thread that runs thread.ts. */
export function newThread(more?: WorkerOptions): Worker {
  const started = early.pathlockEarlyThread;
  delete early.pathlockEarlyThread;
  // Descriptors belong to the process: one thread may open what another closes.
  const options = { trackUnmanagedFds: false, execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 4 } };
  return started ?? new Worker(bundledProgram('files-thread'), { ...options, ...more });
}
