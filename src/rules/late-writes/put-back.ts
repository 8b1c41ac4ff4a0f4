import { Selector } from '../../config/selection.js';
import { statAtPath } from '../../files/lookups.js';
import { RECOVERED } from '../../files/protocol/layout.js';
import { freePath, fittingName } from '../../files/protocol/move.js';
import type { RewriteContext } from '../../files/edit.js';
import type { OpenShare } from '../../files/open-share.js';
import { lockTarget } from '../../files/path-locks.js';
import { returnRetired } from '../../files/protocol/retire.js';
import { isSameContent } from '../../share/file-stat.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import type { RuleContext } from '../context.js';
import { afterReturn, restoreSnapshots } from '../history/across-rules.js';
import type { HistoryEntry } from '../history/entry.js';
import { isIntendedAt } from '../history/queries.js';
import { selectionOf } from '../registry.js';
import { markGone } from '../set-aside-table.js';
import { digestOf, Version } from '../version.js';
import * as table from './retired-files.js';

export interface Returned {
  /** Share-relative. */
  path: string;
  isTakenByRule: boolean;
}

const BUSY_TIMEOUT_MS = 1000;

/** Makes a retired file that has changed a new version for its rule, unless it is kept `apart`. Resolves to nothing if that has to wait. */
export async function putBack(
  share: OpenShare,
  row: table.RetiredRow,
  { apart }: { apart: boolean },
): Promise<Returned | undefined> {
  if (row.rewrites.length > 0 && (await replaceRewrite(share, row))) return { path: row.path, isTakenByRule: true };

  const { database, info, tree, locks } = share;
  const selection = await selectionOf(database, row.ruleId);
  const selector = new Selector(selection);
  const inode = row.file.stat.exactIno;
  const [folder, ownName] = splitPath(row.path);
  const wanted = apart ? childOf(folder, fittingName(ownName, RECOVERED)) : row.path;
  const path = await freePath(tree, wanted, inode);
  const relative = relativeTo(selection.watch, path);
  const isTakenByRule = Boolean(relative && !selector.whyNotSelected(relative));
  // A newer delivery has its name, and the rule may take no other.
  if (!apart && path !== row.path && !isTakenByRule && !row.isExpired) return undefined;
  // The rules have had a file that was replaced in its new form.
  const known = (row.rewrites.length > 0 && (await table.findReplacement(database, info.id, row))) || row;

  // Under these locks no other agent puts the file back, and no job meets it before its history is there.
  const targets = [row.path, path].map((each) => lockTarget(info, each));
  const held = await locks.acquire(targets, { timeout: BUSY_TIMEOUT_MS, heldFor: 'change' });
  try {
    const occupant = (await statAtPath(tree, path))?.exactIno;
    const isFree = occupant === undefined || occupant === inode;
    if (!isFree || !(await table.readRetired(database, row.id)) || (await isIntendedAt(database, info.id, path)))
      return undefined;
    // With the file there already, a crash has interrupted the move, and a rule may have had the file since.
    if (occupant === undefined && !apart)
      await restoreSnapshots(database, path, known.file.memories ?? [], {
        sql: table.isRetiredSql('$3'),
        value: row.id,
      });
    await table.makeDownstreamPassive(database, info.id, known.inode);

    const { archivedAs, note } = row.file;
    const name = splitPath(path)[1];
    const marker = apart || selector.takesFolders ? undefined : selector.markerFor(name);
    const given = await returnRetired(tree, {
      file: { ...row.file, path: row.path },
      name,
      readyMarker: marker === undefined ? undefined : { name: marker, archivedAs: known.file.archivedMarker },
      setAside: archivedAs !== undefined && note !== undefined ? [archivedAs, note] : undefined,
    });
    if (note !== undefined && !apart) await markGone(database, [row.id]);
    await table.forgetRetired(database, [row.id]);
    return given === undefined ? undefined : { path: childOf(folder, given), isTakenByRule };
  } finally {
    await held.release();
  }
}

/**
 * Puts the whole content in the place of what a rule made of its first part, and resolves to false if the path has
 * anything else by now. The inode stays retired, since its writer may go on.
 */
async function replaceRewrite(share: OpenShare, { id, path }: table.RetiredRow): Promise<boolean> {
  const { database, editor } = share;
  let isDealtWith = false;
  let written: table.RetiredRow | undefined;

  const apply = async ({ base, write }: RewriteContext): Promise<boolean> => {
    const row = await table.readRetired(database, id);
    const late = row && (await Version.open(share, row.file.place));
    try {
      written = undefined;
      // Another agent may have been first.
      isDealtWith =
        !late ||
        late.content.stat.exactIno !== row.file.stat.exactIno ||
        isSameContent(row.file.stat, late.content.stat);
      if (isDealtWith || !base || !row!.rewrites.includes(await digestOf(base.chunks()))) return false;
      const digest = await digestOf(late!.content.chunks(), write);
      await table.updateRetired(database, { ...row!, rewrites: [digest] });
      written = { ...row!, file: { ...row!.file, digest, stat: late!.content.stat } };
      return (isDealtWith = true);
    } finally {
      await late?.close();
    }
  };
  await editor.edit(path, { kind: 'rewrite', apply }, { fromRule: true, timeout: BUSY_TIMEOUT_MS });
  if (written) await table.updateRetired(database, written, written.file.windowMs);
  return isDealtWith;
}

/** Another rule may be moving a file here for the second time, because it was written to after the first. */
export async function recallEarlierVisit(
  { database, id }: RuleContext,
  entry: HistoryEntry,
  version: Version,
): Promise<void> {
  const row = await table.findPassive(database, { ruleId: id, inode: version.content.stat.exactIno, path: entry.path });
  const memory = row?.file.memories?.find(({ rule_id }) => rule_id === id);
  if (!row || !memory) return;
  const { digest, rewritten, outcome, delivery, handled = null } = afterReturn(memory);
  await entry.save({ digest, rewritten, outcome, delivery, handled });
  // The next file of this name is another delivery.
  await table.updateRetired(database, { ...row, file: { ...row.file, memories: undefined } });
}
