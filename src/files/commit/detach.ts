import fs from 'node:fs';
import {
  type FileStat,
  isFolder,
  isSameContent,
  isSameInode,
  isUnchanged,
  windowLeftMs,
} from '../../share/file-stat.js';
import { childOf, relativeTo } from '../../share/paths.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { statLike } from '../fs/bundle.js';
import { driverOf, refreshAndStat, refuseUnfitMount } from '../fs/drivers.js';
import {
  at,
  type Entry,
  type Folder,
  list,
  openSubfolder,
  removeIfEmpty,
  renameEntry,
  statAt,
  unlinkIfThere,
} from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import type { Phase, Phased } from '../io/phases.js';
import { backupsIn } from './backups.js';
import { DETACHED, keyOfAttempt, namesOf } from './layout.js';
import { beginMove, fittingName, moveWithoutReplacing } from './move.js';
import { findLatest, hiddenPlace, retireByRename } from './retire.js';
import { createInStaging, latestStaging, openStaging, removeEntry, tryRemoveFolder } from './staging.js';

// The steps that remove a file, in order: `prepareDetach`, `detach`, `archiveOrDelete`. A frozen agent's plain unlink
// could wake up and remove the next delivery. So a file is first renamed into a folder of the attempt's own, and checked
// there. Removing that folder is the fence.

const [FILE, READY_MARKER, NOTE] = ['file', 'marker', 'note'];

/** The attempt's own folder. */
type Holder = Folder & { staging: Folder };

export interface Detachment extends Entry {
  id: string;
  /** The version to remove. Anything else is put back. */
  stat: FileStat;
  /** An earlier try has found that version detached. What has been written to it since is a late write. */
  wasChecked?: boolean;
  /** A file beside the target that goes with it. */
  readyMarker?: { name: string; stat: FileStat } | undefined;
}

export interface Destination {
  /** Share-relative. Without one, the file is deleted. */
  folder?: string | undefined;
  /** Written beside the file, as `<name>.error`. */
  note?: string | undefined;
  /** A file that was written to less than this long ago is retired, not just unlinked. */
  lateWritesMs?: number | undefined;
}

/** Where things went, share-relative. */
export interface ArchivedPaths {
  file?: string | undefined;
  readyMarker?: string | undefined;
  note?: string | undefined;
  /** Present if the file has to be looked at again. Without a hidden name, that is done in the archive. */
  retired?: { forMs: number; isHidden: boolean } | undefined;
}

/** A destination that cannot take the file shows here, while the file is still where its owner can see it. */
export function prepareDetach(
  phase: Phase,
  { id, folder, to, isBundle }: { id: string; folder: Folder; to: Destination; isBundle: boolean },
): void {
  refuseUnfitMount(folder);
  const destination = to.folder === undefined ? undefined : writableFolder(phase, to.folder);
  if (isBundle && destination && destination.stat.dev !== folder.stat.dev) {
    const hint = 'Name a moveTo on the same volume.';
    throw new PathlockError(
      'WRITE_FAILED',
      `a folder cannot be moved to ${destination.path}, which is on another volume`,
      { hint },
    );
  }
  createInStaging(phase, folder, (staging) => {
    // An agent that died before it recorded its intent has left an empty folder.
    for (const name of phase.once(`list ${staging.id}`, () => list(staging)))
      if (name.startsWith(keyOfAttempt(id)) && name.endsWith(DETACHED)) removeIfEmpty(staging, name);
    makeFolderLikeParent(staging, id + DETACHED);
  });
}

/** Gives whether the right version is now in the attempt's folder. */
export function* detach(phase: Phase, detachment: Detachment): Phased<boolean> {
  const { folder, name, stat } = detachment;
  const holder = openHolder(phase, detachment);
  if (
    holder &&
    isUnchanged(
      stat,
      statLike(stat, detachment, () => driverOf(folder).statLatest(folder, name)),
    )
  ) {
    // Looking in the folder tells what happened, whatever the call reports.
    ignoring([...GONE, 'EIO'], () => renameEntry(detachment, { folder: holder, name: FILE }));
  }
  return yield* checkHolder(phase, detachment, holder);
}

