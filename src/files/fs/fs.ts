import type { BigIntStats, BigIntStatsFs, Dir, Dirent } from 'node:fs';
import type { PathCalls } from '../../share/paths.js';

/** Every call that the engine makes of a filesystem. Deadlines are put on it, and tests put faults and schedules on it. */
export interface Fs extends PathCalls {
  /** Resolves to nothing where the name is absent. */
  lstat(path: string): Promise<BigIntStats | undefined>;
  statfs(path: string): Promise<BigIntStatsFs>;
  access(path: string, mode: number): Promise<void>;
  write(descriptor: number, bytes: Uint8Array, position: number | null): Promise<number>;
  fsync(descriptor: number, unsynced?: number): Promise<void>;
  fdatasync(descriptor: number): Promise<void>;
  fchmod(descriptor: number, mode: number): Promise<void>;
  fchown(descriptor: number, uid: number, gid: number): Promise<void>;
  futimes(descriptor: number, accessed: Date, modifiedSeconds: number): Promise<void>;
  /** Has the kernel forget the pages of an open file or folder. */
  dropCache(descriptor: number): Promise<void>;

  link(from: string, to: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  unlink(path: string): Promise<void>;
  mkdir(path: string, mode: number): Promise<void>;
  rmdir(path: string): Promise<void>;

  readdir(path: string): Promise<string[]>;
  readEntries(path: string): Promise<Dirent[]>;
  opendir(path: string): Promise<Dir>;
  /** Lists a folder that was opened earlier, as it is now. */
  readOpened(opened: Dir): Promise<string[]>;
  closedir(opened: Dir): Promise<void>;

  /** These four follow no final symlink. Their errors have no errno, and `getAttribute` turns every error into null. */
  listAttributes(path: string): Promise<string[]>;
  getAttribute(path: string, name: string): Promise<Buffer | null>;
  setAttribute(path: string, name: string, value: Buffer): Promise<void>;
  removeAttribute(path: string, name: string): Promise<void>;

  /** The text of proc_mounts(5). */
  readMounts(): Promise<string>;
}

/** Two ways to make the same calls: on libuv's pool, and on this thread, which is quicker where a call cannot wait long. */
export type FsPair = Record<'pooled' | 'blocking', Fs>;

/** An `Fs` whose calls all go through `around`. */
export function intercept(
  fs: Fs,
  around: (call: () => Promise<unknown>, name: keyof Fs, args: unknown[]) => Promise<unknown>,
): Fs {
  const calls = fs as unknown as Record<keyof Fs, (...args: unknown[]) => Promise<unknown>>;
  const names = Object.keys(fs) as (keyof Fs)[];
  const wrapped = names.map((name) => [name, (...args: unknown[]) => around(() => calls[name](...args), name, args)]);
  return Object.fromEntries(wrapped) as Fs;
}
