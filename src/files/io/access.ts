import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { getAttributeSync, listAttributesSync, removeAttributeSync, setAttributeSync } from '@napi-rs/xattr';
import type { FileStat } from '../../share/file-stat.js';
import { ignoring, MAY_NOT } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import type { Phase } from './phases.js';
import { folderOf } from './names.js';

const POSIX_ACL = 'system.posix_acl_access';
const DEFAULT_ACL = 'system.posix_acl_default';
const ACLS = [POSIX_ACL, 'system.nfs4_acl'];
/** These vouch for the old content, and must not pass to the new. */
const TIED_TO_CONTENT = /^security\.(capability|ima|evm)$/;

/**
 * Gives a staged file, still empty and private, the owner, group, mode, ACL and extended attributes of its target.
 * Refuses where what cannot be kept would lock someone out.
 */
export function copyAccess(
  phase: Phase,
  target: string,
  old: FileStat,
  staged: string,
  descriptor: number,
  made: FileStat,
): void {
  const changeOwner = (uid: number, gid: number): boolean =>
    ignoring(MAY_NOT, () => (fs.fchownSync(descriptor, uid, gid), true)) ?? false;
  const keptGroup = made.gid === old.gid || changeOwner(-1, old.gid);
  const keptOwner = made.uid === old.uid || changeOwner(old.uid, -1);
  if (!keptOwner || !keptGroup) refuseLockOut(target, old, keptOwner, keptGroup);

  const names = attributesOf(target).filter((name) => !TIED_TO_CONTENT.test(name));
  const staging = folderOf(staged);
  const inheritsAcl = phase.once(`acl ${staging}`, () => attributesOf(staging).includes(DEFAULT_ACL));
  try {
    if (inheritsAcl && !names.includes(POSIX_ACL) && attributesOf(staged).includes(POSIX_ACL))
      removeAttributeSync(staged, POSIX_ACL);
    for (const name of names) if (!ACLS.includes(name)) copyIfAllowed(target, staged, name);
    for (const name of names) if (ACLS.includes(name)) copyAttribute(target, staged, name);
  } catch (cause) {
    // If the staged file has been evicted, the rename will say so.
    if (!fs.existsSync(staged)) return;
    throw new PathlockError('WRITE_FAILED', `cannot keep the ACL of ${target}: ${messageOf(cause)}`, {
      hint: 'Run this as the owner of the file.',
      path: target,
    });
  }

  const mode = old.mode & (keptOwner && keptGroup ? 0o7777 : 0o777);
  // On NFSv4 a chmod would rewrite the ACL, which has brought the mode with it.
  const current = names.length > 0 ? fs.fstatSync(descriptor).mode : made.mode;
  if ((current & 0o7777) !== mode) fs.fchmodSync(descriptor, mode);
}

function refuseLockOut(target: string, { mode, uid, gid }: FileStat, keptOwner: boolean, keptGroup: boolean): void {
  const [owner = 0, group = 0, others = 0] = [6, 3, 0].map((shift) => (mode >> shift) & 0o6);
  const leftToOwner = (): number => (keptGroup && group !== others && isInGroup(uid, gid) ? group : others);
  if (!keptOwner && owner & 0o2) fs.accessSync(target, fs.constants.W_OK);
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
function isInGroup(uid: number, gid: number): boolean {
  if (!groupsOf.has(uid)) {
    const id = spawnSync('id', ['-G', String(uid)], { encoding: 'utf8' });
    groupsOf.set(uid, id.status === 0 ? id.stdout.trim().split(' ') : undefined);
  }
  return groupsOf.get(uid)?.includes(String(gid)) ?? true;
}

function attributesOf(file: string): string[] {
  try {
    return listAttributesSync(file);
  } catch {
    // The filesystem has none.
    return [];
  }
}

function copyAttribute(from: string, to: string, name: string): void {
  const value = getAttributeSync(from, name);
  if (value) setAttributeSync(to, name, value);
}

function copyIfAllowed(from: string, to: string, name: string): void {
  try {
    copyAttribute(from, to, name);
  } catch {
    // Labels and the filesystem's own attributes are not every user's to set.
  }
}