/** Ends an attempt that has detached nothing or the wrong thing. Gives whether it has the right version. */
export function checkDetached(phase: Phase, detachment: Detachment): Phased<boolean> {
  return checkHolder(phase, detachment, openHolder(phase, detachment));
}

function* checkHolder(phase: Phase, detachment: Detachment, cached: Holder | undefined): Phased<boolean> {
  const { id, folder, stat, wasChecked } = detachment;
  const driver = driverOf(folder);
  const found = cached && ignoring(GONE, () => refreshAndStat(cached, FILE));
  const staging = found ? cached.staging : latestStaging(phase, folder)?.staging;
  // Unless the file is in it, the folder goes, so that no late rename can put the file there.
  if (!staging || (!found && tryRemoveFolder(staging, id + DETACHED))) return false;
  const holder = found ? cached : phase.openLatestSubfolder(staging, id + DETACHED);
  if (!holder) return false;

  if (!found) ignoring(GONE, () => driver.refreshFolder(holder));
  const detached = statLike(stat, { folder: holder, name: FILE }, () => found ?? driver.statLatest(holder, FILE));
  const isRight = detached !== undefined && (wasChecked ? isSameInode : isSameContent)(stat, detached);
  if (detached && !isRight) moveWithoutReplacing(phase, { folder: holder, name: FILE }, detachment);
  if (isRight) dropBackups(phase, staging, detachment);
  else removeIfEmpty(staging, id + DETACHED);
  yield;
  phase.sync(folder, undefined);
  if (isRight && driver.syncsEachFile) phase.sync(holder, FILE);
  return isRight;
}

/** A file that is removed on purpose must not be put back as one that a late writer has hidden. */
function dropBackups(phase: Phase, staging: Folder, { id, name }: Detachment): void {
  const listing = phase.once(`list ${staging.id}`, () => list(staging));
  for (const backup of backupsIn(namesOf(listing, { key: keyOfAttempt(id), name })).usable.toReversed())
    removeEntry(staging, backup);
}

/** Detaches the ready marker of a detached file. A newer marker belongs to the next delivery, and is put back. */
export function detachReadyMarker(phase: Phase, detachment: Detachment): void {
  const { folder, readyMarker } = detachment;
  const holder = openHolder(phase, detachment);
  if (!readyMarker || !holder) return;
  const isOurs = (place: Folder, name: string): boolean => {
    const stat = statAt(place, name);
    return stat !== undefined && isSameContent(readyMarker.stat, stat);
  };
  try {
    if (!statAt(holder, READY_MARKER) && isOurs(folder, readyMarker.name))
      renameEntry({ folder, name: readyMarker.name }, { folder: holder, name: READY_MARKER });
  } catch (error) {
    // A stale handle does not mean that the marker has gone.
    driverOf(folder).refreshFolder(folder);
    if (isOurs(folder, readyMarker.name)) throw error;
  }
  if (statAt(holder, READY_MARKER) && !isOurs(holder, READY_MARKER))
    moveWithoutReplacing(phase, { folder: holder, name: READY_MARKER }, { folder, name: readyMarker.name });
}

