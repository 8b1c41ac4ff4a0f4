// An `Fs` on real files whose every call is a step of a schedule, and which shows nothing that differs between two runs.
import fs from 'node:fs';
import os from 'node:os';
import { intercept } from '../../dist/files/fs/fs.js';
import { O_PATH } from '../../dist/files/fs/open-folder.js';
import system from '../../dist/files/fs/system.cjs';

const { O_CREAT, O_DIRECT, O_DIRECTORY, O_NOFOLLOW, O_SYNC } = fs.constants;
const real = system.blocking;

const MOUNTS = {
  'a local disk': { magic: 0xef53, type: 'ext4' },
  NFS: { magic: 0x6969, type: 'nfs4' },
  CIFS: { magic: 0xfe534d42, type: 'cifs' },
  FUSE: { magic: 0x65735546, type: 'fuse' },
};
const SECTOR_BYTES = 512;
/** The calls that a host which is cut off can still make. */
const OF_THIS_HOST = /^(close|closedir|readMounts|readlink|dropCache)$/;
/** The calls whose order against those of other hosts matters most. A stretch of a schedule is counted in these. */
const WEIGHTY = /^(open|read|write|lstat|readdir|readOpened|rename|link|unlink|mkdir|rmdir)$/;
/** Beside a rename onto the target and a write in place: committing a record, and withdrawing a quick attempt. */
const DECISIVE = /^(rename .*\.committed|unlink .*-q)$/;

const failure = (code, call) =>
  Object.assign(new Error(`${code}: simulated, ${call}`), { code, errno: -os.constants.errno[code] });
const through = (descriptor) => `/proc/self/fd/${descriptor}`;
const descriptorIn = (arg) =>
  typeof arg === 'number' ? arg : (arg?.descriptor ?? Number(/^\/proc\/self\/fd\/(-?\d+)/.exec(arg)?.[1]));

/**
 * The inode numbers and times that all hosts of one schedule see. A new file gets the lowest number that is free. With
 * `isCoarse`, the whole schedule falls within one tick of the server's clock.
 */
export class Inodes {
  #byRealNumber = new Map();
  #byNumber = [];
  #now = BigInt(Math.floor(Date.now() / 1000)) * 1_000_000_000n + 1000n;
  #tick;

  constructor({ isCoarse }) {
    this.#tick = isCoarse ? 0n : 1_000_000n;
  }

  /** `path` names a file, or is the link of a descriptor. */
  at(path, { follows = /^\/proc\/self\/fd\/\d+$/.test(path) } = {}) {
    const stats = (follows ? fs.statSync : fs.lstatSync)(path, { bigint: true, throwIfNoEntry: false });
    if (!stats) return undefined;
    const name = `${stats.dev}:${stats.ino}`;
    if (!this.#byRealNumber.has(name)) {
      const free = this.#byNumber.findIndex(({ users, pin }) => users === 0 && fs.fstatSync(pin).nlink === 0);
      const number = free < 0 ? this.#byNumber.length : free;
      // While it is pinned, the real filesystem cannot give its number to another file.
      const pin = fs.openSync(path, O_PATH | (follows ? 0 : O_NOFOLLOW));
      this.#byNumber[number] = { ino: BigInt(number + 1), pin, users: 0, mtimeNs: this.#now, ctimeNs: this.#now };
      this.#byRealNumber.set(name, this.#byNumber[number]);
    }
    return this.#byRealNumber.get(name);
  }

  show(stats, path, options) {
    if (!stats) return undefined;
    const { ino, mtimeNs, ctimeNs } = this.#byRealNumber.get(`${stats.dev}:${stats.ino}`) ?? this.at(path, options);
    return Object.assign(stats, { ino, mtimeNs, ctimeNs });
  }

  /** Makes a call that changes the files at `paths`, and sets their `times` if it succeeds. */
  async changing(paths, call, times = ['ctimeNs']) {
    const inodes = paths.map((path) => this.at(path));
    const result = await call();
    this.#now += this.#tick;
    for (const inode of inodes.filter(Boolean)) for (const time of times) inode[time] = this.#now;
    return result;
  }

