import { once } from 'node:events';
import type { Worker } from 'node:worker_threads';
import type { ShareRoot } from '../../share/marker.js';
import { atEndOfTick, endsWithin } from '../../support/async.js';
import { closedError, PathlockError } from '../../support/errors.js';
import { stuckThreads } from '../../support/stuck-threads.js';
import { formatDuration } from '../../support/format-duration.js';
import { MAX_TIMER_MS, now } from '../../support/time.js';
import { fromWire } from '../../support/wire-error.js';
import type { Operations } from './operations.js';
import type { ResultOf } from './phases.js';
import { newSharedFlag } from './shared-buffer.js';
import type { Batch, Replies } from './thread.js';
import { ThreadBudget } from './thread-budget.js';
import { newThread } from './threads.js';

type Request<Name extends keyof Operations> = Parameters<Operations[Name]>[1];
type Result<Name extends keyof Operations> = ResultOf<ReturnType<Operations[Name]>>;

export interface CallOptions<Value> {
  /** How much data it may have to move or sync, which extends its deadline. */
  bytes?: number;
  /** Cleans up after a call that ends when its caller has given up. It gets nothing if the call failed. */
  onLate?: (value: Value | undefined) => void;
  /** Queue it even behind a hung call. For calls that close something, of which there is one per thing that was opened. */
  mustRun?: boolean;
}

interface Call {
  name: string;
  request: unknown;
  options: CallOptions<never> | undefined;
  resolve: (value: unknown) => void;
  reject: (reason: unknown) => void;
  givenUp?: true;
}

interface Thread {
  worker: Worker;
  /** The thread's count of finished steps, and its value at the last look. */
  progress?: { steps: Int32Array; seen: number };
  /** `since` is when the batch was sent, or when a step of it was last seen to end. */
  busy?: { calls: Call[]; since: number; timeoutMs: number; hung: boolean; isTidying?: true } | undefined;
}

/**
 * A thread gets helpers once this many files have been staged with nothing else to do. Starting them costs more than
 * they save on one change.
 */
const STAGES_BEFORE_HELPERS = 2;
const WATCHDOG_MS = 100;
const CLOSING_MS = 1000;
/** The slowest disk that is not taken for hung. */
const SLOWEST_BYTES_PER_MS = 1000;

/**
 * Runs a share's filesystem calls, in batches, on threads of its own. A mount that hangs blocks neither the event loop
 * nor other shares, and once a call is past its deadline, new ones fail at once instead of piling up.
 */
export class IoThreadPool {
  readonly #timeoutMs: number;
  readonly #threads: Thread[] = [];
  readonly #budget = new ThreadBudget();
  #path: string;
  #share: ShareRoot | undefined;
  #waiting: Call[] = [];
  #scheduled = false;
  #watchdog: NodeJS.Timeout | undefined;
  #waitingSince = 0;
  #lastCrowded = 0;
  #closed = false;
  #loneStages = 0;
  #progressedAt = -Infinity;

  constructor(path: string, timeoutMs: number) {
    this.#path = path;
    this.#timeoutMs = timeoutMs;
  }

  /** Finds the share that the pool's path lies in. Other calls work only after it. */
  async findShare(): Promise<ShareRoot> {
    this.#share ??= (await this.#enqueue('findShare', this.#path, undefined)) as ShareRoot;
    this.#path = this.#share.root;
    return this.#share;
  }

  /** Whether a call has found the share to be on NFS. */
  get isOnNfs(): boolean {
    return this.#budget.isOnNfs;
  }

  /** When a step of a long batch last ended, on the `now` clock. A call may wait behind those while the share answers well. */
  get progressedAt(): number {
    return this.#progressedAt;
  }

  /** How long the oldest step in progress has taken. */
  get #stalledMs(): number {
    return Math.max(0, ...this.#threads.map(({ busy }) => (busy ? now() - busy.since : 0)));
  }

  call<Name extends keyof Operations>(
    name: Name,
    request: Request<Name>,
    options?: CallOptions<Result<Name>>,
  ): Promise<Result<Name>> {
    return this.#enqueue(name, request, options) as Promise<Result<Name>>;
  }

  assertResponsive(): void {
    if (this.#isHung) throw this.#hungError();
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearInterval(this.#watchdog);
    for (const call of this.#waiting.splice(0)) call.reject(closedError('the share'));
    const ending = this.#threads.splice(0).map(async ({ worker, busy }) => {
      if (!busy || isStarting({ worker, busy })) return void (await worker.terminate());
      if (!busy.hung && (await endsWithin(CLOSING_MS, once(worker, 'exit')))) return;
      // It is ended if it ever answers.
      stuckThreads.add(worker);
      worker.unref();
    });
    await Promise.all(ending);
  }

  get #isHung(): boolean {
    return this.#threads.some(({ busy }) => busy?.hung);
  }

