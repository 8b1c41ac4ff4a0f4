import { type BigIntStats, constants } from 'node:fs';

/** Intents store this, so it is a format. */
export interface FileStat {
  /** Rounded above 2^53, as signatures have it. */
  ino: number;
  /** Missing in what an earlier release stored. */
  exactIno?: string;
  size: number;
  mtimeMs: number;
  ctimeMs: number;
  mode: number;
  uid: number;
  gid: number;
}

/** What this host has just seen. A device number means nothing to another host, or after a remount. */
export interface LiveStat extends FileStat {
  exactIno: string;
  dev: string;
  nlink: number;
}

export function toLiveStat({ dev, ino, nlink, size, mtimeNs, ctimeNs, mode, uid, gid }: BigIntStats): LiveStat {
  return {
    dev: String(dev),
    exactIno: String(ino),
    ino: Number(ino),
    nlink: Number(nlink),
    size: Number(size),
    mtimeMs: toMilliseconds(mtimeNs),
    ctimeMs: toMilliseconds(ctimeNs),
    mode: Number(mode),
    uid: Number(uid),
    gid: Number(gid),
  };
}

/** Rounds exactly as Node's plain stat does, which the watcher and stored intents use. */
function toMilliseconds(nanoseconds: bigint): number {
  const fraction = ((nanoseconds % 1_000_000_000n) + 1_000_000_000n) % 1_000_000_000n;
  return Number((nanoseconds - fraction) / 1_000_000_000n) * 1000 + Number(fraction) / 1_000_000;
}

export const isRegular = ({ mode }: FileStat): boolean => (mode & constants.S_IFMT) === constants.S_IFREG;
export const isFolder = ({ mode }: FileStat): boolean => (mode & constants.S_IFMT) === constants.S_IFDIR;
export const isSymlink = ({ mode }: FileStat): boolean => (mode & constants.S_IFMT) === constants.S_IFLNK;
/** The setuid and setgid bits. */
export const SET_ID = 0o6000;
export const isSticky = ({ mode }: FileStat): boolean => (mode & 0o1000) !== 0;
/** With a POSIX ACL the group bits are its mask, so this covers named users too. */
export const othersMayWrite = ({ mode }: FileStat): boolean => (mode & 0o022) !== 0;

export function hasSameRights(one: FileStat, other: FileStat): boolean {
  return one.mode === other.mode && one.uid === other.uid && one.gid === other.gid;
}

export function isSameFile(one: LiveStat, other: LiveStat | undefined): boolean {
  return one.exactIno === other?.exactIno && one.dev === other.dev;
}

/** Differs whenever the content may. Clients round times differently, so it keeps whole milliseconds. */
function signatureOf({ ino, size, mtimeMs, ctimeMs }: FileStat): string {
  return `${ino}:${size}:${Math.floor(mtimeMs)}:${Math.floor(ctimeMs)}`;
}

export const mtimeOfSignature = (signature: string): number => Number(signature.split(':')[2] ?? 0);

/** A file's signature together with that of the marker that says it is ready. */
export function deliverySignature(file: FileStat, marker: FileStat | undefined): string {
  return marker ? `${signatureOf(file)}+${signatureOf(marker)}` : signatureOf(file);
}

/** Stands for a signature where one is kept for every file. Two differ in all but one case in 2^53. */
export function signatureHash(file: FileStat, marker: FileStat | undefined): number {
  const numbers = ({ ino, size, mtimeMs, ctimeMs }: FileStat): number[] => [
    ino,
    size,
    Math.floor(mtimeMs),
    Math.floor(ctimeMs),
  ];
  return mix(marker ? [...numbers(file), ...numbers(marker)] : numbers(file));
}

export function hashOfSignature(signature: string): number {
  return mix(signature.split(/:|(?<!e)\+/).map(Number));
}

function mix(numbers: number[]): number {
  let [a, b] = [1, 2];
  for (const number of numbers) {
    a = Math.imul(a ^ number, 0x9e3779b1) + (b >>> 15);
    b = Math.imul(b ^ (number / 2 ** 32) ^ (a >>> 13), 0x85ebca6b) + a;
  }
  return (a >>> 0) * 2 ** 21 + (b >>> 11);
}

/** How long a file has to stay as it is before it counts as finished. */
export function settlingMs(file: FileStat, marker: FileStat | undefined, stableForMs: number): number {
  // A second write within one tick of the filesystem's clock would not show, so always outwait the tick.
  const tickMs = file.ctimeMs % 1000 === 0 ? 1100 : 10;
  // A marker that is older than its file is left over from an earlier delivery. A folder's marker is copied like any of
  // its files, and so may be the newest of them while others have yet to come.
  return marker && !isFolder(file) && marker.ctimeMs >= file.ctimeMs ? tickMs : Math.max(stableForMs, tickMs);
}

export function isUnchanged(before: FileStat | undefined, after: FileStat | undefined): boolean {
  return before && after ? isSameContent(before, after) && before.ctimeMs === after.ctimeMs : before === after;
}

/** Like `isUnchanged`, for a file that has been renamed or linked since, which changes its ctime. */
export function isSameContent(before: FileStat, after: FileStat): boolean {
  return isSameInode(before, after) && before.size === after.size && before.mtimeMs === after.mtimeMs;
}

export function isSameInode(before: FileStat, after: FileStat): boolean {
  return before.exactIno && after.exactIno ? before.exactIno === after.exactIno : before.ino === after.ino;
}

/**
 * What is left of `windowMs` after a file's last change. An uploader may set an old mtime before it has finished, but
 * cannot set a ctime. `serverNowMs` is a fresh ctime too, since our clock may be off.
 */
export function windowLeftMs({ mtimeMs, ctimeMs }: FileStat, serverNowMs: number, windowMs: number): number {
  return Math.max(windowMs - Math.max(serverNowMs - Math.max(mtimeMs, ctimeMs), 0), 0);
}

/** A signature without the file's ctime, which a chmod or a new link changes too. */
export const withoutCtime = (signature: string): string => signature.split(':').toSpliced(3, 1).join(':');
