import { type Dir, readlinkSync } from 'node:fs';
import { deferred, type Deferred, endsWithin, ignore, InFlight } from '../../support/async.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { closedError, PathlockError } from '../../support/errors.js';
import { formatDuration } from '../../support/format-duration.js';
import { stuckCalls, threadPoolSize } from '../../support/thread-pool.js';
import { now } from '../../support/time.js';
import { type Fs, type FsPair, intercept } from './fs.js';
import systemFs from './system.cjs';

interface Call extends Deferred<unknown> {
  name: keyof Fs;
  args: unknown[];
  make: () => Promise<unknown>;
  startedAt: number;
}

const MAX_IN_FLIGHT = 32;
const WATCHDOG_MS = 100;
const CLOSING_MS = 1000;
/** The slowest disk that is not taken for hung. */
const SLOWEST_BYTES_PER_MS = 1000;
/** One in this many blocking calls goes to the pool all the same, so that a long run of them lets timers fire. */
const BLOCKING_RUN = 1024;

const isClosing = (name: keyof Fs): boolean => name === 'close' || name === 'closedir';
let inFlightOnAllShares = 0;

/**
 * One share's calls, with a deadline on each and a cap on those in flight. A mount that hangs so leaves room in libuv's
 * pool for other shares, and once a call is past its deadline, new ones fail at once instead of piling up.
 */
export class LimitedFs implements FsPair {
  readonly pooled: Fs;
  readonly blocking: Fs;
  /** Names the share in errors. */
  path: string;
  /** When a call last ended, on the `now` clock. */
  answeredAt = -Infinity;
  readonly #system: Fs;
  readonly #timeoutMs: number;
  readonly #inFlight = new Set<Call>();
  readonly #overdue = new Set<Call>();
  readonly #unfinished = new InFlight();
  #waiting: Call[] = [];
  #watchdog: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(path: string, timeoutMs: number, system: FsPair = systemFs) {
    [this.#system, this.path, this.#timeoutMs] = [system.pooled, path, timeoutMs];
    this.pooled = intercept(system.pooled, (make, name, args) => this.#enqueue(make, name, args));
    let count = 0;
    this.blocking = intercept(system.blocking, (make, name, args) => {
      const mayBlock = ++count % BLOCKING_RUN > 0 && !this.#isClosed && this.#overdue.size === 0;
      return mayBlock
        ? make().catch((error: unknown) => Promise.reject(explained(error)))
        : (this.pooled[name] as (...given: unknown[]) => Promise<unknown>)(...args);
    });
  }

  /** Refuses further calls, and waits a moment for those that are under way. */
  async close(): Promise<void> {
    this.#isClosed = true;
    if (this.#overdue.size === 0) await endsWithin(CLOSING_MS, this.#unfinished.idle());
    this.#giveUp([...this.#inFlight], closedError('the share'));
  }

  #enqueue(make: () => Promise<unknown>, name: keyof Fs, args: unknown[]): Promise<unknown> {
    const call = { ...deferred<unknown>(), name, args, make, startedAt: 0 };
    if (this.#overdue.size > 0) call.reject(this.#hungError());
    else if (this.#isClosed && !isClosing(name)) call.reject(closedError('the share'));
    if (isClosing(name) || (this.#overdue.size === 0 && !this.#isClosed)) this.#waiting.push(call);
    this.#startWaiting();
    return call.promise;
  }

  /** Even a close waits while a call is overdue: that call may name a descriptor, whose number must not be reused. */
  #startWaiting(): void {
    while (this.#waiting.length > 0 && this.#overdue.size === 0) {
      const room = threadPoolSize() - (inFlightOnAllShares - this.#inFlight.size);
      if (this.#inFlight.size >= Math.max(Math.min(Math.floor(room * 0.75), MAX_IN_FLIGHT), 1)) return;
      const call = this.#waiting.shift()!;
      void this.#unfinished.track(() => this.#run(call));
    }
  }

  async #run(call: Call): Promise<void> {
    call.startedAt = now();
    this.#inFlight.add(call);
    inFlightOnAllShares++;
    this.#watchdog ??= setInterval(() => this.#checkDeadlines(), WATCHDOG_MS).unref();
    try {
      const value = await call.make();
      if (!this.#overdue.has(call)) call.resolve(value);
      else if (call.name === 'open') this.#system.close(value as number).catch(ignore);
      else if (call.name === 'opendir') this.#system.closedir(value as Dir).catch(ignore);
    } catch (error) {
      call.reject(explained(error));
    }
    for (const calls of [this.#inFlight, this.#overdue, stuckCalls]) calls.delete(call);
    inFlightOnAllShares--;
    this.answeredAt = now();
    this.#startWaiting();
  }

  #checkDeadlines(): void {
    const isLate = ({ name, args: [, data], startedAt }: Call): boolean => {
      const bytes =
        data instanceof Uint8Array ? data.length : name === 'fsync' || name === 'close' ? Number(data ?? 0) : 0;
      return now() - startedAt > this.#timeoutMs + bytes / SLOWEST_BYTES_PER_MS;
    };
    const late = [...this.#inFlight].filter(isLate);
    if (late.length > 0) this.#giveUp(late, this.#hungError());
    if (this.#inFlight.size > 0) return;
    clearInterval(this.#watchdog);
    this.#watchdog = undefined;
  }

  #giveUp(calls: Call[], error: PathlockError): void {
    for (const call of calls) for (const set of [this.#overdue, stuckCalls]) set.add(call);
    for (const call of [...calls, ...this.#waiting]) call.reject(error);
    this.#waiting = this.#waiting.filter(({ name }) => isClosing(name));
  }

  #hungError(): PathlockError {
    const [oldest] = this.#inFlight;
    const message = `${this.path} has not answered for ${formatDuration(now() - (oldest?.startedAt ?? now()))}`;
    const hint = 'Check the mount and its file server. If it is only slow, raise PATHLOCK_IO_TIMEOUT.';
    return new PathlockError('SHARE_HUNG', message, { hint, path: this.path });
  }
}

/** Puts real paths into a system error's message, while the folders are still open. Each forced look-up ends in EEXIST. */
function explained(error: unknown): unknown {
  const real = (link: string): string => ignoring(GONE, () => readlinkSync(link)) ?? link;
  if (error instanceof Error && !isErrno(error, 'EEXIST'))
    error.message = error.message.replace(/\/proc\/self\/fd\/\d+/g, real);
  return error;
}
