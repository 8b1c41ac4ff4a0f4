import fs from 'node:fs';

export interface Filesystem {
  /** Whether this host can hold a view that another has outdated. */
  cached: boolean;
  /** Whether it keeps what it knows of a name whatever happens to the folder, as FUSE may. */
  cachesByName: boolean;
  /** Whether a name that it has cached as present can be checked alone, as on NFS. */
  rechecksNames: boolean;
  /** Whether an open may be given an earlier handle for the same path, as on CIFS. */
  reusesHandles: boolean;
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
const NFS = 0x6969;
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
    filesystem = {
      cached: !LOCAL.includes(type),
      cachesByName: type === FUSE,
      rechecksNames: type === NFS,
      reusesHandles: CIFS.includes(type),
      renameCanDelete: CIFS.includes(type),
    };
    known.set(folder, filesystem);
  }
  return filesystem;
}
