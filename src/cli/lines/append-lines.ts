import { timeLeft, type WaitOptions } from '../../locks/wait-deadline.js';
import { absoluteFrom } from '../../share/paths.js';
import { ignore, untilAborted, WakeSignal } from '../../support/async.js';
import { rootErrno } from '../../support/errno.js';
import { explain, hasCode, PathlockError } from '../../support/errors.js';
import { plural } from '../../support/text.js';
import { MAX_TIMER_MS, now, pause } from '../../support/time.js';
import { note, write } from '../output.js';
import type { WaitFlags } from '../with-share.js';
import { LineBuffer } from './line-buffer.js';
import { LogFile } from './log-file.js';

// `append --lines`. If this process ended, the program that feeds it would die of SIGPIPE. So it waits out every failure,
// and stops reading while its buffer is full, which only makes that program wait too.

/** After a signal, the feeding program gets this long to print its last lines. */
const SHUTDOWN_MS = 30_000;
/** What has been read by then gets this long to be appended. */
const LAST_COMMIT_MS = 5000;
/** A commit needs room for its bytes twice, so after a failure they start small, and grow with each success. */
const [MIN_COMMIT_BYTES, MAX_COMMIT_BYTES] = [16 << 10, 4 << 20];
const [MIN_RETRY_MS, MAX_RETRY_MS] = [50, 1000];

export interface LineSource {
  /** `stdin` is a pipe from another program. `command` is one that we start, and `nobody` is a file or a terminal. */
  fedBy: 'stdin' | 'command' | 'nobody';
  read(signal: AbortSignal): AsyncIterable<Uint8Array>;
}

/** Appends whole lines as they arrive. Those that come during one commit share the next. */
export class LineAppender {
  readonly #log: LogFile;
  readonly #source: LineSource;
  readonly #timeout: number | undefined;
  readonly #buffer = new LineBuffer();
  /** What has been read, and does not fit in the buffer yet. */
  #overflow: Uint8Array = new Uint8Array();
  readonly #hasLines = new WakeSignal();
  readonly #hasRoom = new WakeSignal();
  readonly #stopReading = new AbortController();
  readonly #giveUp = new AbortController();
  #input: 'unopened' | 'open' | 'ended' = 'unopened';
  #hasAppended = false;

  constructor(path: string, source: LineSource, flags: WaitFlags) {
    this.#log = new LogFile(absoluteFrom(process.cwd(), path), flags);
    this.#source = source;
    this.#timeout = flags.timeout;
  }

  /** `stop` allows the input some time to end, and `hurry` allows it none. */
  async run({ stop, hurry }: { stop: AbortSignal; hurry: AbortSignal }): Promise<void> {
    stop.addEventListener('abort', () => void this.#shutDown(stop.reason, hurry));
    const open = (): Promise<unknown> => this.#patiently((wait) => this.#log.open(wait));
    try {
      // A command is not started until it has somewhere to write.
      if (this.#source.fedBy === 'command') await open();
      const reading = this.#read();
      reading.catch(ignore);
      await open();
      await this.#appendAll();
      await reading;
      stop.throwIfAborted();
    } catch (error) {
      this.#stopReading.abort(error);
      await this.#printWhatIsLeft();
      throw this.#log.doubt?.error ?? error;
    } finally {
      await this.#log.close();
    }
  }

  async #shutDown(reason: unknown, hurry: AbortSignal): Promise<void> {
    const isFed = this.#source.fedBy !== 'nobody' && this.#input !== 'unopened';
    await pause(isFed ? (this.#timeout ?? SHUTDOWN_MS) : 0, hurry, { ref: false });
    this.#stopReading.abort(reason);
    await pause(this.#input === 'unopened' ? 0 : LAST_COMMIT_MS, undefined, { ref: false });
    this.#giveUp.abort(reason);
  }

  /** However the input ends, its last line gets a newline. */
  async #read(): Promise<void> {
    const { signal } = this.#stopReading;
    this.#input = 'open';
    try {
      for await (const chunk of untilAborted(this.#source.read(signal), signal)) await this.#keep(chunk);
    } finally {
      if (this.#buffer.isInLine) await this.#keep(Buffer.from('\n'));
      this.#input = 'ended';
      this.#hasLines.wake();
    }
  }

  async #keep(chunk: Uint8Array): Promise<void> {
    for (this.#overflow = chunk; ; await this.#hasRoom.wait(MAX_TIMER_MS)) {
      this.#overflow = this.#buffer.add(this.#overflow);
      this.#hasLines.wake();
      if (this.#overflow.length === 0) return;
    }
  }

  async #appendAll(): Promise<void> {
    for (let maxBytes = MAX_COMMIT_BYTES; this.#input === 'open' || this.#buffer.content.length > 0;) {
      if (!this.#buffer.isReady) {
        await this.#hasLines.wait(MAX_TIMER_MS);
        continue;
      }
      const appended = await this.#patiently((wait, isRetry) => {
        maxBytes = isRetry ? MIN_COMMIT_BYTES : Math.min(2 * maxBytes, MAX_COMMIT_BYTES);
        return this.#log.append(this.#buffer.peek(maxBytes), wait);
      });
      this.#hasAppended ||= appended > 0;
      this.#buffer.drop(appended);
      this.#hasRoom.wake();
    }
  }

  /** Repeats a step until it succeeds, and says what is in the way each time that changes. */
  async #patiently<T>(step: (wait: WaitOptions, isRetry: boolean) => Promise<T>): Promise<T> {
    const [started, { signal }] = [now(), this.#giveUp];
    for (let told, delayMs = MIN_RETRY_MS; ; delayMs = Math.min(2 * delayMs, MAX_RETRY_MS)) {
      try {
        const result = await step({ timeout: timeLeft(this.#timeout, started), signal }, told !== undefined);
        if (told !== undefined) note('going on');
        return result;
      } catch (error) {
        if (!(error instanceof PathlockError)) throw error;
        const isOver = signal.aborted || now() - started >= (this.#timeout ?? Infinity) || error.code === 'TIMEOUT';
        if (isOver || this.#isMistake(error)) throw error;
        const cause = rootErrno(error) ?? error.code;
        if (cause !== told)
          note(`will keep trying: ${error === this.#log.doubt?.error ? error.message : explain(error)}`);
        told = cause;
      }
      await pause(delayMs, signal);
    }
  }

  /** A wrong path or setting ends the command like any other, if no running program depends on it. */
  #isMistake(error: PathlockError): boolean {
    const isFed = this.#source.fedBy !== 'nobody' && this.#input === 'open';
    const mayPass =
      hasCode(error, 'DATABASE_UNREACHABLE', 'SHARE_HUNG', 'OUTCOME_UNKNOWN') ||
      ['ENOSPC', 'EDQUOT'].includes(rootErrno(error) ?? '');
    return !isFed && !mayPass && !this.#hasAppended;
  }

  async #printWhatIsLeft(): Promise<void> {
    const left = Buffer.concat([this.#buffer.content, this.#overflow]);
    if (left.length === 0) return;
    const doubtful = this.#log.doubt?.bytes.length;
    note(`the ${plural(left.length, 'byte')} that are left follow on stdout`);
    if (doubtful) note(`the first ${plural(doubtful, 'byte')} of those may reach the file all the same`);
    await write(left).catch(ignore);
  }
}
