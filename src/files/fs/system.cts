// The operating system's `Fs`. The library and the bundled commands load this one file, and so it imports nothing of ours.
/* eslint-disable @typescript-eslint/no-require-imports */
import childProcess = require('node:child_process');
import fs = require('node:fs');
import type { Fs, FsPair } from './fs.js';

type Module = Record<string, (...args: unknown[]) => never>;
/** Gives the call of that name from `node:fs`, or from the attributes' library, as a function that returns a promise. */
type Caller = (name: string) => (...args: unknown[]) => Promise<never>;

const node = { ...fs, realpath: fs.realpath.native, realpathSync: fs.realpathSync.native } as unknown as Module;
let xattr: Module | undefined;
/** A plain lock has no use for it. */
const attributes = (): Module => (xattr ??= require('@napi-rs/xattr') as Module);
const STAT = { bigint: true, throwIfNoEntry: false };
/** Node has no posix_fadvise, so dd makes that call. */
const dropCache = (descriptor: number): [string, string[], childProcess.SpawnOptions] => [
  'dd',
  ['iflag=nocache', 'count=0'],
  { stdio: [descriptor, 'ignore', 'ignore'] },
];

/** A stat of an absent name has no result. Other errors get real paths, except the EEXIST of each forced look-up. */
function failed(name: string, error: NodeJS.ErrnoException): Promise<never> {
  if (/^l?stat$/.test(name) && (error.code === 'ENOENT' || error.code === 'ENOTDIR'))
    return Promise.resolve(undefined as never);
  try {
    if (error.code !== 'EEXIST')
      error.message = error.message.replace(/\/proc\/self\/fd\/\d+/g, (link) => fs.readlinkSync(link));
  } catch {
    // The folder has been closed since.
  }
  return Promise.reject(error);
}

const onPool: Caller =
  (name) =>
  (...args) =>
    new Promise((resolve) =>
      node[name]!(...args, (error: Error | null, value: never) => resolve(error ? failed(name, error) : value)),
    );

const atOnce =
  (call: (...args: unknown[]) => unknown, name = ''): ReturnType<Caller> =>
  (...args) => {
    try {
      return Promise.resolve(call(...args) as never);
    } catch (error) {
      return failed(name, error as Error);
    }
  };

function build(call: Caller, attribute: Caller, drop: Fs['dropCache']): Fs {
  const byName = <Name extends string>(caller: Caller, ...names: Name[]): Record<Name, ReturnType<Caller>> =>
    Object.fromEntries(names.map((name) => [name, caller(name)])) as never;
  return {
    ...byName(call, 'access', 'fdatasync', 'fchmod', 'fchown', 'futimes', 'readdir', 'readlink', 'realpath'),
    ...byName(call, 'link', 'rename', 'unlink', 'mkdir', 'rmdir'),
    ...byName(attribute, 'listAttributes', 'getAttribute', 'setAttribute', 'removeAttribute'),
    dropCache: drop,
    open: (path, flags, mode = 0o666) => call('open')(path, flags, mode),
    close: (descriptor) => call('close')(descriptor),
    fsync: (descriptor) => call('fsync')(descriptor),
    read: (descriptor, into, position) => call('read')(descriptor, into, 0, into.length, position),
    write: (descriptor, bytes, position) => call('write')(descriptor, bytes, 0, bytes.length, position),
    stat: (path) => call('stat')(path, STAT),
    lstat: (path) => call('lstat')(path, STAT),
    fstat: (descriptor) => call('fstat')(descriptor, STAT),
    statfs: (path) => call('statfs')(path, STAT),
    readEntries: (path) => call('readdir')(path, { withFileTypes: true }),
    opendir: (path) => call('opendir')(path, { bufferSize: 256 }),
    closedir: (opened) => opened.close(),
    async readOpened(opened) {
      const names: string[] = [];
      for (let entry; (entry = await opened.read());) names.push(entry.name);
      return names;
    },
    readMounts: () => call('readFile')('/proc/self/mounts').then(String),
  };
}

export = {
  pooled: build(
    onPool,
    (name) => atOnce((...args) => attributes()[name]!(...args)),
    (descriptor) =>
      new Promise((resolve) =>
        childProcess
          .spawn(...dropCache(descriptor))
          .on('error', () => resolve())
          .on('exit', () => resolve()),
      ),
  ),
  blocking: build(
    (name) => atOnce(node[`${name}Sync`]!, name),
    (name) => atOnce((...args) => attributes()[`${name}Sync`]!(...args)),
    atOnce((descriptor) => void childProcess.spawnSync(...dropCache(descriptor as number))),
  ),
} satisfies FsPair;
