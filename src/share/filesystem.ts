import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { dirname } from 'node:path';
import { childOf } from './paths.js';
import { GONE, ignoring } from '../support/errno.js';

export interface Filesystem {
  name: string;
  /** Whether this host can hold a view that another has outdated. */
  cached: boolean;
  /** Whether it keeps what it knows of a name whatever happens to the folder, as FUSE may. */
  cachesByName: boolean;
  /** Whether a rename onto a file that is open can delete that file and then fail. */
  renameCanDelete: boolean;
}

// The magic numbers of statfs(2).
const LOCAL: Record<number, string> = {
  0xef53: 'ext4',
  0x58465342: 'xfs',
  0x9123683e: 'btrfs',
  0x2fc12fc1: 'zfs',
  0xf2f52010: 'f2fs',
  0x01021994: 'tmpfs',
  0x794c7630: 'overlay',
};
const REMOTE: Record<number, string> = { 0x6969: 'nfs', 0xff534d42: 'cifs', 0xfe534d42: 'cifs', 0x65735546: 'fuse' };

/** Not for long: something else may be mounted at a folder later. */
const REMEMBER_MS = 1000;
const known = new Map<string, Filesystem>();
let knownSince = 0;

export function filesystemOf(folder: string): Filesystem {
  if (performance.now() - knownSince > REMEMBER_MS) {
    known.clear();
    knownSince = performance.now();
  }
  let filesystem = known.get(folder);
  if (!filesystem) {
    const type = Number(BigInt.asUintN(32, fs.statfsSync(folder, { bigint: true }).type));
    const name = LOCAL[type] ?? REMOTE[type] ?? `unknown (0x${type.toString(16)})`;
    filesystem = { name, cached: !(type in LOCAL), cachesByName: name === 'fuse', renameCanDelete: name === 'cifs' };
    known.set(folder, filesystem);
  }
  return filesystem;
}

const REFRESH_PREFIX = '.pathlock-refresh.';

/**
 * Makes this host see a folder as the server has it. NFS needs a new sibling, CIFS and GlusterFS a listing, and NFS
 * with one-second timestamps both; whatever is not known to be local gets both.
 */
export function refreshNow(folder: string): void {
  if (!filesystemOf(folder).cached) return;
  const sibling = REFRESH_PREFIX + randomUUID();
  // Someone who may only read gets the listing alone.
  const descriptor = ignoring(['EROFS', 'EACCES', 'EPERM', 'ENOSPC', 'EDQUOT'], () =>
    fs.openSync(childOf(folder, sibling), 'wx'),
  );
  if (descriptor !== undefined) ignoring(GONE, () => fs.closeSync(descriptor));
  const listed = (ignoring(['EACCES'], () => fs.readdirSync(folder)) ?? []).filter((name) =>
    name.startsWith(REFRESH_PREFIX),
  );
  // This takes those of killed processes too. A live one has done its work by the time that it can be listed.
  for (const name of new Set(descriptor === undefined ? listed : [sibling, ...listed]))
    ignoring([...GONE, 'EROFS', 'EACCES', 'EPERM', 'EBUSY'], () => fs.unlinkSync(childOf(folder, name)));
}

/**
 * FUSE may keep a name's absence, or its old size, whatever happens to its folder, and looks again only when the name is
 * about to be created. Linking a folder to it is such a try, and one that can never succeed.
 */
export function refreshName(file: string): void {
  const folder = dirname(file);
  try {
    if (filesystemOf(folder).cachesByName) fs.linkSync(folder, file);
  } catch {
    return;
  }
}
