import { type LiveStat, othersMayWrite } from '../../share/file-stat.js';
import { systemError } from '../../support/errno.js';
import { isInGroup } from '../fs/access.js';
import { listAttributes, NFS4_ACL, POSIX_ACL } from '../fs/attributes.js';
import type { Entry, Folder } from '../fs/folder.js';
import { mayReplace } from './record-files.js';

// What has to hold before a file is written in place, where a rename's own checks do not protect it.

/** No more than its record has just found room for. */
const BLOCK_BYTES = 4096;

/** Whether the owner of a staged file could write the target, so that others may do it on their behalf. */
export async function mayAppend(staged: LiveStat, target: Entry, stat: LiveStat): Promise<boolean> {
  if (staged.uid === stat.uid) return true;
  if (!(await mayReplace(staged.uid, target)) || (staged.mode & 0o777) !== (stat.mode & 0o777)) return false;
  // With an ACL, the mode does not tell who may write.
  const attributes = await listAttributes(target.folder.fs, target.folder.at(target.name));
  if (attributes.includes(POSIX_ACL) || attributes.includes(NFS4_ACL)) return false;
  const isMember = staged.gid === stat.gid && (await isInGroup(staged.uid, stat.gid));
  return (stat.mode & (isMember ? 0o020 : 0o002)) !== 0;
}

/**
 * Whether a file's name may be a link that someone has made to have us write where they may not. It is not if all who
 * can make names in its folder may write the file anyway.
 */
export async function mayBePlanted({ folder, name }: Entry, stat: LiveStat): Promise<boolean> {
  if (stat.nlink <= 1 || (stat.mode & 0o022) === 0o022) return false;
  const { uid, gid, mode } = folder.stat;
  if (![0, stat.uid, process.geteuid?.()].includes(uid)) return true;
  if (!othersMayWrite(folder.stat)) return false;
  if (mode & 0o002 || gid !== stat.gid || !(stat.mode & 0o020)) return true;
  const attributes = await Promise.all([folder.at(), folder.at(name)].map((each) => listAttributes(folder.fs, each)));
  return attributes.flat().includes(POSIX_ACL);
}

/** A committed append has to be finished, so one that would fill the volume halfway is refused before. */
export async function assertRoom(folder: Folder, bytes: number): Promise<void> {
  if (bytes <= BLOCK_BYTES) return;
  const { blocks, bsize, bfree, bavail } = await folder.fs.statfs(folder.at());
  const free = bsize * (process.geteuid?.() === 0 && folder.isLocal ? bfree : bavail);
  // Some FUSE filesystems report no sizes at all.
  if (blocks > 0 && free < bytes) throw systemError('ENOSPC', `there is no room for ${bytes} more bytes`);
}
