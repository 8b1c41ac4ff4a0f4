import { statAtPath } from '../../files/lookups.js';
import type { OpenShare } from '../../files/open-share.js';
import { isFolder } from '../../share/file-stat.js';
import { BundleVersion } from '../bundle-version.js';
import { hasJobFor, hasSucceededSince } from '../history/queries.js';
import { Version } from '../version.js';
import { findRole, readSameInode, type RetiredRow } from './retired-files.js';

/**
 * What becomes of a retired file that has changed.
 * - `put back`: it is a new version for its rule.
 * - `keep apart`: it gets a name that no rule takes.
 * - `leave`: the change is no late write of this delivery. It stays under the name through which it was made.
 * - `leave and warn`: the same, where someone may expect the rule to act.
 * - `wait`: it is looked at again later.
 */
export type Judgement = 'put back' | 'keep apart' | 'leave' | 'leave and warn' | 'wait';

export async function judgeChange(share: OpenShare, row: RetiredRow): Promise<Judgement> {
  const { stat, place, archivedAs, note } = row.file;
  const isBundle = isFolder(stat);
  // Nobody but its writer can reach a folder that has been deleted.
  if (isBundle && archivedAs === undefined) return 'put back';
  const role = isBundle ? 'own' : await findRole(share.database, row.id);
  const occupant = (await statAtPath(share.tree, row.path))?.exactIno;
  // A rewrite that never landed has left the file at its path, where its rule sees the change for itself.
  if (role === 'outdated' || (row.rewrites.length > 0 && occupant === stat.exactIno)) return 'leave';
  const late =
    role === 'own' ? await (isBundle ? BundleVersion.find(share, place) : Version.open(share, place)) : undefined;
  if (!late) return 'wait';
  try {
    if (note === undefined) return await judgeDone(share, row, late);
    // Someone who mends a failed folder may have several files to change, and retries it when that is done.
    if (isBundle && !(await late.continues(row.file))) return 'leave';
    return await judgeFailed(share, row, late, occupant !== undefined && occupant !== late.content.stat.exactIno);
  } finally {
    await late.close();
  }
}

/** Where a person can reach the file by a name, only a change that continues what was handled is taken for a late write. */
async function judgeDone(share: OpenShare, row: RetiredRow, late: Version): Promise<Judgement> {
  const { archived, all, wasDeleted } = await countOwnNames(share, row, late);
  const hasOtherName = late.content.stat.nlink > all;
  const wasInArchive = row.file.archivedAs !== undefined && (archived > 0 || !(await isArchivedAsCopy(share, row)));
  // Whoever has moved it out of its archive has taken it over.
  if (wasInArchive && archived === 0 && hasOtherName && !wasDeleted) return 'leave and warn';
  if (await late.continues(row.file)) return 'put back';
  // Someone who delivers by a hard link may go on to use the file for something else. If it has grown, the link may as
  // well be a snapshot's, and the change that of a late writer who has also filled in a header.
  if (hasOtherName && row.file.wasLinked && late.content.stat.size <= row.file.stat.size) return 'leave';
  return wasInArchive || hasOtherName ? 'leave and warn' : 'put back';
}

/** An archive on another volume has a copy, which no change of the retired file reaches. */
async function isArchivedAsCopy(share: OpenShare, { file }: RetiredRow): Promise<boolean> {
  return (await (await Version.open(share, file.archivedAs!))?.digestAndClose()) === file.digest;
}

/** A later delivery of the name may be this very file, mended and copied, and its result must stand in any case. */
async function judgeFailed(share: OpenShare, row: RetiredRow, late: Version, isOccupied: boolean): Promise<Judgement> {
  const { database } = share;
  const isLaterUnderWay = isOccupied || (await hasJobFor(database, row.ruleId, row.path));
  if (await hasSucceededSince(database, row.ruleId, row.path, row.retiredAt))
    return (await countOwnNames(share, row, late)).archived > 0 ? 'leave' : 'keep apart';
  return isLaterUnderWay && !row.isExpired ? 'wait' : 'put back';
}

/** The names that rules have given the inode, and that it still has. `wasDeleted`: one of those rules has deleted it. */
async function countOwnNames(
  { database, info, tree }: OpenShare,
  row: RetiredRow,
  late: Version,
): Promise<{ archived: number; all: number; wasDeleted: boolean }> {
  const files = (await readSameInode(database, info.id, row.inode)).map(({ file }) => file);
  const count = async (paths: string[]): Promise<number> => {
    const stats = await Promise.all([...new Set(paths)].map((path) => statAtPath(tree, path)));
    return stats.filter((stat) => stat?.exactIno === late.content.stat.exactIno).length;
  };
  const archives = files.flatMap(({ archivedAs }) => archivedAs ?? []);
  const all = await count([...archives, ...files.map(({ place }) => place)]);
  return { archived: await count(archives), all, wasDeleted: archives.length < files.length };
}
