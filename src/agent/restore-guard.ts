import type { OpenShare } from '../files/open-share.js';
import { advanceStamp, checkStamp } from '../rules/restores.js';
import { childOf, STAMP_FILE } from '../share/paths.js';
import { explain, hasCode } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import type { Log } from './log.js';

/** By default a file that a restore has put there takes this long to settle, so its job never starts on an older check. */
const CHECK_LASTS_MS = 2000;
const ADVANCE_EVERY_MS = 10_000;

/**
 * Checks a share's stamp before its jobs, and advances it after them. The first job after a quiet spell waits for an
 * advance too, since the agent may be killed before the one that follows it. An idle agent does nothing.
 */
export class RestoreGuard {
  readonly #share: OpenShare;
  readonly #log: Log;
  #check: Promise<void> | undefined;
  #checkedAt = -Infinity;
  #advancedAt = -Infinity;
  #hasWorked = false;
  #hasWarned = false;

  constructor(share: OpenShare, log: Log) {
    this.#share = share;
    this.#log = log;
  }

  /** A restore pauses the rules in the database, where each job looks before it starts. */
  async guard(job: () => unknown): Promise<void> {
    if (now() - this.#checkedAt > CHECK_LASTS_MS)
      await (this.#check ??= this.#checkNow().finally(() => (this.#check = undefined)));
    try {
      await job();
    } finally {
      this.#hasWorked = true;
    }
  }

  async keepAdvancing(stop: AbortSignal): Promise<void> {
    while (!stop.aborted) {
      await this.advance();
      await pause(ADVANCE_EVERY_MS, stop);
    }
  }

  async advance(): Promise<void> {
    if (!this.#hasWorked) return;
    this.#hasWorked = false;
    await this.#advanceNow().catch((error: unknown) => {
      this.#hasWorked = true;
      this.#warn(error);
    });
  }

  #advanceNow(): Promise<void> {
    this.#advancedAt = now();
    return advanceStamp(this.#share);
  }

  async #checkNow(): Promise<void> {
    const started = now();
    try {
      // A writer that has died may have left the file hidden, and the next writer puts it back.
      const isHidden = !(await checkStamp(this.#share));
      if (isHidden || started - this.#advancedAt > ADVANCE_EVERY_MS) await this.#advanceNow();
      this.#checkedAt = started;
    } catch (error) {
      this.#warn(error);
    }
  }

  /** Rules go on without a stamp, since an agent may have good reason not to write at the top of its share. */
  #warn(error: unknown): void {
    if (this.#hasWarned || hasCode(error, 'DATABASE_UNREACHABLE', 'CLOSED')) return;
    this.#hasWarned = true;
    const message = `a restore may go unnoticed until this agent can read and replace this file: ${explain(error)}`;
    this.#log.write('warn', 'share.unstamped', message, { path: childOf(this.#share.info.root, STAMP_FILE) });
  }
}