  close() {
    for (const { pin } of this.#byRealNumber.values()) fs.closeSync(pin);
  }
}

/** The calls themselves. `opened` has this host's descriptors. */
function plainCalls(inodes, opened, { disk, mayLink }) {
  const { magic, type } = MOUNTS[disk];
  const nothing = async () => {};
  const list = async (path) => (await real.readdir(path)).sort();
  const calls = {
    ...real,
    fsync: nothing,
    fdatasync: nothing,
    dropCache: nothing,
    statfs: async (path) => ({ ...(await real.statfs(path)), type: BigInt(magic) }),
    readMounts: async () => `server:/ / ${type} rw 0 0\n`,
    stat: async (path) => inodes.show(await real.stat(path), path, { follows: true }),
    lstat: async (path) => inodes.show(await real.lstat(path), path),
    fstat: async (descriptor) => inodes.show(await real.fstat(descriptor), through(descriptor)),
    async open(path, flags, mode) {
      // Unlike a network mount, the disk beneath this one goes past its cache only in whole blocks.
      const descriptor = await real.open(path, flags & ~(O_DIRECT | O_SYNC), mode);
      const inode = inodes.at(through(descriptor));
      inode.users++;
      opened.set(descriptor, { inode, path: fs.readlinkSync(through(descriptor)) });
      return descriptor;
    },
    close(descriptor) {
      opened.get(descriptor).inode.users--;
      opened.delete(descriptor);
      return real.close(descriptor);
    },
    // A write in place takes several steps, so that others can meet half of it. Any other stops after each sector.
    write(descriptor, bytes, position) {
      const write = () => real.write(descriptor, bytes.subarray(0, position === null ? SECTOR_BYTES : 2), position);
      return inodes.changing([through(descriptor)], write, ['mtimeNs', 'ctimeNs']);
    },
    async futimes(descriptor, _, seconds) {
      opened.get(descriptor).inode.mtimeNs = BigInt(Math.round(seconds * 1e6)) * 1000n;
    },
    async link(from, to) {
      if (from === '/') return real.link(from, to);
      if (!mayLink && inodes.at(from) && !inodes.at(to)) throw failure('EPERM', 'link');
      return inodes.changing([from], () => real.link(from, to));
    },
    rename: (from, to) => inodes.changing([from, to], () => real.rename(from, to)),
    unlink: (path) => inodes.changing([path], () => real.unlink(path)),
    readdir: list,
    readEntries: async (path) => (await real.readEntries(path)).sort((a, b) => (a.name < b.name ? -1 : 1)),
    opendir: async (path) => ({ descriptor: await calls.open(path, O_DIRECTORY) }),
    readOpened: ({ descriptor }) => list(through(descriptor)),
    closedir: ({ descriptor }) => calls.close(descriptor),
  };
  return calls;
}

/**
 * One host's `Fs`. `step(about, perform)` has to call `perform` with the step's fate once its turn has come: `honest`,
 * `lie` or `cut off`. `misuses` gathers the calls on a descriptor that was closed before they were made.
 */
export function simulatedFs(inodes, step, { disk = 'a local disk', targetIsOpen = false, mayLink = true }) {
  const opened = new Map();
  const misuses = [];
  const plain = plainCalls(inodes, opened, { disk, mayLink });
  const pathOf = (arg) => {
    const start = opened.get(descriptorIn(arg))?.path;
    return start ? start + (typeof arg === 'string' ? arg.replace(/^\/proc\/self\/fd\/\d+/, '') : '') : String(arg);
  };

  async function around(call, name, args) {
    const places = args.slice(0, /^(rename|link)$/.test(name) ? 2 : 1);
    const paths = places.map(pathOf);
    const used = places.map(descriptorIn).flatMap((each) => (Number.isNaN(each) ? [] : [[each, opened.get(each)]]));
    const isOntoTarget = name === 'rename' && /(?<!\.aside)\/f$/.test(paths[1]);
    const isLookUp = name === 'link' && args[0] === '/';
    const about = {
      call: isLookUp ? 'recheck' : name === 'open' && args[1] & O_CREAT ? 'create' : name,
      paths,
      isWeighty: WEIGHTY.test(name) && !isLookUp && !(name === 'open' && args[1] & O_PATH),
      isCritical: isOntoTarget || (name === 'write' ? args[2] !== null : DECISIVE.test(`${name} ${paths.at(-1)}`)),
    };
    const refuseIfUnable = (fate) => {
      if (used.some(([descriptor, file]) => !file || opened.get(descriptor) !== file)) {
        misuses.push(`${name} ${paths.join(' ')}`);
        throw failure('EBADF', name);
      }
      if (fate === 'cut off' && !OF_THIS_HOST.test(name) && name !== 'getAttribute') throw failure('EIO', name);
    };

    // As on NFS and libfuse: an open target first loses its name, whatever then becomes of the rename.
    if (isOntoTarget && targetIsOpen)
      await step({ ...about, call: 'hide' }, async (fate) => {
        refuseIfUnable(fate);
        if (inodes.at(args[1])) await plain.unlink(args[1]);
      });
    return step(about, async (fate) => {
      refuseIfUnable(fate);
      const result = await call();
      // As after an NFS retransmission: the call took effect, and reports what a second one would.
      return fate === 'lie' && /^(rename|link)$/.test(name) ? call() : result;
    });
  }
  return { calls: intercept(plain, around), misuses, leaks: () => [...opened.values()].map(({ path }) => path) };
}
