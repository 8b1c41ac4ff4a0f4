import type { Scans } from '../rules/context.js';

/** Keeps track of how recent a rule's last complete scan is. Jobs that need a newer one share it. */
export class RuleScans implements Scans {
  completeFrom = -Infinity;
  readonly #scan: () => Promise<boolean>;
  #running: Promise<boolean> | undefined;

  constructor(scan: () => Promise<boolean>) {
    this.#scan = scan;
  }

  again(): Promise<boolean> {
    return (this.#running ??= this.#scan().finally(() => (this.#running = undefined)));
  }
}
