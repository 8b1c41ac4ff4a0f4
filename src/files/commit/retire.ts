import fs from 'node:fs';
import { type FileStat, isFolder, isSameContent, isSameInode, type LiveStat } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { GONE, ignoring, isErrno, NO_HARD_LINKS } from '../../support/errno.js';
import { removeTree, statLike } from '../fs/bundle.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import {
  at,
  createEmpty,
  type Entry,
  type Folder,
  removeIfEmpty,
  renameEntry,
  statAt,
  unlinkIfThere,
} from '../fs/folder.js';
import type { Phase, Phased } from '../io/phases.js';
import { DOOMED, RETIRED_FOLDER } from './layout.js';
import { moveWithoutReplacing } from './move.js';
import { createInOwnFolder } from './staging.js';

// A writer that has a file open goes on writing to its inode, whatever has become of its name. So a file that a rule
// removes or replaces soon after its last change is retired: it keeps a hidden name for a while, and is looked at again.

/** Paths are share-relative. */
export interface RetiredFile {
  /** Where it was taken from, and the inode of that folder. */
  path: string;
  folderIno: string;
  /** Its hidden name or, if it was moved and could not be given a second name, its place in the archive. */
  place: string;
  stat: FileStat;
}

export function hiddenPlace(path: string, id: string): string {
  return childOf(childOf(splitPath(path)[0], RETIRED_FOLDER), id);
}

/** Moves a file to its hidden name, where it would otherwise be unlinked. */
export function retireByRename(phase: Phase, from: Entry, folder: Folder, id: string): void {
  createInOwnFolder(phase, folder, RETIRED_FOLDER, (retired) => {
    try {
      renameEntry(from, { folder: retired, name: id });
    } catch (error) {
      // Another agent may have finished the removal.
      if (!isErrno(error, ...GONE) || driverOf(from.folder).statLatest(from.folder, from.name)) throw error;
    }
  });
}

/** For a file that is about to be replaced. Gives false if it cannot have a second name. */
export function retireByLink(phase: Phase, { folder, name }: Entry, id: string): boolean {
  try {
    createInOwnFolder(phase, folder, RETIRED_FOLDER, (retired) =>
      ignoring(['EEXIST'], () => fs.linkSync(at(folder, name), at(retired, id))),
    );
    return true;
  } catch (error) {
    if (!isErrno(error, ...NO_HARD_LINKS)) throw error;
    removeIfEmpty(folder, RETIRED_FOLDER);
    return false;
  }
}

export type LookResult = 'unchanged' | 'changed' | 'absent' | 'folder moved';

/** With `release`, a hidden name is removed if the file is unchanged, and with `always`, in any case. */
export function* lookAtRetired(
  phase: Phase,
  { file, release }: { file: RetiredFile; release: 'never' | 'if unchanged' | 'always' },
): Phased<LookResult> {
  const folder = phase.folder(splitPath(file.path)[0]);
  const isHidden = splitPath(splitPath(file.place)[0])[1] === RETIRED_FOLDER;
  if (isHidden && folder?.stat.exactIno !== file.folderIno) return 'folder moved';
  // A folder that is half deleted would pass for a changed one, so it gets another name first.
  const doomed = isFolder(file.stat) ? findLatest(phase, file.place + DOOMED) : undefined;
  if (doomed) removeTree(doomed);
  const found = findLatest(phase, file.place);
  if (doomed) removeIfEmpty(folder!, RETIRED_FOLDER);
  if (!found) return 'absent';
  // Another inode under the hidden name is not ours to put back. An evicted writer may have linked its successor's.
  const isChanged =
    isSameInode(file.stat, found.stat) &&
    !isSameContent(
      file.stat,
      statLike(file.stat, found, () => found.stat)!,
    );
  if (isHidden && (release === 'always' || (release === 'if unchanged' && !isChanged))) {
    if (!isFolder(found.stat)) unlinkIfThere(found.folder, found.name);
    else if (isSameInode(file.stat, found.stat)) {
      ignoring(GONE, () => fs.renameSync(at(found.folder, found.name), at(found.folder, found.name + DOOMED)));
      phase.sync(found.folder, undefined);
      removeTree({ folder: found.folder, name: found.name + DOOMED });
    }
    yield;
    phase.once(`tidy ${folder!.id}`, () => removeIfEmpty(folder!, RETIRED_FOLDER));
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
export function returnRetired(phase: Phase, { file, name, readyMarker, setAside }: ReturnPlan): string | undefined {
  const found = findLatest(phase, file.place);
  if (!found || !isSameInode(file.stat, found.stat)) return undefined;
  const folder = phase.makeFolder(splitPath(file.path)[0]);
  const given = moveWithoutReplacing(phase, found, { folder, name });
  removeIfEmpty(folder, RETIRED_FOLDER);
  if (given === name && readyMarker && !statAt(folder, readyMarker.name)) {
    const archived = readyMarker.archivedAs === undefined ? undefined : findLatest(phase, readyMarker.archivedAs);
    if (archived) moveWithoutReplacing(phase, archived, { folder, name: readyMarker.name });
    else createEmpty(folder, readyMarker.name);
  }
  const [failed, note] = setAside?.map((path) => findLatest(phase, path)) ?? [];
  // A copy on another volume stays, with its note.
  if (failed && !isSameInode(file.stat, failed.stat)) return given;
  for (const each of [failed, note]) if (each) unlinkIfThere(each.folder, each.name);
  return given;
}

/** What the server has at a share-relative path. The files of one batch share the refresh of their folder. */
export function findLatest(phase: Phase, path: string): (Entry & { stat: LiveStat }) | undefined {
  const [place, name] = splitPath(path);
  const folder = phase.folder(place);
  if (!folder) return undefined;
  const stat = ignoring(GONE, () => refreshAndStat(folder, name, () => phase.refresh(folder)));
  return stat && { folder, name, stat };
}
