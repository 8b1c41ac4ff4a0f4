import fs from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { now } from '../../support/time.js';
import { cifs } from './cifs.js';
import type { Driver, SharedRefresh } from './driver.js';
import { at, type Filesystem, type Folder, statAt } from './folder.js';
import { fuse, gluster } from './fuse.js';
import { local } from './local.js';
import { faultsOf, mountAt, type MountFault, readMounts, unfitMount } from './mounts.js';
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

/**
 * Only NFS gets more threads and helpers. On CIFS and FUSE each refresh lists the folder, and calls on one thread share
 * that.
 */
const NFS_TYPE = /^nfs4?$/;

interface Identified {
  filesystem: Filesystem;
  isOnNfs: boolean;
  /** The table of mounts, unless the filesystem is local. */
  mounts: string | undefined;
  fault: MountFault | undefined;
  at: number;
}

/** A device number is reused after an unmount, so an answer is not kept for long. */
const REMEMBER_MS = 1000;
const byDevice = new Map<string, Identified>();

export function driverOf({ filesystem }: Folder): Driver {
  return DRIVERS[filesystem];
}

/** What the server has at a name, present or absent. `refresh` lets several callers share the refresh of the folder. */
export function refreshAndStat(folder: Folder, name: string, refresh?: SharedRefresh): LiveStat | undefined {
  const driver = driverOf(folder);
  driver.refreshFile(folder, name, refresh ?? (() => driver.refreshFolder(folder)));
  return driver.refreshRenewsStat ? statAt(folder, name) : driver.statLatest(folder, name);
}

/** The same open folder, marked with the filesystem that it is on. */
export function withFilesystem(folder: Folder): Folder {
  return { ...folder, filesystem: identify(folder).filesystem };
}

/** Whether this folder is on an NFS server, where a call's cost is the time that it waits for answers. */
export function isOnNfs(folder: Folder): boolean {
  return identify(folder).isOnNfs;
}

export function refuseUnfitMount(folder: Folder): void {
  const { fault } = identify(folder);
  if (fault) throw unfitMount(folder.path, fault);
}

function identify(folder: Folder): Identified {
  const known = byDevice.get(folder.stat.dev);
  if (known && now() - known.at < REMEMBER_MS) return known;
  const mounts = known?.mounts && readMounts();
  // statfs is a request to the server, so it is not repeated until something has been mounted or unmounted.
  const found = { ...(known?.isOnNfs && mounts === known.mounts ? known : inspect(folder)), at: now() };
  byDevice.set(folder.stat.dev, found);
  return found;
}

function inspect(folder: Folder): Omit<Identified, 'at'> {
  const kind = BY_MAGIC[Number(BigInt.asUintN(32, fs.statfsSync(at(folder), { bigint: true }).type))] ?? 'unknown';
  const mounts = kind === 'local' ? undefined : readMounts();
  const mount = mounts === undefined ? undefined : mountAt(folder.path, mounts);
  const filesystem = mount?.type === 'fuse.glusterfs' ? 'gluster' : kind;
  return { filesystem, mounts, isOnNfs: NFS_TYPE.test(mount?.type ?? ''), fault: mount && faultsOf(mount)[0] };
}
