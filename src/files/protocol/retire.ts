import { type FileStat, isFolder, isSameContent, isSameInode } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { allowing, GONE, isErrno, NO_HARD_LINKS, succeeds } from '../../support/errno.js';
import { removeTree, statLike } from '../fs/bundle.js';
import type { Entry, Folder } from '../fs/folder.js';
import type { ShareTree } from '../fs/tree.js';
import { findLatest } from '../lookups.js';
import { DOOMED, RETIRED_FOLDER } from './layout.js';
import { beginMove, moveWithoutReplacing } from './move.js';
import { createInOwnFolder } from './staging.js';

// A writer that has a file open goes on writing to its inode, whatever has become of its name. So a file that a rule
// removes or replaces soon after its last change is retired: it keeps a hidden name for a while, and is looked at again.

/** Paths are share-relative. */
export interface RetiredFile {
  /** Where it was taken from, and the inode of that folder. */
  path: string;
  folderIno: string;
  /** Its hidden name or, if it was moved and is a folder or could not be given a second name, its place in the archive. */
  place: string;
  stat: FileStat;
}

export function hiddenPlace(path: string, id: string): string {
  return childOf(childOf(splitPath(path)[0], RETIRED_FOLDER), id);
}

/** Moves a file to its hidden name, where it would otherwise be unlinked. */
export function retireByRename(from: Entry, folder: Folder, id: string): Promise<void> {
  return createInOwnFolder(folder, RETIRED_FOLDER, (retired) =>
    from.folder.rename(from.name, { folder: retired, name: id }).catch(async (error: unknown) => {
      // Another agent may have finished the removal.
      if (!isErrno(error, ...GONE) || (await from.folder.statLatest(from.name))) throw error;
    }),
  );
}

/** For a file that is about to be replaced. Gives false if it cannot have a second name. */
export async function retireByLink({ folder, name }: Entry, id: string): Promise<boolean> {
  const link = (retired: Folder): Promise<void> =>
    allowing(['EEXIST'], folder.link(name, { folder: retired, name: id }));
  if (await succeeds(NO_HARD_LINKS, createInOwnFolder(folder, RETIRED_FOLDER, link))) return true;
  await folder.removeIfEmpty(RETIRED_FOLDER);
  return false;
}

export type LookResult = 'unchanged' | 'changed' | 'absent' | 'folder moved';

/** With `release`, a hidden name is removed if the file is unchanged, and with `always`, in any case. */
export async function lookAtRetired(
  tree: ShareTree,
  file: RetiredFile,
  release: 'never' | 'if unchanged' | 'always',
): Promise<LookResult> {
  using folder = await tree.folder(splitPath(file.path)[0]);
  const isHidden = splitPath(splitPath(file.place)[0])[1] === RETIRED_FOLDER;
  if (isHidden && folder?.stat.exactIno !== file.folderIno) return 'folder moved';
  const tidy = (): Promise<void> => folder!.shared('tidy', () => folder!.removeIfEmpty(RETIRED_FOLDER));
  // A folder that is half deleted would pass for a changed one, so it gets another name first.
  using doomed = isHidden && isFolder(file.stat) ? await findLatest(tree, file.place + DOOMED) : undefined;
  if (doomed) await removeTree(doomed);
  using found = await findLatest(tree, file.place);
  if (doomed) await tidy();
  if (!found) return 'absent';
  // Another inode under the hidden name is not ours to put back. An evicted writer may have linked its successor's.
  const isOurs = isSameInode(file.stat, found.stat);
  const isChanged = isOurs && !isSameContent(file.stat, (await statLike(file.stat, found, found.stat))!);
  if (isHidden && (release === 'always' || (release === 'if unchanged' && !isChanged))) {
    if (!isFolder(found.stat)) await found.folder.unlinkIfThere(found.name);
    else if (isOurs) {
      await allowing(GONE, found.folder.rename(found.name, found.name + DOOMED));
      await found.folder.sync();
      await removeTree({ folder: found.folder, name: found.name + DOOMED });
    }
    await tidy();
  }
  return isChanged ? 'changed' : 'unchanged';
}

export interface ReturnPlan {
  file: RetiredFile;
  /** Its name from now on, in the folder that it was taken from. */
  name: string;
  /** The marker that its rule waits for, and where the earlier one went. */
  readyMarker: { name: string; archivedAs: string | undefined } | undefined;
  /** Where it was set aside as a failure, and the note beside it. */
  setAside: [file: string, note: string] | undefined;
}

/** Gives a retired file an ordinary name again. It can be repeated after a crash. Gives the name, unless the file has gone. */
export async function returnRetired(
  tree: ShareTree,
  { file, name, readyMarker, setAside }: ReturnPlan,
): Promise<string | undefined> {
  using found = await findLatest(tree, file.place);
  if (!found || !isSameInode(file.stat, found.stat)) return undefined;
  using folder = await tree.makeFolder(splitPath(file.path)[0]);
  const move = await beginMove(found, { folder, name });
  const given = move?.name;
  if (move) await folder.sync(given);
  if (given === name && readyMarker && !(await folder.statOf(readyMarker.name))) {
    using archived = readyMarker.archivedAs === undefined ? undefined : await findLatest(tree, readyMarker.archivedAs);
    if (archived) await moveWithoutReplacing(archived, { folder, name: readyMarker.name });
    else await folder.createEmpty(readyMarker.name);
  }
  // This changes the file's ctime last, so that the marker which we have put there does not prove it complete.
  await move?.removeSource();
  await folder.removeIfEmpty(RETIRED_FOLDER);
  using failed = setAside && (await findLatest(tree, setAside[0]));
  using note = setAside && (await findLatest(tree, setAside[1]));
  // A copy on another volume stays, with its note.
  if (failed && !isSameInode(file.stat, failed.stat)) return given;
  for (const each of [failed, note]) await each?.folder.unlinkIfThere(each.name);
  return given;
}
