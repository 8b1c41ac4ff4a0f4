import { Selector } from '../../config/selection.js';
import type { RewriteContext } from '../../files/edit.js';
import type { OpenShare } from '../../files/open-share.js';
import { lockTarget } from '../../files/path-locks.js';
import { isSameContent } from '../../share/file-stat.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import { restoreSnapshots } from '../history/across-rules.js';
import { isIntendedAt } from '../history/queries.js';
import { knownRules } from '../registry.js';
import { markGone } from '../set-aside-table.js';
import { digestOf, Version } from '../version.js';
import * as table from './retired-files.js';

export interface Returned {
  /** Share-relative. */
  path: string;
  isTakenByRule: boolean;
}

const BUSY_TIMEOUT_MS = 1000;

/** Makes a retired file that has changed a new version for its rule. Resolves to nothing if that has to wait. */
export async function putBack(share: OpenShare, row: table.RetiredRow): Promise<Returned | undefined> {
  if (row.rewrites.length > 0 && (await replaceRewrite(share, row))) return { path: row.path, isTakenByRule: true };

  const { database, info, io, locks } = share;
  const { selection } = (await knownRules(database, info.id)).find(({ id }) => id === row.ruleId)!;
  const selector = new Selector(selection);
  const inode = row.file.stat.exactIno;
  const path = await io.call('freePath', { path: row.path, inode });
  const relative = relativeTo(selection.watch, path);
  const isTakenByRule = Boolean(relative && !selector.whyNotSelected(relative));
  // A newer delivery has its name, and the rule may take no other.
  if (path !== row.path && !isTakenByRule && !row.isExpired) return undefined;

  // Under these locks no other agent puts the file back, and no job meets it before its history is there.
  const targets = [row.path, path].map((each) => lockTarget(info, each));
  const held = await locks.acquire(targets, { timeout: BUSY_TIMEOUT_MS, heldFor: 'change' });
  try {
    const occupant = (await io.call('statAtPath', path))?.exactIno;
    const isFree = occupant === undefined || occupant === inode;
    if (!isFree || !(await table.readRetired(database, row.id)) || (await isIntendedAt(database, info.id, path)))
      return undefined;
    // With the file there already, a crash has interrupted the move, and a rule may have had the file since.
    if (occupant === undefined)
      await restoreSnapshots(database, path, row.file.memories ?? [], { sql: table.isRetiredSql('$3'), value: row.id });
    if (inode !== undefined) await table.makeDownstreamPassive(database, info.id, inode);

    const { archivedAs, note } = row.file;
    const [folder, name] = splitPath(path);
    const given = await io.call('returnRetired', {
      file: { ...row.file, path: row.path },
      name,
      readyMarker: selector.markerFor(name),
      setAside: archivedAs !== undefined && note !== undefined ? [archivedAs, note] : undefined,
    });
    if (note !== undefined) await markGone(database, [row.id]);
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
      written = { ...row!, file: { ...row!.file, stat: late!.content.stat } };
      return (isDealtWith = true);
    } finally {
      await late?.close();
    }
  };
  await editor.edit(path, { kind: 'rewrite', apply }, { fromRule: true, timeout: BUSY_TIMEOUT_MS });
  if (written) await table.updateRetired(database, written, written.file.windowMs);
  return isDealtWith;
}
