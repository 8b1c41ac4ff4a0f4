import { execFile } from 'node:child_process';
import { constants } from 'node:fs';
import { type FileStat, isSameFile, type LiveStat, othersMayWrite } from '../../share/file-stat.js';
import { allowing, errnoOf, MAY_NOT, NO_HARD_LINKS, succeeds, vanished } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import { type Attributes, DEFAULT_ACL, listAttributes, NFS4_ACL, POSIX_ACL, readAttributes } from './attributes.js';
import { type Entry, type Folder, pathOf } from './folder.js';
import type { Fs } from './fs.js';
import type { OpenFile } from './open-file.js';
import { READING } from './open-folder.js';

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

/** A file that we have just created, and that is no more open than the old one. */
export interface NewFile extends Entry {
  file: OpenFile;
  stat: LiveStat;
}

/** Gives a new file the owner, group, mode, ACL and extended attributes of an old one, or refuses. */
export async function copyAccess(old: ExistingFile, made: NewFile): Promise<void> {
  const { keptOwner, keptGroup } = await copyOwner(old.stat, made);
  if (!keptOwner || !keptGroup) await refuseLockOut(old, keptOwner, keptGroup);

  const copied = await copyAttributes(old, made).catch(async (cause: unknown) => {
    if (errnoOf(cause) !== undefined || cause instanceof PathlockError) throw cause;
    // The library's errors have no errno. If either file has lost its name, these calls say so with one.
    for (const { folder, name } of [made, old]) await (await folder.open(name, READING)).closeQuietly();
    throw new PathlockError('WRITE_FAILED', `cannot keep the access rights of ${pathOf(old)}: ${messageOf(cause)}`, {
      hint: 'Run this as the owner of the file.',
      path: pathOf(old),
    });
  });

  const mode = old.stat.mode & (keptOwner && keptGroup ? 0o7777 : 0o777);
  // On NFSv4 a chmod would rewrite the ACL, which has brought the mode with it.
  const acl = copied?.get(NFS4_ACL);
  const outcome = acl && `${made.stat.dev}:${mode}:${acl.toString('base64')}`;
  if (outcome && outcome === aclThatGaveMode) return;
  const current = copied ? await made.file.stat() : made.stat;
  if ((current.mode & 0o7777) === mode) aclThatGaveMode = outcome;
  else await made.folder.fs.fchmod(made.file.descriptor, mode);
}

/** A server derives the same mode from the same ACL every time, so asking it once is enough. */
let aclThatGaveMode: string | null | undefined;

/** Gives a new file or folder the owner and group of another, as far as this user may. Tells which of the two it has now. */
export async function copyOwner(
  wanted: FileStat,
  { folder, file, stat }: Omit<NewFile, 'name'>,
): Promise<{ keptOwner: boolean; keptGroup: boolean }> {
  const change = (uid: number, gid: number): Promise<boolean> =>
    succeeds(MAY_NOT, folder.fs.fchown(file.descriptor, uid, gid));
  const keptGroup = stat.gid === wanted.gid || (await change(-1, wanted.gid));
  const keptOwner = stat.uid === wanted.uid || (await change(wanted.uid, -1));
  return { keptOwner, keptGroup };
}

/** Gives nothing if the new file has not been touched. */
async function copyAttributes(old: ExistingFile, made: NewFile): Promise<Attributes | undefined> {
  const { fs } = made.folder;
  const from = old.folder.at(old.name);
  await made.folder.copyHiddenAccess?.(from, made.folder.at(made.name));
  const attributes = old.attributes ?? (await readAttributes(old.folder.fs, from));
  const mayInherit = !ACLS.some((name) => attributes.has(name)) && !made.folder.copyHiddenAccess;
  const dropsInherited = mayInherit && (await listAttributes(fs, made.folder.at())).includes(DEFAULT_ACL);
  if (attributes.size === 0 && !dropsInherited) return undefined;
  await withSafeName(made, async (to) => {
    if (dropsInherited && (await listAttributes(fs, to)).includes(POSIX_ACL)) await fs.removeAttribute(to, POSIX_ACL);
    // An ACL comes last, since it may take away our right to set the others.
    for (const [name, value] of attributes) if (!ACLS.includes(name)) await copyAttribute(fs, to, name, value);
    for (const [name, value] of attributes) if (ACLS.includes(name)) await copyAttribute(fs, to, name, value);
  });
  return attributes;
}

async function copyAttribute(fs: Fs, to: string, name: string, value: Buffer | null): Promise<void> {
  try {
    if (!value) throw new Error(`its attribute ${name} cannot be read`);
    // A security label is often right already, and may not be ours to set.
    if (!name.startsWith('security.') || !(await fs.getAttribute(to, name))?.equals(value))
      await fs.setAttribute(to, name, value);
  } catch (error) {
    if (ACLS.includes(name) || !INTERNAL.test(name)) throw error;
  }
}

/**
 * Attributes can be set only by name. Where others may write, they could move a private file of ours to that name and
 * have it opened up. So the new file gets a second name in a folder that only we can change.
 */
async function withSafeName({ folder, name, stat }: NewFile, use: (location: string) => Promise<void>): Promise<void> {
  if (!othersMayWrite(folder.stat) || folder.copyHiddenAccess) return use(folder.at(name));
  await folder.fs.mkdir(folder.at(name + PRIVATE), 0o700);
  using own = await folder.subfolder(name + PRIVATE);
  if (!own) throw vanished(name);
  try {
    const place: Folder = (await succeeds(NO_HARD_LINKS, folder.link(name, { folder: own, name }))) ? own : folder;
    if (own.stat.uid !== stat.uid || !isSameFile(stat, await place.statOf(name)))
      throw new Error('its staged file was swapped');
    await use(place.at(name));
  } finally {
    await allowing(['EACCES', 'EBUSY'], own.unlinkIfThere(name));
    await folder.removeIfEmpty(name + PRIVATE);
  }
}

async function refuseLockOut(old: ExistingFile, keptOwner: boolean, keptGroup: boolean): Promise<void> {
  const { mode, uid, gid } = old.stat;
  const target = pathOf(old);
  const [owner = 0, group = 0, others = 0] = [6, 3, 0].map((shift) => (mode >> shift) & 0o6);
  const leftToOwner = keptGroup && group !== others && (await isInGroup(uid, gid)) ? group : others;
  if (!keptOwner && owner & 0o2) await old.folder.fs.access(old.folder.at(old.name), constants.W_OK);
  const loser =
    !keptGroup && group !== others
      ? `group (gid ${gid})`
      : !keptOwner && uid !== 0 && owner & ~leftToOwner
        ? `owner (uid ${uid})`
        : undefined;
  if (loser === undefined) return;
  throw new PathlockError('WRITE_FAILED', `replacing ${target} as this user would lock out its ${loser}`, {
    hint: 'Run this as its owner, or put both users in its group and make it group-writable (chmod g+rw).',
    path: target,
  });
}

const groupsOf = new Map<number, Promise<string[] | undefined>>();

/** A user whom this host does not know is taken to be in the group of their own file. */
export async function isInGroup(uid: number, gid: number): Promise<boolean> {
  const ask = (resolve: (groups?: string[]) => void): unknown =>
    execFile('id', ['-G', String(uid)], (error, output) => resolve(error ? undefined : output.trim().split(' ')));
  if (!groupsOf.has(uid)) groupsOf.set(uid, new Promise(ask));
  return (await groupsOf.get(uid))?.includes(String(gid)) ?? true;
}
