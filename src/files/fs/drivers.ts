import fs from 'node:fs';
import { now } from '../../support/time.js';
import { cifs } from './cifs.js';
import type { Driver } from './driver.js';
import { at, type Filesystem, type Folder } from './folder.js';
import { fuse, gluster } from './fuse.js';
import { local } from './local.js';
import { faultsOf, mountAt, type MountFault, unfitMount } from './mounts.js';
import { nfs } from './nfs.js';
import { unknown } from './unknown.js';

const DRIVERS: Record<Filesystem, Driver> = { local, nfs, cifs, fuse, gluster, unknown };

/** The magic numbers of statfs(2). */
const BY_MAGIC: Record<number, Filesystem> = {
  0xef53: 'local', // ext4
  0x58465342: 'local', // xfs
  0x9123683e: 'local', // btrfs
  0x2fc12fc1: 'local', // zfs
  0xf2f52010: 'local', // f2fs
  0x01021994: 'local', // tmpfs
  0x794c7630: 'local', // overlay
  0x6969: 'nfs',
  0xff534d42: 'cifs',
  0xfe534d42: 'cifs',
  0x65735546: 'fuse',
};

interface Identified {
  filesystem: Filesystem;
  fault: MountFault | undefined;
  at: number;
}

/** A device number is reused after an unmount, so an answer is not kept for long. */
const REMEMBER_MS = 1000;
const byDevice = new Map<string, Identified>();

export function driverOf({ filesystem }: Folder): Driver {
  return DRIVERS[filesystem];
}

/** The same open folder, marked with the filesystem that it is on. */
export function withFilesystem(folder: Folder): Folder {
  return { ...folder, filesystem: identify(folder).filesystem };
}

export function refuseUnfitMount(folder: Folder): void {
  const { fault } = identify(folder);
  if (fault) throw unfitMount(folder.path, fault);
}

function identify(folder: Folder): Identified {
  const known = byDevice.get(folder.stat.dev);
  if (known && now() - known.at < REMEMBER_MS) return known;
  const kind = BY_MAGIC[Number(BigInt.asUintN(32, fs.statfsSync(at(folder), { bigint: true }).type))] ?? 'unknown';
  const mount = kind === 'local' ? undefined : mountAt(folder.path);
  const filesystem = mount?.type === 'fuse.glusterfs' ? 'gluster' : kind;
  const found = { filesystem, fault: mount && faultsOf(mount)[0], at: now() };
  byDevice.set(folder.stat.dev, found);
  return found;
}
