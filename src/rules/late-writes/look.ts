import { findFolder } from '../../files/protocol/find-folder.js';
import { lookAtRetired, hiddenPlace, type LookResult } from '../../files/protocol/retire.js';
import type { OpenShare } from '../../files/open-share.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import { errnoOf } from '../../support/errno.js';
import { hasCode, messageOf } from '../../support/errors.js';
import { storable } from '../../support/text.js';
import { judgeChange } from './judge.js';
import { putBack } from './put-back.js';
import {
  forgetRetired,
  LOOKS_AT_ONCE,
  noteUndeletable,
  type RetiredRow,
  takeDue,
  updateRetired,
} from './retired-files.js';

export interface LookListener {
  /** A file has been written to since a rule removed or replaced it, and is now at `path` again. */
  returned(path: string, isTakenByRule: boolean): void;
  /** A file has been changed since it was handled, in a way that may be someone's edit. */
  left(path: string): void;
  failed(path: string, error: unknown): void;
}

/** A folder that has been deleted looks just like one that has been moved, so this has to be short. */
const SEARCH_MS = 1000;

/** Looks at the retired files of a share that are due, whichever rule or host retired them. */
export async function lookAtDue(share: OpenShare, listener: LookListener, stop: AbortSignal): Promise<void> {
  for (let isFull = true; isFull && !stop.aborted;) {
    const rows = await takeDue(share.database, share.info.id);
    isFull = rows.length === LOOKS_AT_ONCE;
    const results = await Promise.allSettled(rows.map((row) => look(share, row, row.isExpired && row.isPassive)));
    const movedFolders = new Map<string, string | undefined>();
    const finished: string[] = [];
    for (const [index, row] of rows.entries()) {
      try {
        const result = results[index]!;
        if (result.status === 'rejected') throw result.reason;
        let isFinished = row.isExpired;
        if (result.value === 'folder moved') isFinished = !(await followFolder(share, row, movedFolders));
        else if (result.value === 'changed' && !row.isPassive) isFinished = await handleChange(share, row, listener);
        if (isFinished) finished.push(row.id);
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE', 'CLOSED')) throw error;
        if (hasCode(error, 'TIMEOUT')) continue;
        listener.failed(childOf(share.info.root, row.path), error);
        if (row.isExpired)
          await noteUndeletable(share.database, row.id, errnoOf(error) ?? storable(messageOf(error), 500));
      }
    }
    await forgetRetired(share.database, finished);
  }
}

function look({ tree }: OpenShare, { path, file, isExpired }: RetiredRow, isUnwanted: boolean): Promise<LookResult> {
  const release = isUnwanted ? 'always' : isExpired ? 'if unchanged' : 'never';
  const { folderIno, place, stat } = file;
  return lookAtRetired(tree, { path, folderIno, place, stat }, release);
}

/** Resolves to whether the row has no more use. */
async function handleChange(share: OpenShare, row: RetiredRow, listener: LookListener): Promise<boolean> {
  const judgement = await judgeChange(share, row);
  if (judgement === 'wait') return false;
  if (judgement === 'leave and warn') listener.left(childOf(share.info.root, row.file.archivedAs ?? row.path));
  if (judgement === 'leave' || judgement === 'leave and warn') return (await look(share, row, true), true);
  const returned = await putBack(share, row, { apart: judgement === 'keep apart' });
  if (returned) listener.returned(childOf(share.info.root, returned.path), returned.isTakenByRule);
  return false;
}

/** Resolves to whether the folder was found. `found` has the answers so far, by the folder's inode. */
async function followFolder(
  share: OpenShare,
  row: RetiredRow,
  found: Map<string, string | undefined>,
): Promise<boolean> {
  const { id, path, file } = row;
  if (!found.has(file.folderIno)) {
    const search = { id, relative: path, folderIno: file.folderIno, byInode: true, limitMs: SEARCH_MS };
    using folder = await findFolder(share.tree, search);
    const isRight = folder?.stat.exactIno === file.folderIno;
    found.set(file.folderIno, isRight ? relativeTo(share.info.root, folder.path) : undefined);
  }
  const folder = found.get(file.folderIno);
  if (folder === undefined) return false;
  const moved = childOf(folder, splitPath(path)[1]);
  await updateRetired(share.database, { ...row, path: moved, file: { ...file, place: hiddenPlace(moved, id) } });
  return true;
}