/** Archives or deletes what was detached. Any agent can repeat this after a crash. */
export function* archiveOrDelete(
  phase: Phase,
  { detachment, to }: { detachment: Detachment; to: Destination },
): Phased<ArchivedPaths> {
  const { id, folder, name } = detachment;
  const { lateWritesMs = 0 } = to;
  const holder = openHolder(phase, detachment);
  // The rename into the holder has set the ctime. A file that has changed since, or has left already, counts as fresh.
  const leftMs = (stat: FileStat | undefined): number =>
    stat && isSameContent(detachment.stat, stat) ? windowLeftMs(stat, stat.ctimeMs, lateWritesMs) : lateWritesMs;
  let stat = holder && lateWritesMs > 0 ? statAt(holder, FILE) : undefined;
  // A file is deleted for good only on a fresh stat from the server. A cached one will do to retire it, since it is
  // checked again.
  if (holder && lateWritesMs > 0 && (!stat || leftMs(stat) === 0)) stat = driverOf(holder).statLatest(holder, FILE);
  // A folder cannot be deleted in one step, so it is always retired. One that is archived is left to its next user.
  const isBundle = isFolder(detachment.stat);
  if (isBundle && holder) stat = statAt(holder, FILE);
  const bundleMs = Math.max(windowLeftMs(detachment.stat, stat?.ctimeMs ?? 0, lateWritesMs), 1);
  const forMs = !isBundle ? leftMs(stat) : to.folder === undefined ? bundleMs : 0;
  let isHidden = false;
  let archived: ArchivedPaths = {};
  if (holder) {
    const removeFile = (): void => {
      if (!stat || forMs === 0 || !statAt(holder, FILE)) return unlinkIfThere(holder, FILE);
      retireByRename(phase, { folder: holder, name: FILE }, folder, id);
      isHidden = true;
    };
    if (to.folder !== undefined) archived = yield* archive(phase, holder, detachment, to, removeFile);
    else {
      if (detachment.readyMarker) unlinkIfThere(holder, READY_MARKER);
      removeFile();
    }
    removeIfEmpty(holder.staging, id + DETACHED);
  }
  if (forMs === 0) return archived;
  const path = childOf(relativeTo(phase.share.root, folder.path)!, name);
  isHidden ||= to.folder === undefined || findLatest(phase, hiddenPlace(path, id)) !== undefined;
  return { ...archived, retired: { forMs, isHidden } };
}

function* archive(
  phase: Phase,
  holder: Folder,
  { name, readyMarker }: Detachment,
  { folder: relative = '', note: noteText }: Destination,
  removeFile: () => void,
): Phased<ArchivedPaths> {
  const folder = writableFolder(phase, relative);
  const move = (from: string, to: string): ReturnType<typeof beginMove> =>
    beginMove(phase, { folder: holder, name: from }, { folder, name: to });
  const file = move(FILE, name);
  if (file && noteText !== undefined)
    ignoring(['EEXIST', ...GONE], () => fs.writeFileSync(at(holder, NOTE), noteText, { flag: 'wx', flush: true }));
  const note = file && noteText !== undefined ? move(NOTE, fittingName(file.name, '.error')) : undefined;
  const marker = readyMarker && move(READY_MARKER, readyMarker.name);
  yield;
  // The new names are on disk before the old ones go.
  phase.sync(folder, file?.name);
  if (!note) unlinkIfThere(holder, NOTE);
  for (const each of [note, marker]) each?.removeSource();
  file?.removeSource(removeFile);
  const [filePath, notePath, markerPath] = [file, note, marker].map((each) => each && childOf(relative, each.name));
  return { file: filePath, note: notePath, readyMarker: markerPath };
}

/** Puts a detached file that no intent names back among the files of its folder. Gives the name that it got. */
export function reattach(phase: Phase, request: { id: string; place: string; name: string }): string | undefined {
  const { id, place, name } = request;
  const folder = phase.folder(place);
  const holder = folder && openHolder(phase, { id, folder });
  if (!holder) return undefined;
  const restored = moveWithoutReplacing(phase, { folder: holder, name: FILE }, { folder, name });
  for (const companion of [READY_MARKER, NOTE])
    moveWithoutReplacing(phase, { folder: holder, name: companion }, { folder, name: `.${id}.${companion}` });
  removeIfEmpty(holder.staging, id + DETACHED);
  return restored;
}

function openHolder(phase: Phase, { id, folder }: Pick<Detachment, 'id' | 'folder'>): Holder | undefined {
  const open = (staging: Folder | undefined): Holder | undefined => {
    const holder = staging && phase.closeLater(openSubfolder(staging, id + DETACHED));
    return holder && { ...holder, staging };
  };
  // Opening the staging folder costs a request after each change in it, so a batch shares that.
  return open(phase.once(`holders ${folder.id}`, () => openStaging(phase, folder))) ?? open(openStaging(phase, folder));
}

function writableFolder(phase: Phase, relative: string): Folder {
  return phase.once(`writable ${relative}`, () => {
    const folder = phase.makeFolder(relative);
    refuseUnfitMount(folder);
    fs.accessSync(at(folder), fs.constants.W_OK | fs.constants.X_OK);
    return folder;
  });
}
