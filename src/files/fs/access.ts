import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { getAttributeSync, removeAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import { type FileStat, isSameFile, type LiveStat, othersMayWrite } from '../../share/file-stat.js';
import { asBuffer } from '../../support/bytes.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { errnoOf, ignoring, NO_HARD_LINKS } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import {
  type Attributes,
  DEFAULT_ACL,
  listAttributes,
  NFS4_ACL,
  POSIX_ACL,
  readAttributes,
  unreadable,
} from './attributes.js';
import { driverOf } from './drivers.js';
import { at, type Entry, openFolder, pathOf, removeIfEmpty, statAt, statOpen, unlinkIfThere } from './folder.js';
import { READING } from './local.js';
import { copyOwner } from './owner.js';

/** The suffix of the folder in which a new file gets its attributes. */
export const PRIVATE = '.private';

const ACLS = [POSIX_ACL, NFS4_ACL];
/** These belong to the filesystem itself, which may refuse to show or set them. */
const INTERNAL = /^(trusted|system|btrfs|glusterfs|ceph|lustre)\./;

export interface ExistingFile extends Entry {
  stat: FileStat;
  /** Present if they have been read already. */
  attributes?: Attributes | undefined;
}

/** A file that we have just created, still empty and private. */
export interface NewFile extends Entry {
  descriptor: number;
  stat: LiveStat;
}

/** Gives a new file the owner, group, mode, ACL and extended attributes of an old one, or refuses. */
export function copyAccess(old: ExistingFile, made: NewFile): void {
  const { keptOwner, keptGroup } = copyOwner(old.stat, made.stat, made.descriptor);
  if (!keptOwner || !keptGroup) refuseLockOut(old, keptOwner, keptGroup);

  let copied: Attributes | undefined;
  try {
    copied = copyAttributes(old, made);
  } catch (cause) {
    if (errnoOf(cause) !== undefined) throw cause;
    // The library's errors have no errno. If either file has lost its name, these calls say so with one.
    for (const { folder, name } of [made, old]) fs.closeSync(fs.openSync(at(folder, name), READING));
    throw new PathlockError('WRITE_FAILED', `cannot keep the access rights of ${pathOf(old)}: ${messageOf(cause)}`, {
      hint: 'Run this as the owner of the file.',
      path: pathOf(old),
    });
  }

  const mode = old.stat.mode & (keptOwner && keptGroup ? 0o7777 : 0o777);
  // On NFSv4 a chmod would rewrite the ACL, which has brought the mode with it.
  const acl = copied?.get(NFS4_ACL);
  const outcome = acl && `${made.stat.dev}:${mode}:${asBuffer(acl).toString('base64')}`;
  if (outcome && outcome === aclThatGaveMode) return;
  const current = copied ? statOpen(made.descriptor).mode : made.stat.mode;
  if ((current & 0o7777) === mode) aclThatGaveMode = outcome;
  else fs.fchmodSync(made.descriptor, mode);
}

/** A server derives the same mode from the same ACL every time, so asking it once is enough. */
let aclThatGaveMode: string | undefined;

/** Gives nothing if the new file has not been touched. */
function copyAttributes(old: ExistingFile, made: NewFile): Attributes | undefined {
  const from = at(old.folder, old.name);
  driverOf(made.folder).copyHiddenAccess?.(from, at(made.folder, made.name));
  const attributes = old.attributes ?? readAttributes(from);
  const hasAcl = ACLS.some((name) => attributes.has(name));
  const dropsInherited = !hasAcl && listAttributes(at(made.folder)).includes(DEFAULT_ACL);
  if (attributes.size === 0 && !dropsInherited) return undefined;
  withSafeName(made, (to) => {
    if (dropsInherited && listAttributes(to).includes(POSIX_ACL)) removeAttributeSync(to, POSIX_ACL);
    // An ACL comes last, since it may take away our right to set the others.
    for (const [name, value] of attributes) if (!ACLS.includes(name)) copyAttribute(to, name, value);
    for (const [name, value] of attributes) if (ACLS.includes(name)) copyAttribute(to, name, value);
  });
  return attributes;
}

function copyAttribute(to: string, name: string, value: Uint8Array | undefined): void {
  try {
    if (!value) throw unreadable(name);
    // A security label is often right already, and may not be ours to set.
    if (!name.startsWith('security.') || !getAttributeSync(to, name)?.equals(value))
      setAttributeSync(to, name, asBuffer(value));
  } catch (error) {
    if (ACLS.includes(name) || !INTERNAL.test(name)) throw error;
  }
}

/**
 * Attributes can be set only by name. Where others may write, they could move a private file of ours to that name and
 * have it opened up. So the new file gets a second name in a folder that only we can change.
 */
function withSafeName(made: NewFile, use: (location: string) => void): void {
  const { folder, name } = made;
  if (!othersMayWrite(folder.stat) || driverOf(folder).copyHiddenAccess) return use(at(folder, name));
  fs.mkdirSync(at(folder, name + PRIVATE), 0o700);
  const own = openFolder(at(folder, name + PRIVATE), folder.path, folder.filesystem);
  try {
    const isLinked = ignoring(NO_HARD_LINKS, () => (fs.linkSync(at(folder, name), at(own, name)), true));
    const place = isLinked ? own : folder;
    if (own.stat.uid !== made.stat.uid || !isSameFile(made.stat, statAt(place, name)))
      throw new Error('its staged file was swapped');
    use(at(place, name));
  } finally {
    ignoring(['EACCES', 'EBUSY'], () => unlinkIfThere(own, name));
    closeQuietly(own.descriptor);
    removeIfEmpty(folder, name + PRIVATE);
  }
}

function refuseLockOut(old: ExistingFile, keptOwner: boolean, keptGroup: boolean): void {
  const { mode, uid, gid } = old.stat;
  const target = pathOf(old);
  const [owner = 0, group = 0, others = 0] = [6, 3, 0].map((shift) => (mode >> shift) & 0o6);
  const leftToOwner = (): number => (keptGroup && group !== others && isInGroup(uid, gid) ? group : others);
  if (!keptOwner && owner & 0o2) fs.accessSync(at(old.folder, old.name), fs.constants.W_OK);
  const loser =
    !keptGroup && group !== others
      ? `group (gid ${gid})`
      : !keptOwner && uid !== 0 && owner & ~leftToOwner()
        ? `owner (uid ${uid})`
        : undefined;
  if (loser === undefined) return;
  throw new PathlockError('WRITE_FAILED', `replacing ${target} as this user would lock out its ${loser}`, {
    hint: 'Run this as its owner, or put both users in its group and make it group-writable (chmod g+rw).',
    path: target,
  });
}

const groupsOf = new Map<number, string[] | undefined>();

/** A user whom this host does not know is taken to be in the group of their own file. */
export function isInGroup(uid: number, gid: number): boolean {
  if (!groupsOf.has(uid)) {
    const id = spawnSync('id', ['-G', String(uid)], { encoding: 'utf8' });
    groupsOf.set(uid, id.status === 0 ? id.stdout.trim().split(' ') : undefined);
  }
  return groupsOf.get(uid)?.includes(String(gid)) ?? true;
}
