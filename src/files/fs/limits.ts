import type { Dir } from 'node:fs';
import { deferred, type Deferred, endsWithin, ignore } from '../../support/async.js';
import { closedError, PathlockError } from '../../support/errors.js';
import { formatDuration } from '../../support/format-duration.js';
import { stuckCalls, threadPoolSize } from '../../support/thread-pool.js';
import { now } from '../../support/time.js';
import { type Fs, type FsPair, intercept } from './fs.js';
import systemFs from './system.cjs';

interface Call {
  name: keyof Fs;
  args: unknown[];
  make: () => Promise<unknown>;
  resolve: (value: unknown) => void;
  reject: (reason: unknown) => void;
  startedAt: number;
}

const MAX_IN_FLIGHT = 32;
const WATCHDOG_MS = 250;
const CLOSING_MS = 1000;
/** The slowest disk that is not taken for hung. */
const SLOWEST_BYTES_PER_MS = 1000;
/** One in this many blocking calls goes to the pool all the same, so that a long run of them lets timers fire. */
const BLOCKING_RUN = 1024;

const isClosing = (name: keyof Fs): boolean => name === 'close' || name === 'closedir';
const openShares = new Set<LimitedFs>();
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
  #waiting: Call[] = [];
  #watchdog: NodeJS.Timeout | undefined;
  #onIdle: (() => void) | undefined;
  #recovery: Deferred<void> | undefined;
  #isClosed = false;

  constructor(path: string, timeoutMs: number, system: FsPair = systemFs) {
    [this.#system, this.path, this.#timeoutMs] = [system.pooled, path, timeoutMs];
    this.pooled = intercept(system.pooled, (make, name, args) => this.#enqueue(make, name, args));
    openShares.add(this);
    let count = 0;
    this.blocking = intercept(system.blocking, (make, name, args) => {
      // Even a local disk can be frozen, and must not hold up another share then. The other two calls read only /proc.
      const isAlone = openShares.size === 1 && openShares.has(this) && this.#overdue.size === 0;
      const mayBlock = (isAlone && ++count % BLOCKING_RUN > 0) || name === 'readlink' || name === 'readMounts';
      return mayBlock ? make() : (this.pooled[name] as (...given: unknown[]) => Promise<unknown>)(...args);
    });
  }

  /** While the share is hung, a promise of the moment when it answers again. */
  get recovery(): Promise<void> | undefined {
    return this.#overdue.size > 0 ? (this.#recovery ??= deferred()).promise : undefined;
  }

  /** Refuses further calls, and waits a moment for those that are under way. */
  async close(): Promise<void> {
    this.#isClosed = true;
    openShares.delete(this);
    if (this.#inFlight.size > 0 && this.#overdue.size === 0)
      await endsWithin(CLOSING_MS, new Promise<void>((resolve) => (this.#onIdle = resolve)));
    this.#giveUp([...this.#inFlight], closedError('the share'));
  }

  #enqueue(make: () => Promise<unknown>, name: keyof Fs, args: unknown[]): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const isRefused = this.#overdue.size > 0 || (this.#isClosed && !isClosing(name));
      if (isRefused) reject(this.#isClosed ? closedError('the share') : this.#hungError());
      if (!isRefused || isClosing(name)) this.#waiting.push({ name, args, make, resolve, reject, startedAt: 0 });
      this.#startWaiting();
    });
  }

  /** Even a close waits while a call is overdue: that call may name a descriptor, whose number must not be reused. */
  #startWaiting(): void {
    while (this.#waiting.length > 0 && this.#overdue.size === 0) {
      const room = threadPoolSize() - (inFlightOnAllShares - this.#inFlight.size);
      if (this.#inFlight.size >= Math.max(Math.min(Math.floor(room * 0.75), MAX_IN_FLIGHT), 1)) return;
      const call = this.#waiting.shift()!;
      call.startedAt = now();
      this.#inFlight.add(call);
      inFlightOnAllShares++;
      this.#watchdog ??= setInterval(() => this.#checkDeadlines(), WATCHDOG_MS).unref();
      call.make().then(
        (value) => (call.resolve(value), this.#end(call, value)),
        (error: unknown) => (call.reject(error), this.#end(call, undefined)),
      );
    }
  }

  #end(call: Call, value: unknown): void {
    this.#inFlight.delete(call);
    inFlightOnAllShares--;
    this.answeredAt = now();
    // Its caller has been told that it failed, so nobody else would close what it has opened.
    if (this.#overdue.delete(call) && stuckCalls.delete(call) && value !== undefined) {
      if (call.name === 'open') this.#system.close(value as number).catch(ignore);
      if (call.name === 'opendir') this.#system.closedir(value as Dir).catch(ignore);
    }
    this.#startWaiting();
    if (this.#recovery && this.#overdue.size === 0) this.#recovery = void this.#recovery.resolve();
    if (this.#inFlight.size === 0) this.#onIdle?.();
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
