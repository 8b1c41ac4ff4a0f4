import { constants } from 'node:os';
import { getAttributeSync, listAttributesSync } from '@napi-rs/xattr';
import { messageOf } from '../../support/errors.js';

export const POSIX_ACL = 'system.posix_acl_access';
export const DEFAULT_ACL = 'system.posix_acl_default';
export const NFS4_ACL = 'system.nfs4_acl';

/** These vouch for the old content, and must not pass to the new. */
const TIED_TO_CONTENT = /^security\.(capability|ima|evm)$/;

/** Each extended attribute that a new version has to get, with its value if that can be read. */
export type Attributes = Map<string, Uint8Array | undefined>;

/** The library gives an errno only in its message. 524 is the kernel's own ENOTSUPP. */
const UNSUPPORTED = new RegExp(`os error (${constants.errno.ENOTSUP}|${constants.errno.ENOSYS}|524)\\b`);

function isUnsupported(error: unknown): boolean {
  return UNSUPPORTED.test(messageOf(error));
}

/** The names of a file's extended attributes. Like every call of the library, it does not follow a final symlink. */
export function listAttributes(location: string): string[] {
  try {
    return listAttributesSync(location);
  } catch (error) {
    if (isUnsupported(error)) return [];
    throw error;
  }
}

export const unreadable = (name: string): Error => new Error(`its attribute ${name} cannot be read`);

/** For a name that was listed. The library turns every error into null. */
export function readAttribute(location: string, name: string): Buffer {
  const value = getAttributeSync(location, name);
  if (!value) throw unreadable(name);
  return value;
}

export function readAttributes(location: string): Attributes {
  const names = listAttributes(location).filter((name) => !TIED_TO_CONTENT.test(name));
  return new Map(names.map((name) => [name, getAttributeSync(location, name) ?? undefined]));
}
