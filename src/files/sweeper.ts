import { ignore } from '../support/async.js';
import { now } from '../support/time.js';
import type { Disk } from './disk.js';
import { stagingFolder } from './io/names.js';

const LINGER_MS = 25;

/** Removes staging folders once they have been idle for a moment. Keeping one while busy saves most of an update's calls. */
export class Sweeper {
  readonly #disk: Disk;
  readonly #lastUsed = new Map<string, number>();
  #timer: NodeJS.Timeout | undefined;

  constructor(disk: Disk) {
    this.#disk = disk;
  }

  usedFor(target: string): void {
    this.#lastUsed.set(stagingFolder(target), now());
    this.#timer ??= setInterval(() => void this.sweep(LINGER_MS), LINGER_MS);
  }

  async sweep(idleMs = 0): Promise<void> {
    const idle = [...this.#lastUsed].filter(([, time]) => now() - time >= idleMs).map(([folder]) => folder);
    for (const folder of idle) this.#lastUsed.delete(folder);
    if (this.#lastUsed.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    await Promise.all(idle.map((folder) => this.#disk.call('removeIfEmpty', folder).catch(ignore)));
  }
}
