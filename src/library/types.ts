/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />
import type { Readable } from 'node:stream';
import type { Job, PushOptions, QueueCounts } from '../queue/job.js';

// The library's public face. It names no type of a dependency, so that users need none of their typings.

export interface ConnectOptions {
  /** A PostgreSQL URL. Without it: `PATHLOCK_DATABASE_URL`, the config file, the `PG*` variables, the private server. */
  database?: string | undefined;
  /** A config file to take the database from. */
  config?: string | undefined;
  /** How long a frozen or cut-off process keeps its locks, in milliseconds. Default: `PATHLOCK_LEASE`, or 10,000. */
  lease?: number | undefined;
}

export interface ShareOptions extends ConnectOptions {
  /** After how many milliseconds a filesystem call counts as hung. Default: `PATHLOCK_IO_TIMEOUT`, or 60,000. */
  ioTimeout?: number | undefined;
}

export interface WaitOptions {
  /** Milliseconds to wait for a busy lock (`TIMEOUT`) or an absent database (`DATABASE_UNREACHABLE`). Default: for ever, and a lease. */
  timeout?: number | undefined;
  /** Ends the wait, with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface LockOptions extends WaitOptions {
  /** Let other shared holders in. */
  shared?: boolean | undefined;
  /** Let this many holders in at once, from 1 to 256. All of them have to give the same number. */
  slots?: number | undefined;
}

export type Awaitable<T> = T | PromiseLike<T>;
export type Paths = string | readonly string[];
export type Data = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export interface Lock extends AsyncDisposable {
  /** Aborts if the lock is lost. */
  readonly signal: AbortSignal;
  /** With `slots`: which of them this holder has, from 0. */
  readonly slot: number | undefined;
  /** Add this to a child process's environment, and pathlock commands in it go ahead under this lock. */
  readonly env: Record<string, string>;
  /** Runs `work` so that its pathlock calls go ahead under this lock. `withLock` does this for you. */
  within<T>(work: () => T): T;
  release(): Promise<void>;
}

/** A share's locks are on paths. Those of `openLocks` are on names. */
export interface Locks extends AsyncDisposable {
  lock(paths: Paths, options?: LockOptions): Promise<Lock>;
  /** Resolves to `undefined` if a lock is busy. */
  tryLock(paths: Paths, options?: Omit<LockOptions, 'timeout'>): Promise<Lock | undefined>;
  /** Rejects with `LOCK_LOST` if the lock did not last until `work` had finished. */
  withLock<T>(paths: Paths, work: (lock: Lock) => Awaitable<T>, options?: LockOptions): Promise<T>;
  /** Waits for calls under way, `withLock` included. Locks from `lock()` that are still held or awaited are lost. */
  close(): Promise<void>;
}

/**
 * Paths are relative to the share, or absolute inside it. An update's function gets `undefined` for an absent file,
 * returns `undefined` to leave the file alone, and runs again on fresh content if its commit certainly did not land.
 */
export interface Share extends Locks {
  /** Where the share is mounted on this host. */
  readonly root: string;
  /** Resolves, once the change is on disk, to the text that it left. */
  update<Result extends string | undefined | void>(
    path: string,
    change: (text: string | undefined) => Awaitable<Result>,
    options?: WaitOptions,
  ): Promise<[Result] extends [string] ? string : string | undefined>;
  updateBytes(
    path: string,
    change: (bytes: Buffer | undefined) => Awaitable<Uint8Array | undefined | void>,
    options?: WaitOptions,
  ): Promise<Buffer | undefined>;
  /** Keeps the text of whatever is not changed. An integer that a `number` would round is a `bigint`. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- as JSON.parse has it
  updateJson<Value = any>(
    path: string,
    change: (value: Value | undefined) => Awaitable<Value | undefined | void>,
    options?: WaitOptions,
  ): Promise<Value | undefined>;
  /** For files of any size, in constant memory. */
  updateStream(
    path: string,
    change: (input: Readable | undefined, context: { signal: AbortSignal }) => Awaitable<Data | undefined | void>,
    options?: WaitOptions,
  ): Promise<void>;
  /** Changes several files as one commit. For each, the function gives its new text, `undefined` to leave it, or `null` to remove it. */
  updateAll(
    paths: readonly string[],
    change: (texts: (string | undefined)[]) => Awaitable<readonly (string | null | undefined)[] | undefined | void>,
    options?: WaitOptions,
  ): Promise<(string | undefined)[]>;
  /** Several files as they were at one moment. */
  readAll(paths: readonly string[], options?: WaitOptions): Promise<(string | undefined)[]>;
  /** Gives a file another name, in the place of any file that has it. */
  move(from: string, to: string, options?: WaitOptions): Promise<void>;
  /** Resolves to whether there was a file to remove. */
  remove(path: string, options?: WaitOptions): Promise<boolean>;
  /** Adds to the file in place. */
  append(path: string, data: Data, options?: WaitOptions): Promise<void>;
  write(path: string, data: Data, options?: WaitOptions): Promise<void>;
  /** The latest version, or `undefined` if the file is absent. It never has half an append. */
  read(path: string): Promise<string | undefined>;
  readBytes(path: string): Promise<Buffer | undefined>;
  /** The advisory lock key of a path. */
  key(path: string): Promise<bigint>;
}

export interface WorkOptions {
  /** How many jobs run at once. Default: 1, which keeps their order. */
  concurrency?: number | undefined;
  /** Stops taking jobs. `work` resolves once those running have finished. */
  signal?: AbortSignal | undefined;
  /** Default: 5 attempts, the second after 1,000 ms, and each later one after twice as long, up to an hour. */
  retry?: { attempts?: number | undefined; backoff?: number | undefined } | undefined;
  /** Milliseconds for which finished messages stay in the table. Default: a day. */
  keepDone?: number | undefined;
  /** Told of each database outage, which the consumer rides out. */
  onError?: ((error: unknown) => void) | undefined;
  /** Called whenever nothing is ready and nothing is running here. */
  onIdle?: (() => void) | undefined;
}

export interface Queue<Message = unknown> extends AsyncDisposable {
  readonly name: string;
  /** Resolves once the message is committed: to its id, or to `undefined` for a duplicate. */
  push(message: Message, options?: PushOptions): Promise<number | undefined>;
  /** Pushes in order. If one message is invalid, none is pushed. */
  pushMany(messages: Iterable<Message>, options?: Omit<PushOptions, 'dedupKey'>): Promise<number[]>;
  /** A handler that returns finishes its job, and one that throws fails the attempt. */
  work(handler: (job: Job<Message>) => unknown, options?: WorkOptions): Promise<void>;
  stats(): Promise<QueueCounts>;
  /** Gives failed messages a fresh set of attempts, and resolves to their number. */
  retryFailed(): Promise<number>;
  /** Waits for pushes and running jobs. */
  close(): Promise<void>;
}
