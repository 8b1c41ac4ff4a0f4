import { statAtPath } from '../../files/lookups.js';
import type { OpenShare } from '../../files/open-share.js';
import { isFolder } from '../../share/file-stat.js';
import { hasJobFor, hasSucceededSince } from '../history/queries.js';
import { startsWith, Version } from '../version.js';
import { findRole, readSameInode, type RetiredRow } from './retired-files.js';

/**
 * What becomes of a retired file that has changed.
 * - `put back`: it is a new version for its rule.
 * - `keep apart`: it gets a name that no rule takes.
 * - `leave`: the change is no late write of this delivery, and is safe under another name.
 * - `leave and warn`: the same, where someone may expect the rule to act.
 * - `wait`: it is looked at again later.
 */
export type Judgement = 'put back' | 'keep apart' | 'leave' | 'leave and warn' | 'wait';

export async function judgeChange(share: OpenShare, row: RetiredRow): Promise<Judgement> {
  // A folder is retired only in the place of its deletion.
  if (isFolder(row.file.stat)) return 'put back';
  const role = await findRole(share.database, row.id);
  const occupant = (await statAtPath(share.tree, row.path))?.exactIno;
  // A rewrite that never landed has left the file at its path, where its rule sees the change for itself.
  if (role === 'outdated' || (row.rewrites.length > 0 && occupant === row.file.stat.exactIno)) return 'leave';
  const late = role === 'own' ? await Version.open(share, row.file.place) : undefined;
  if (!late) return 'wait';
  try {
    const isOccupied = occupant !== undefined && occupant !== late.content.stat.exactIno;
    return await (row.file.note === undefined
      ? judgeDone(share, row, late)
      : judgeFailed(share, row, late, isOccupied));
  } finally {
    await late.close();
  }
}

/** What adds to the handled content is a late write. Anything else may be an edit through another of the file's names. */
async function judgeDone(share: OpenShare, row: RetiredRow, late: Version): Promise<Judgement> {
  const { digest, stat, memories = [] } = row.file;
  if (await startsWith(late.content, { digest, bytes: stat.size })) return 'put back';
  const { archived, all } = await countOwnNames(share, row, late);
  // Someone who delivers by a hard link may go on to use the file for something else.
  if (row.file.wasLinked && late.content.stat.nlink > all) return 'leave';
  // A second merge of the whole file would double its records.
  return archived > 0 && memories.some(({ handled }) => handled?.bytes) ? 'leave and warn' : 'put back';
}

/** A later delivery of the name may be this very file, mended and copied, and its result must stand in any case. */
async function judgeFailed(share: OpenShare, row: RetiredRow, late: Version, isOccupied: boolean): Promise<Judgement> {
  const { database } = share;
  const isLaterUnderWay = isOccupied || (await hasJobFor(database, row.ruleId, row.path));
  if (await hasSucceededSince(database, row.ruleId, row.path, row.retiredAt))
    return (await countOwnNames(share, row, late)).archived > 0 ? 'leave' : 'keep apart';
  return isLaterUnderWay && !row.isExpired ? 'wait' : 'put back';
}

/** The names that rules have given the inode, and that it still has. */
async function countOwnNames(
  { database, info, tree }: OpenShare,
  row: RetiredRow,
  late: Version,
): Promise<{ archived: number; all: number }> {
  const files = (await readSameInode(database, info.id, row.inode)).map(({ file }) => file);
  const count = async (paths: string[]): Promise<number> => {
    const stats = await Promise.all([...new Set(paths)].map((path) => statAtPath(tree, path)));
    return stats.filter((stat) => stat?.exactIno === late.content.stat.exactIno).length;
  };
  const archives = files.flatMap(({ archivedAs }) => archivedAs ?? []);
  return { archived: await count(archives), all: await count([...archives, ...files.map(({ place }) => place)]) };
}
