import type { Hold } from '../locks/hold.js';
import type { LockManager } from '../locks/lock-manager.js';
import type { Key } from '../share/key.js';
import { atEndOfTick, onAbort } from '../support/async.js';
import { fileError } from '../support/errno.js';
import { now, pause } from '../support/time.js';
import { Commit, type CommitServices, Redo } from './commit.js';
import type { Sweeper } from './sweeper.js';
import { IntentsRefused, type PendingEdit, Turn } from './turn.js';

export interface LaneServices extends CommitServices {
  locks: LockManager;
  sweeper: Sweeper;
}

export interface LaneFile {
  /** As the callers gave it, made absolute. */
  given: string;
  relative: string;
  real: string;
  key: Key;
}

const MOST_REDOS = 10;

/** The edits that wait for one file in this process, and the turns that apply them. */
export class Lane {
  readonly #services: LaneServices;
  readonly #file: LaneFile;
  /** In order of arrival, each with the way to stop its clock once that has started. */
  readonly #waiting = new Map<PendingEdit, (() => void) | undefined>();
  /** Set while the lock is being tried. Clocks start only if that fails: a free lock never times out. */
  #trying = true;
  #deserted: AbortController | undefined;

  constructor(services: LaneServices, file: LaneFile) {
    this.#services = services;
    this.#file = file;
  }

  add(edit: PendingEdit): void {
    this.#waiting.set(edit, undefined);
    if (!this.#trying) this.#startClock(edit);
  }

  /** Takes turns until nobody waits, then calls `onEnd` at once. If the path proves to lead elsewhere, that gets the edits. */
  async drain(onEnd: (moved?: { relative: string; edits: PendingEdit[] }) => void): Promise<void> {
    while (this.#waiting.size > 0) {
      const relative = await this.#takeTurn();
      if (relative !== undefined) return onEnd({ relative, edits: this.#takeAll() });
    }
    onEnd();
  }

  async #takeTurn(): Promise<string | undefined> {
    const { given, relative, real, key } = this.#file;
    const started = now();
    let hold: Hold | undefined;
    let commit: Commit | undefined;
    let turn: Turn | undefined;
    let failure: { error: unknown } | undefined;
    try {
      hold = await this.#lock();
      if (!hold) return undefined;
      const [first] = this.#waiting.keys();
      const staged = await Commit.stage(this.#services, hold, {
        given,
        relative,
        key,
        makeFolder: first?.options.makeFolder ?? false,
        isRedo: (first?.redos ?? 0) > 0,
      });
      if (typeof staged === 'string') return staged;
      commit = staged;
      turn = new Turn(commit, hold);
      await turn.run((accepts) => this.#takeNext(accepts));
    } catch (error) {
      failure = { error: commit ? commit.explain(error) : fileError('WRITE_FAILED', 'write', real, error) };
    } finally {
      await commit?.abandon();
      if (hold) this.#services.sweeper.usedFor(real, now() - started);
      if (hold) await release(hold);
    }

    this.#trying = true;
    const edits = turn?.taken ?? this.#takeAll();
    if (failure) await this.#retryOrFail(edits, failure.error);
    else for (const edit of edits) settle(edit);
    return undefined;
  }

  /** Resolves to nothing if every caller has given up meanwhile. */
  async #lock(): Promise<Hold | undefined> {
    const [first] = this.#waiting.keys();
    // While a caller who cannot give up is waiting, nobody can leave the lane deserted.
    const mayDesert = first?.options.timeout !== undefined || first?.options.signal !== undefined;
    const deserted = (this.#deserted = mayDesert ? new AbortController() : undefined);
    try {
      return await this.#services.locks.acquire([{ key: this.#file.key, path: this.#file.real }], {
        outer: first?.around,
        signal: deserted?.signal,
        onWait: () => this.#startClocks(),
      });
    } catch (error) {
      if (deserted?.signal.aborted) return undefined;
      throw error;
    } finally {
      this.#deserted = undefined;
    }
  }

  /** Those that go again go first, after a pause that grows if they keep meeting someone. */
  async #retryOrFail(edits: PendingEdit[], error: unknown): Promise<void> {
    const again = edits.filter((edit) => {
      if (error instanceof IntentsRefused) {
        if (error.refusals.has(edit)) edit.reject(error.refusals.get(edit));
        return !error.refusals.has(edit);
      }
      if (error instanceof Redo && ++edit.redos <= MOST_REDOS) return true;
      edit.reject(error instanceof Redo ? error.reason : error);
      return false;
    });
    const later = [...this.#waiting];
    this.#waiting.clear();
    for (const edit of again) this.add(edit);
    for (const [edit, stopClock] of later) this.#waiting.set(edit, stopClock);
    const redos = again[0]?.redos ?? 0;
    if (redos > 1) await pause(Math.random() * 2 ** redos);
  }

  #takeNext(accepts: (edit: PendingEdit) => boolean): PendingEdit | undefined {
    for (const edit of this.#waiting.keys()) {
      if (!accepts(edit)) break;
      this.#remove(edit);
      if (edit.options.signal?.aborted) {
        edit.reject(edit.options.signal.reason);
        continue;
      }
      // Those behind an edit that may take a while are waiting now.
      if (edit.change.kind !== 'append' && edit.change.kind !== 'replace') this.#startClocks();
      return edit;
    }
    this.#startClocks();
    return undefined;
  }

  #takeAll(): PendingEdit[] {
    const edits = [...this.#waiting.keys()];
    for (const edit of edits) this.#remove(edit);
    return edits;
  }

  #remove(edit: PendingEdit): void {
    this.#waiting.get(edit)?.();
    this.#waiting.delete(edit);
    edit.patience.stop();
  }

  #startClocks(): void {
    if (!this.#trying) return;
    this.#trying = false;
    for (const [edit, stopClock] of this.#waiting) if (!stopClock) this.#startClock(edit);
  }

  #startClock(edit: PendingEdit): void {
    const { timeout, signal, onWait } = edit.options;
    if (timeout === undefined && !signal && !onWait) return;
    const giveUp = (reason: unknown): void => {
      this.#remove(edit);
      edit.reject(reason);
      if (this.#waiting.size === 0) this.#deserted?.abort();
    };
    try {
      const ended = edit.patience.startWaiting(this.#file.real);
      this.#waiting.set(
        edit,
        onAbort(ended, () => giveUp(ended?.reason)),
      );
    } catch (error) {
      giveUp(error);
    }
  }
}

function settle({ failure, resolve, reject }: PendingEdit): void {
  if (failure) reject(failure.error);
  else resolve();
}

/** Callers need not wait for the unlock, but it has to be on its way: their next step may block this thread. */
function release(hold: Hold): Promise<void> {
  const released = hold.release();
  return hold.unlocksInOrder ? new Promise(atEndOfTick) : released;
}
