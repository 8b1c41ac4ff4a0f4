import { Locator } from '../../share/locate.js';
import type { ShareRoot } from '../../share/marker.js';
import { childOf } from '../../share/paths.js';

/** An operation that pauses at each `yield`, so that others can come up beside it. */
export type Phased<Result> = Generator<void, Result, void>;

/**
 * One step of a batch of operations. Work that they share within a step comes after everything that any of them did
 * before its last `yield`: a listing sees all their staged files, and a folder's sync covers all their renames.
 */
export class Phase {
  readonly share: ShareRoot;
  readonly #shared = new Map<string, { value: unknown } | { error: unknown }>();

  constructor(share: ShareRoot) {
    this.share = share;
  }

  get locator(): Locator {
    return this.once('locator', () => new Locator(this.share));
  }

  assertMounted(): void {
    void this.locator;
  }

  /** The real path of a share-relative folder, which need not exist. */
  realFolder(relative: string): string {
    return childOf(this.share.root, this.locator.locate(`${childOf(this.share.root, relative)}/.`).relative);
  }

  once<T>(name: string, work: () => T): T {
    let outcome = this.#shared.get(name);
    if (!outcome) {
      try {
        outcome = { value: work() };
      } catch (error) {
        outcome = { error };
      }
      this.#shared.set(name, outcome);
    }
    if ('error' in outcome) throw outcome.error;
    return outcome.value as T;
  }

  next(): void {
    this.#shared.clear();
  }
}

export type Outcome = { value: unknown } | { error: unknown };

export function runInPhases(share: ShareRoot, operations: ((phase: Phase) => unknown)[]): Outcome[] {
  const phase = new Phase(share);
  const outcomes = new Array<Outcome>(operations.length);
  let running: [number, Phased<unknown>][] = [];
  const advance = (index: number, work: () => unknown): void => {
    try {
      const value = work();
      if (!isPhased(value)) return void (outcomes[index] = { value });
      const result = value.next();
      if (result.done) outcomes[index] = { value: result.value };
      else running.push([index, value]);
    } catch (error) {
      outcomes[index] = { error };
    }
  };
  operations.forEach((operation, index) => advance(index, () => operation(phase)));
  while (running.length > 0) {
    phase.next();
    const paused = running;
    running = [];
    for (const [index, operation] of paused) advance(index, () => operation);
  }
  return outcomes;
}

function isPhased(value: unknown): value is Phased<unknown> {
  return typeof value === 'object' && value !== null && Symbol.iterator in value && 'throw' in value;
}
