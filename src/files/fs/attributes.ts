import { constants } from 'node:os';
import { together } from '../../support/async.js';
import { messageOf } from '../../support/errors.js';
import type { Fs } from './fs.js';

export const POSIX_ACL = 'system.posix_acl_access';
export const DEFAULT_ACL = 'system.posix_acl_default';
export const NFS4_ACL = 'system.nfs4_acl';

/** These vouch for the old content, and must not pass to the new. */
const TIED_TO_CONTENT = /^security\.(capability|ima|evm)$/;

/** A value that cannot be read is null. */
export type Attributes = Map<string, Buffer | null>;

/** The library gives an errno only in its message. 524 is the kernel's own ENOTSUPP. */
const UNSUPPORTED = new RegExp(`os error (${constants.errno.ENOTSUP}|${constants.errno.ENOSYS}|524)\\b`);

/** The names of the extended attributes that a new version has to get. */
export function listAttributes(fs: Fs, location: string): Promise<string[]> {
  return fs.listAttributes(location).then(
    (names) => names.filter((name) => !TIED_TO_CONTENT.test(name)),
    (error: unknown) => (UNSUPPORTED.test(messageOf(error)) ? [] : Promise.reject(error)),
  );
}

export async function readAttributes(fs: Fs, location: string): Promise<Attributes> {
  const names = await listAttributes(fs, location);
  return new Map(await together(names.map(async (name) => [name, await fs.getAttribute(location, name)] as const)));
}
