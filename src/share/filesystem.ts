import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { dirname } from 'node:path';
import { GONE, ignoring, MISSING } from '../support/errno.js';
import { childOf } from './paths.js';

export interface Filesystem {
  /** Whether this host can hold a view that another has outdated. */
  cached: boolean;
  /** Whether it keeps what it knows of a name whatever happens to the folder, as FUSE may. */
  cachesByName: boolean;
  /** Whether a rename onto a file that is open can delete that file and then fail. */
  renameCanDelete: boolean;
}

// The magic numbers of statfs(2).
const LOCAL = Object.values({
  ext4: 0xef53,
  xfs: 0x58465342,
  btrfs: 0x9123683e,
  zfs: 0x2fc12fc1,
  f2fs: 0xf2f52010,
  tmpfs: 0x01021994,
  overlay: 0x794c7630,
});
const CIFS = [0xff534d42, 0xfe534d42];
const FUSE = 0x65735546;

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
    filesystem = { cached: !LOCAL.includes(type), cachesByName: type === FUSE, renameCanDelete: CIFS.includes(type) };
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

/** Refreshes each folder from `root` down to `folder`, since any of them may be cached as absent. */
export function refreshDownTo(root: string, folder: string, refresh = refreshNow): void {
  if (folder.length > root.length) refreshDownTo(root, dirname(folder), refresh);
  refreshName(folder);
  ignoring(MISSING, () => refresh(folder));
}