  #enqueue(name: string, request: unknown, options: CallOptions<never> | undefined): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#closed) return reject(closedError('the share'));
      const hung = this.#isHung;
      if (hung) reject(this.#hungError());
      if (hung && !options?.mustRun) return;
      this.#waiting.push({ name, request, options, resolve, reject });
      this.#schedule();
    });
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    atEndOfTick(() => this.#dispatch());
  }

  #dispatch(): void {
    this.#scheduled = false;
    while (this.#waiting.length > 0 && !this.#isHung) {
      const calls = this.#threads.reduce((sum, { busy }) => sum + (busy?.calls.length ?? 0), this.#waiting.length);
      // The first thread has the helpers, and is about to be free.
      if (calls === 1 && this.#threads[0]?.busy?.isTidying) return;
      const idle = this.#threads.find(({ busy }) => !busy);
      const thread = idle ?? this.#startThreadIfDue();
      if (!thread) return;
      const isFirst = thread === this.#threads[0];
      if (!isFirst) this.#lastCrowded = now();
      if (calls === 1 && this.#waiting[0]!.name === 'stage') this.#loneStages++;
      const hasHelpers = isFirst && this.#budget.isOnNfs && this.#loneStages >= STAGES_BEFORE_HELPERS;
      // A further thread starts with an empty batch, so that the calls go to whichever thread is ready first.
      const size = idle || isFirst ? this.#budget.batchSize(calls, this.#threads.length) : 0;
      this.#send(thread, this.#waiting.splice(0, size), hasHelpers);
    }
  }

  #send(thread: Thread, calls: Call[], hasHelpers: boolean): void {
    const bytes = calls.reduce((sum, { options }) => sum + (options?.bytes ?? 0), 0);
    const timeoutMs = Math.min(this.#timeoutMs + bytes / SLOWEST_BYTES_PER_MS, MAX_TIMER_MS);
    thread.busy = { calls, since: now(), timeoutMs, hung: false };
    thread.worker.ref();
    const batch: Batch = { share: this.#share, calls: [], hasHelpers };
    if (!thread.progress) thread.progress = { steps: (batch.progress = newSharedFlag()), seen: 0 };
    for (const { name, request } of calls) batch.calls.push(name, request);
    thread.worker.postMessage(batch);
    this.#waitingSince = 0;
    this.#watchdog ??= setInterval(() => this.#checkDeadlines(), WATCHDOG_MS).unref();
  }

  #startThreadIfDue(): Thread | undefined {
    this.#waitingSince ||= now();
    const { length } = this.#threads;
    if (this.#threads.some(isStarting)) return undefined;
    return length === 0 || this.#budget.allowsAnother(length, now() - this.#waitingSince)
      ? this.#startThread()
      : undefined;
  }

  #startThread(): Thread {
    const worker = newThread();
    const thread: Thread = { worker };
    worker.on('message', (replies: Replies) => this.#finish(thread, replies));
    worker.on('error', (error) => {
      this.#threads.splice(this.#threads.indexOf(thread), 1);
      for (const call of thread.busy?.calls ?? []) call.reject(error);
      this.#schedule();
    });
    this.#threads.push(thread);
    return thread;
  }

  #finish(thread: Thread, { values, errors, isOnNfs, isTidying }: Replies): void {
    const calls = thread.busy?.calls ?? [];
    this.#budget.isOnNfs ||= isOnNfs;
    if (isStarting(thread)) this.#budget.noteStart(now() - thread.busy!.since);
    if (isTidying) {
      thread.busy = { ...thread.busy!, calls: [], isTidying };
    } else {
      thread.busy = undefined;
      stuckThreads.delete(thread.worker);
      thread.worker.unref();
      if (this.#closed) void thread.worker.terminate();
    }
    for (const [index, error] of errors) calls[index]?.reject(fromWire(error));
    calls.forEach((call, index) =>
      call.givenUp ? call.options?.onLate?.(values[index] as never) : call.resolve(values[index]),
    );

    if (this.#waiting.length > 0) this.#schedule();
  }

  #checkDeadlines(): void {
    for (const { busy, worker, progress } of this.#threads) {
      if (!busy || !progress || busy.hung) continue;
      // On a slow link, a batch of many calls takes long although each is answered in good time.
      const steps = Atomics.load(progress.steps, 0);
      if (steps !== progress.seen) this.#progressedAt = busy.since = now();
      progress.seen = steps;
      if (now() - busy.since < busy.timeoutMs) continue;
      busy.hung = true;
      stuckThreads.add(worker);
      worker.unref();
      for (const call of [...busy.calls, ...this.#waiting]) {
        call.givenUp = true;
        call.reject(this.#hungError());
      }
      this.#waiting = this.#waiting.filter(({ options }) => options?.mustRun);
    }
    this.#dispatch();
    if (this.#threads.some(({ busy }) => busy && !busy.hung)) return;
    const spare = this.#threads.length > 1 && !this.#threads.at(-1)?.busy;
    if (spare && now() - this.#lastCrowded > this.#budget.spareThreadIdleMs)
      void this.#threads.pop()?.worker.terminate();
    if (spare) return;
    clearInterval(this.#watchdog);
    this.#watchdog = undefined;
  }

  #hungError(): PathlockError {
    return new PathlockError('SHARE_HUNG', `${this.#path} has not answered for ${formatDuration(this.#stalledMs)}`, {
      hint: 'Check the mount and its file server. If it is only slow, raise PATHLOCK_IO_TIMEOUT.',
      path: this.#path,
    });
  }
}

/** A thread with an empty batch is only loading its code, and cannot be stuck on the share. */
function isStarting({ busy }: Thread): boolean {
  return busy?.calls.length === 0 && !busy.isTidying;
}
