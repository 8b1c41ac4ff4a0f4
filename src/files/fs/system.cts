// The operating system's `Fs`. The library and the bundled commands load this one file, and so it imports nothing of ours.
/* eslint-disable @typescript-eslint/no-require-imports */
import fs = require('node:fs');
import type { Fs, FsPair } from './fs.js';

/** Makes the call of that name from `node:fs` or from the attributes' library. */
type Caller = <T>(name: string, ...args: unknown[]) => Promise<T>;
type Module = Record<string, (...args: unknown[]) => never>;

const node = { ...fs, realpath: fs.realpath.native, realpathSync: fs.realpathSync.native } as unknown as Module;
let loaded: Module | undefined;
/** A plain lock has no use for it. */
const xattr = (): Module => (loaded ??= require('@napi-rs/xattr') as Module);
const processes = (): typeof import('node:child_process') => require('node:child_process') as never;

const STAT = { bigint: true, throwIfNoEntry: false };
const absent = (error: NodeJS.ErrnoException): Promise<never> | undefined =>
  error.code === 'ENOENT' || error.code === 'ENOTDIR' ? undefined : Promise.reject(error);
const atOnce = <T,>(call: () => T): Promise<T> => new Promise((resolve) => resolve(call()));
/** Node has no posix_fadvise, so dd makes that call. */
const DROP_CACHE = ['iflag=nocache', 'count=0'];

function build(call: Caller, attribute: Caller, own: Pick<Fs, 'dropCache'>): Fs {
  const plain = [
    'access',
    'fdatasync',
    'fchmod',
    'fchown',
    'futimes',
    'link',
    'rename',
    'unlink',
    'mkdir',
    'rmdir',
  ] as const;
  const paths = ['readdir', 'readlink', 'realpath'] as const;
  const attributes = ['listAttributes', 'getAttribute', 'setAttribute', 'removeAttribute'] as const;
  const passed = <Name extends keyof Fs>(names: readonly Name[], to: Caller): Pick<Fs, Name> =>
    Object.fromEntries(names.map((name) => [name, (...args: unknown[]) => to(name, ...args)])) as never;
  return {
    ...passed([...plain, ...paths], call),
    ...passed(attributes, attribute),
    ...own,
    open: (path, flags, mode = 0o666) => call('open', path, flags, mode),
    close: (descriptor) => call('close', descriptor),
    fsync: (descriptor) => call('fsync', descriptor),
    read: (descriptor, into, position) => call('read', descriptor, into, 0, into.length, position),
    write: (descriptor, bytes, position) => call('write', descriptor, bytes, 0, bytes.length, position),
    stat: (path) => call<fs.BigIntStats>('stat', path, STAT).catch(absent),
    lstat: (path) => call<fs.BigIntStats>('lstat', path, STAT).catch(absent),
    fstat: (descriptor) => call('fstat', descriptor, STAT),
    statfs: (path) => call('statfs', path, STAT),
    readEntries: (path) => call('readdir', path, { withFileTypes: true }),
    opendir: (path) => call('opendir', path, { bufferSize: 256 }),
    closedir: (opened) => opened.close(),
    async readOpened(opened) {
      const names: string[] = [];
      for (let entry; (entry = await opened.read());) names.push(entry.name);
      return names;
    },
    readMounts: () => call<Buffer>('readFile', '/proc/self/mounts').then(String),
  };
}

const system: FsPair = {
  pooled: build(
    (name, ...args) =>
      new Promise((resolve, reject) => {
        node[name]!(...args, (error: unknown, value: never) => (error ? reject(error) : resolve(value)));
      }),
    (name, ...args) => atOnce(() => xattr()[name]!(...args)),
    {
      dropCache: (descriptor) =>
        new Promise((resolve) => {
          const dd = processes().spawn('dd', DROP_CACHE, { stdio: [descriptor, 'ignore', 'ignore'] });
          dd.on('error', () => resolve()).on('exit', () => resolve());
        }),
    },
  ),
  blocking: build(
    (name, ...args) => atOnce(() => node[`${name}Sync`]!(...args)),
    (name, ...args) => atOnce(() => xattr()[`${name}Sync`]!(...args)),
    {
      dropCache: (descriptor) =>
        atOnce(() => void processes().spawnSync('dd', DROP_CACHE, { stdio: [descriptor, 'ignore', 'ignore'] })),
    },
  ),
};

export = system;
