import { constants } from 'node:fs';
import { hasSameRights, othersMayWrite } from '../../share/file-stat.js';
import { ignore } from '../../support/async.js';
import { allowing, MAY_NOT } from '../../support/errno.js';
import { copyOwner } from './access.js';
import { listAttributes, NFS4_ACL, POSIX_ACL, readAttributes } from './attributes.js';
import type { Folder } from './folder.js';

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW } = constants;

// A POSIX ACL as Linux stores it: a version, then entries of a tag, permissions and an id, sorted by tag and id.
const [ACL_VERSION, HEADER_BYTES, ENTRY_BYTES, NO_ID] = [2, 4, 8, 0xffffffff];
const [OWNER, NAMED_USER, GROUP, NAMED_GROUP, MASK, OTHER] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20];
type AclEntry = [tag: number, id: number, permissions: number];

/**
 * Makes a folder that the same users may write in as in its parent, so that each of them can evict from it. Users who
 * may not list or enter `limit` are left out.
 */
export async function makeFolderLikeParent(parent: Folder, name: string, limit?: Folder): Promise<void> {
  const { fs } = parent;
  const wanted = limit ? { ...parent.stat, mode: await modeWithin(parent, limit) } : parent.stat;
  await fs.mkdir(parent.at(name), wanted.mode & 0o1755);
  // An open costs two requests, and most folders are right as they are made.
  const first = othersMayWrite(wanted) ? undefined : await parent.statOf(name);
  if (first && hasSameRights(first, wanted)) return;
  await using file = await parent.open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  const [made, location] = [await file.stat(), `/proc/self/fd/${file.descriptor}/.`];
  // Someone may have renamed an existing private folder to this name, to have us open it up.
  if (made.mtimeMs < wanted.ctimeMs && (await fs.readdir(location)).length > 0) return;
  const { keptOwner, keptGroup } = await copyOwner(wanted, { folder: parent, file, stat: made });
  // Our own group must not get the rights of the parent's.
  const mode = keptGroup ? wanted.mode & 0o7777 : (wanted.mode & 0o7707) | ((wanted.mode & 0o7) << 3);
  if ((made.mode & 0o7777) !== mode) await allowing(MAY_NOT, fs.fchmod(file.descriptor, mode));
  // Without the ACL the folder is open to fewer users, never to more. One who is shut out is told so.
  if (othersMayWrite(wanted) && wanted.mode === parent.stat.mode)
    await copyAcl(parent, location, keptOwner, keptGroup).catch(ignore);
}

/** The parent's mode, less the rights of its group and of others where `limit` is closed to some of those users. */
async function modeWithin(parent: Folder, limit: Folder): Promise<number> {
  const [{ mode, gid }, closed] = [parent.stat, limit.stat];
  const rightsLike = (bits: number): number => (bits & 0o1 ? (bits & 0o4) | 0o3 : 0);
  const [group, others] = [rightsLike(closed.mode >> 3), rightsLike(closed.mode)];
  if ((group & others) === 0o7) return mode;
  // With an ACL, the group bits stand for other users too.
  const attributes = await Promise.all([parent, limit].map((each) => listAttributes(each.fs, each.at())));
  const isSameGroup = gid === closed.gid && !attributes.flat().includes(POSIX_ACL);
  return (mode & ~0o77) | (mode & (isSameGroup ? (group << 3) | others : (group & others) * 0o11));
}

async function copyAcl(parent: Folder, to: string, keptOwner: boolean, keptGroup: boolean): Promise<void> {
  const attributes = await readAttributes(parent.fs, parent.at());
  const [nfs4, posix] = [attributes.get(NFS4_ACL), attributes.get(POSIX_ACL)];
  // Its entries for "the group" would apply to ours.
  if (nfs4 && keptGroup) await parent.fs.setAttribute(to, NFS4_ACL, nfs4);
  if (attributes.has(NFS4_ACL) || posix === null) return;
  const { mode, uid, gid } = parent.stat;
  const acl = posix && parseAcl(posix);
  const isOpenToAll = (mode & 0o7) === 0o7;
  if (!acl && (isOpenToAll || (keptOwner && keptGroup))) return;
  // With an ACL, the group bits of the mode are its mask.
  const [owner, mask, other] = [(mode >> 6) & 7, (mode >> 3) & 7, mode & 7];
  const group = mask & (acl?.find(([tag]) => tag === GROUP)?.[2] ?? 7);
  const named = (acl ?? []).filter(([tag]) => tag === NAMED_USER || tag === NAMED_GROUP);
  const entries = named.map(([tag, id, permissions]): AclEntry => [tag, id, permissions & mask]);
  if (!keptOwner) entries.push([NAMED_USER, uid, owner]);
  if (!keptGroup) entries.push([NAMED_GROUP, gid, group]);
  entries.push([OWNER, NO_ID, owner], [GROUP, NO_ID, keptGroup ? group : other], [MASK, NO_ID, 7]);
  await parent.fs.setAttribute(to, POSIX_ACL, formatAcl([...entries, [OTHER, NO_ID, other]]));
}

function parseAcl(bytes: Buffer): AclEntry[] {
  return Array.from({ length: (bytes.length - HEADER_BYTES) / ENTRY_BYTES }, (_, index) => {
    const offset = HEADER_BYTES + index * ENTRY_BYTES;
    return [bytes.readUInt16LE(offset), bytes.readUInt32LE(offset + 4), bytes.readUInt16LE(offset + 2)];
  });
}

/** Of two entries for one user or group, the later counts. */
function formatAcl(entries: AclEntry[]): Buffer {
  const distinct = [...new Map(entries.map((entry) => [`${entry[0]}:${entry[1]}`, entry])).values()];
  const bytes = Buffer.alloc(HEADER_BYTES + distinct.length * ENTRY_BYTES);
  let offset = bytes.writeUInt32LE(ACL_VERSION);
  for (const [tag, id, permissions] of distinct.sort((a, b) => a[0] - b[0] || a[1] - b[1]))
    offset = bytes.writeUInt32LE(id, bytes.writeUInt16LE(permissions, bytes.writeUInt16LE(tag, offset)));
  return bytes;
}
