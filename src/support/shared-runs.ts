import { atEndOfTick } from './async.js';

/**
 * Lets callers share work of the same name. Each joins the next run that has not started, so it never gets a result from
 * before it asked: a listing shows the file that it has just made, and a folder's sync covers its rename.
 */
export class SharedRuns {
  readonly #latest = new Map<string, { hasStarted: boolean; result: Promise<unknown> }>();

  join<T>(name: string, work: () => Promise<T>): Promise<T> {
    const earlier = this.#latest.get(name);
    if (earlier?.hasStarted === false) return earlier.result as Promise<T>;
    const start = async (): Promise<T> => {
      run.hasStarted = true;
      try {
        return await work();
      } finally {
        if (this.#latest.get(name) === run) this.#latest.delete(name);
      }
    };
    const run = { hasStarted: false, result: (earlier?.result ?? new Promise<void>(atEndOfTick)).then(start, start) };
    this.#latest.set(name, run);
    return run.result;
  }
}
