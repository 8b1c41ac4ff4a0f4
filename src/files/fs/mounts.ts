import fs from 'node:fs';
import { relativeTo } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';

export interface MountEntry {
  source: string;
  mountPoint: string;
  type: string;
  options: string[];
}

/** Something about a mount that breaks a promise. */
export interface MountFault {
  /** The option or the type. */
  what: string;
  why: string;
  cure: string;
}

const UNFIT_OPTIONS: (Omit<MountFault, 'what'> & { type: RegExp; option: RegExp })[] = [
  {
    type: /^nfs/,
    option: /^nocto$/,
    why: 'opening a file does not fetch its latest content',
    cure: 'Mount it without nocto.',
  },
  {
    type: /^(cifs|smb3)$/,
    option: /^cache=(loose|ro|singleclient)$/,
    why: 'reads can be stale',
    cure: 'Mount it with cache=strict.',
  },
  {
    type: /^(cifs|smb3)$/,
    option: /^nostrictsync$/,
    why: 'a sync does not reach the disk',
    cure: 'Mount it without nostrictsync.',
  },
];

/** Some of these call themselves only `fuse`, and give their name as the source. */
const OBJECT_STORE = /^(fuse\.)?(rclone|s3fs|goofys|geesefs|gcsfuse|blobfuse2?|mountpoint-s3|ossfs2?|cosfs|davfs2?)$/;

export function readMounts(): string {
  return fs.readFileSync('/proc/self/mounts').toString();
}

/** The mount that a real path lies on. `mounts` is the text of proc_mounts(5). */
export function mountAt(path: string, mounts = readMounts()): MountEntry | undefined {
  const unescape = (field: string): string =>
    field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  let found: MountEntry | undefined;
  for (const line of mounts.split('\n')) {
    const [source = '', mountPoint, type = '', options = ''] = line.split(' ').map(unescape);
    if (mountPoint === undefined || relativeTo(mountPoint, path) === undefined) continue;
    // The deepest counts, and of those stacked on one folder the latest.
    if (mountPoint.length >= (found?.mountPoint.length ?? 0))
      found = { source, mountPoint, type, options: options.split(',') };
  }
  return found;
}

export function faultsOf({ source, type, options }: MountEntry): MountFault[] {
  const store = type.startsWith('fuse') && [type, source].find((name) => OBJECT_STORE.test(name));
  if (store) {
    const why = 'an object store has no atomic rename, and stores a file only after it has acknowledged it';
    return [{ what: store, why, cure: 'Keep the share on NFS, SMB or GlusterFS.' }];
  }
  return options.flatMap((what) =>
    UNFIT_OPTIONS.filter((unfit) => unfit.type.test(type) && unfit.option.test(what)).map(({ why, cure }) => ({
      what,
      why,
      cure,
    })),
  );
}

export function unfitMount(path: string, { what, why, cure }: MountFault): PathlockError {
  return new PathlockError('BAD_CONFIG', `cannot change files in ${path} safely: it is mounted with ${what}: ${why}`, {
    hint: cure,
    path,
  });
}

/** Explains a failed rename, if its target is a mount point. */
export function mountPointError(path: string): PathlockError | undefined {
  if (mountAt(path)?.mountPoint !== path) return undefined;
  return new PathlockError(
    'WRITE_FAILED',
    `cannot replace ${path}: it is a mount point, as a single-file bind mount is`,
    {
      hint: 'Mount the folder that holds it instead.',
      path,
    },
  );
}
