import { SharedRuns } from '../../support/shared-runs.js';
import { now } from '../../support/time.js';
import { NFS4_ACL, POSIX_ACL } from './attributes.js';
import { UnknownFolder } from './caching.js';
import { CifsFolder } from './cifs.js';
import { Folder } from './folder.js';
import type { FsPair } from './fs.js';
import { FuseFolder, GlusterFolder } from './fuse.js';
import { faultsOf, mountAt } from './mounts.js';
import { NfsFolder } from './nfs.js';
import { OpenFile } from './open-file.js';
import { type Mount, PLACE } from './open-folder.js';

/** The magic numbers of statfs(2): ext4, xfs, btrfs, zfs, f2fs, tmpfs and overlay. */
const LOCAL = [0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0x01021994, 0x794c7630];
const BY_MAGIC: Record<number, typeof Folder> = {
  0x6969: NfsFolder,
  0xff534d42: CifsFolder,
  0xfe534d42: CifsFolder,
  0x65735546: FuseFolder,
};
/** A device number is reused after an unmount, so an answer is not trusted for long. */
const REMEMBER_MS = 1000;

interface Identified {
  Driver: typeof Folder;
  mount: Mount;
  /** The table of mounts when it was identified. */
  mounts: string;
  at: number;
}

/** Opens folders, each with the driver for its filesystem. */
export class Drivers {
  readonly runs = new SharedRuns();
  readonly #calls: FsPair;
  readonly #byDevice = new Map<string, Identified>();

  constructor(calls: FsPair) {
    this.#calls = calls;
  }

  /** `location` is a way to reach `path`. The folder may be another mount's, so no call blocks. */
  async open(location: string, path = location): Promise<Folder> {
    const { pooled } = this.#calls;
    const file = new OpenFile({ pooled, blocking: pooled }, await pooled.open(location, PLACE));
    const stat = await file.closeIfFails(file.stat());
    const { Driver, mount } = await file.closeIfFails(this.#identify(file.descriptor, path, stat.dev));
    return new Driver(mount, file.descriptor, path, stat);
  }

  async #identify(descriptor: number, path: string, device: string): Promise<Identified> {
    const known = this.#byDevice.get(device);
    if (known && now() - known.at <= REMEMBER_MS) return known;
    const { pooled, blocking } = this.#calls;
    const mounts = await blocking.readMounts();
    // statfs is a request to the server, so it is not repeated until something has been mounted or unmounted.
    if (known?.mounts === mounts) return Object.assign(known, { at: now() });
    const magic = Number(BigInt.asUintN(32, (await pooled.statfs(`/proc/self/fd/${descriptor}/.`)).type));
    const isLocal = LOCAL.includes(magic);
    const entry = isLocal ? undefined : mountAt(path, mounts);
    const Remote = entry?.type === 'fuse.glusterfs' ? GlusterFolder : (BY_MAGIC[magic] ?? UnknownFolder);
    const [acl, fault] = [entry?.type === 'nfs4' ? NFS4_ACL : POSIX_ACL, entry && faultsOf(entry)[0]];
    const mount = { pooled, blocking: isLocal ? blocking : pooled, runs: this.runs, acl, fault };
    this.#byDevice.set(device, { Driver: isLocal ? Folder : Remote, mount, mounts, at: now() });
    return this.#byDevice.get(device)!;
  }
}
