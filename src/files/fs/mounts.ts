import { relativeTo } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';
import type { OpenFolder } from './open-folder.js';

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

const UNFIT_OPTIONS: [type: RegExp, option: RegExp, why: string, cure: string][] = [
  [/^nfs/, /^nocto$/, 'opening a file does not fetch its latest content', 'Mount it without nocto.'],
  [/^(cifs|smb3)$/, /^cache=(loose|ro|singleclient)$/, 'reads can be stale', 'Mount it with cache=strict.'],
  [/^(cifs|smb3)$/, /^nostrictsync$/, 'a sync does not reach the disk', 'Mount it without nostrictsync.'],
];

/** Some of these call themselves only `fuse`, and give their name as the source. */
const OBJECT_STORE = /^(fuse\.)?(rclone|s3fs|goofys|geesefs|gcsfuse|blobfuse2?|mountpoint-s3|ossfs2?|cosfs|davfs2?)$/;

/** The mount that a real path lies on. `mounts` is the text of proc_mounts(5). */
export function mountAt(path: string, mounts: string): MountEntry | undefined {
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
  return UNFIT_OPTIONS.flatMap(([types, option, why, cure]) =>
    options.filter((what) => types.test(type) && option.test(what)).map((what) => ({ what, why, cure })),
  );
}

export function refuseUnfitMount({ path, mount: { fault } }: OpenFolder): void {
  if (!fault) return;
  const message = `cannot change files in ${path} safely: it is mounted with ${fault.what}: ${fault.why}`;
  throw new PathlockError('BAD_CONFIG', message, { hint: fault.cure, path });
}

/** Explains a failed rename, if its target is a mount point. */
export function mountPointError(path: string, mounts: string): PathlockError | undefined {
  if (mountAt(path, mounts)?.mountPoint !== path) return undefined;
  const message = `cannot replace ${path}: it is a mount point, as a single-file bind mount is`;
  return new PathlockError('WRITE_FAILED', message, { hint: 'Mount the folder that holds it instead.', path });
}
