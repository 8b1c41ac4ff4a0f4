import fs from 'node:fs';
import { setAttributeSync } from '@napi-rs/xattr';
import { hasSameRights, othersMayWrite } from '../../share/file-stat.js';
import { ignoring, MAY_NOT } from '../../support/errno.js';
import { listAttributes, NFS4_ACL, POSIX_ACL, readAttribute } from './attributes.js';
import { at, type Folder, statAt, statOpen } from './folder.js';
import { copyOwner } from './owner.js';

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW } = fs.constants;

// A POSIX ACL as Linux stores it: a version, then entries of a tag, permissions and an id, sorted by tag and id.
const [ACL_VERSION, HEADER_BYTES, ENTRY_BYTES, NO_ID] = [2, 4, 8, 0xffffffff];
const [OWNER, NAMED_USER, GROUP, NAMED_GROUP, MASK, OTHER] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20];
type AclEntry = [tag: number, id: number, permissions: number];

/** Makes a folder that the same users may write in as in its parent, so that each of them can evict from it. */
export function makeFolderLikeParent(parent: Folder, name: string): void {
  const wanted = parent.stat;
  fs.mkdirSync(at(parent, name), wanted.mode & 0o1755);
  // An open costs two requests, and most folders are right as they are made.
  const first = othersMayWrite(wanted) ? undefined : statAt(parent, name);
  if (first && hasSameRights(first, wanted)) return;
  const descriptor = fs.openSync(at(parent, name), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  try {
    const made = statOpen(descriptor);
    // Someone may have renamed an existing private folder to this name, to have us open it up.
    if (made.mtimeMs < wanted.ctimeMs && fs.readdirSync(at({ descriptor })).length > 0) return;
    const { keptOwner, keptGroup } = copyOwner(wanted, made, descriptor);
    // Our own group must not get the rights of the parent's.
    const mode = keptGroup ? wanted.mode & 0o7777 : (wanted.mode & 0o7707) | ((wanted.mode & 0o7) << 3);
    if ((made.mode & 0o7777) !== mode) ignoring(MAY_NOT, () => fs.fchmodSync(descriptor, mode));
    if (othersMayWrite(wanted)) copyAcl(parent, at({ descriptor }), keptOwner, keptGroup);
  } finally {
    fs.closeSync(descriptor);
  }
}

function copyAcl(parent: Folder, to: string, keptOwner: boolean, keptGroup: boolean): void {
  try {
    const names = listAttributes(at(parent));
    if (names.includes(NFS4_ACL)) {
      // Its entries for "the group" would apply to ours.
      if (keptGroup) setAttributeSync(to, NFS4_ACL, readAttribute(at(parent), NFS4_ACL));
      return;
    }
    const { mode, uid, gid } = parent.stat;
    const acl = names.includes(POSIX_ACL) ? parseAcl(readAttribute(at(parent), POSIX_ACL)) : undefined;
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
    setAttributeSync(to, POSIX_ACL, formatAcl([...entries, [OTHER, NO_ID, other]]));
  } catch {
    // Without the ACL the folder is open to fewer users, never to more. One who is shut out is told so.
  }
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
