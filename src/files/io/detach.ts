import fs from 'node:fs';
import path from 'node:path';
import { type FileStat, toFileStat, isSameContent, isUnchanged } from '../../share/file-stat.js';
import { filesystemOf } from '../../share/filesystem.js';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { refreshNow } from '../../share/refresh.js';
import { GONE, ignoring } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import { listAfresh } from './eviction.js';
import { fittingName, linkUnderFreeName, moveWithoutReplacing } from './free-name.js';
import type { Phase, Phased } from './phases.js';
import { type Attempt, folderOf, keyOfAttempt, stagedPath, stagingFolder, TAKEN } from './names.js';
import { statLatest } from './reading.js';
import {
  listIfPermitted,
  inStagingFolder,
  makeFolderLikeParent,
  makeFolders,
  removeIfEmpty,
  tryRemoveFolder,
} from './staging-folder.js';

// A frozen agent's plain unlink could wake up and remove the next delivery. So a file is first renamed into a folder
// of the attempt's own, and checked there. Removing that folder is the fence.

export interface Detachment extends Attempt {
  /** The version to take. Anything else is put back. */
  facts: FileStat;
  /** A file beside the target that goes with it. */
  marker?: { name: string; facts: FileStat } | undefined;
}

export interface Destination {
  /** Share-relative. Without one, the file is deleted. */
  folder?: string | undefined;
  /** Written beside the file, as `<name>.error`. */
  note?: string | undefined;
}

/** Where things went. */
export interface ArchivedPaths {
  file?: string | undefined;
  marker?: string | undefined;
  note?: string | undefined;
}

/** A destination that cannot take the file shows here, while the file is still where its owner can see it. */
export function prepareDetach(phase: Phase, { attempt, to }: { attempt: Attempt; to: Destination }): void {
  phase.assertMounted();
  if (to.folder !== undefined) readyFolder(phase, to.folder);
  const staging = stagingFolder(attempt.target);
  inStagingFolder(phase, staging, () => {
    // An agent that died before it recorded its intent has left an empty folder.
    const key = keyOfAttempt(attempt.id);
    for (const name of listIfPermitted(phase, staging)) {
      if (name.startsWith(key) && name.endsWith(TAKEN)) removeIfEmpty(`${staging}/${name}`);
    }
    makeFolderLikeParent(stagedPath(attempt, TAKEN));
  });
}

/** Resolves to whether the right version is now in the attempt's folder. */
export function* take(phase: Phase, detachment: Detachment): Phased<boolean> {
  if (isUnchanged(detachment.facts, statLatest(detachment.target, filesystemOf(folderOf(detachment.target)).cached))) {
    // Looking in the folder tells what happened, whatever the call reports.
    ignoring([...GONE, 'EIO'], () => fs.renameSync(detachment.target, takenFile(detachment)));
  }
  return yield* finishDetach(phase, detachment);
}

/** Ends an attempt that took nothing or the wrong thing. Resolves to whether it took the right version. */
export function* finishDetach(phase: Phase, detachment: Detachment): Phased<boolean> {
  phase.assertMounted();
  const holder = stagedPath(detachment, TAKEN);
  const folder = folderOf(detachment.target);
  const { cached } = filesystemOf(folder);
  if (cached && !statIfThere(takenFile(detachment))) listAfresh(phase, stagingFolder(detachment.target));
  if (tryRemoveFolder(holder)) return false;

  ignoring(GONE, () => refreshNow(holder));
  const taken = statLatest(takenFile(detachment), cached);
  const right = taken !== undefined && isSameContent(detachment.facts, taken);
  if (taken && !right) moveWithoutReplacing(takenFile(detachment), detachment.target);
  if (!right) removeIfEmpty(holder);
  yield;
  phase.once(`sync ${folder}`, () => syncFolder(folder));
  return right;
}

/** Archives or deletes what was taken. Any agent can repeat this after a crash. */
export function* deliver(
  phase: Phase,
  { detachment, to }: { detachment: Detachment; to: Destination },
): Phased<ArchivedPaths> {
  const archived: ArchivedPaths = {};
  if (to.folder === undefined) {
    for (const file of [takenMarker(detachment), takenFile(detachment)]) ignoring(GONE, () => fs.unlinkSync(file));
  } else {
    const folder = readyFolder(phase, to.folder);
    const name = path.basename(detachment.target);
    archived.file = linkUnderFreeName(takenFile(detachment), childOf(folder, name));
    if (archived.file !== undefined && to.note !== undefined) {
      ignoring(['EEXIST', ...GONE], () =>
        fs.writeFileSync(noteFile(detachment), to.note ?? '', { flag: 'wx', flush: true }),
      );
      archived.note = linkUnderFreeName(
        noteFile(detachment),
        childOf(folder, fittingName(path.basename(archived.file), '.error')),
      );
    }
    if (detachment.marker)
      archived.marker = linkUnderFreeName(takenMarker(detachment), childOf(folder, detachment.marker.name));
    yield;
    // The new names are on disk before the old ones go.
    phase.once(`sync ${folder}`, () => syncFolder(folder));
    for (const file of [noteFile(detachment), takenMarker(detachment), takenFile(detachment)])
      ignoring(GONE, () => fs.unlinkSync(file));
  }
  removeIfEmpty(stagedPath(detachment, TAKEN));
  return archived;
}

/** Takes the marker of a file that has been taken. A newer marker belongs to the next delivery, and is put back. */
export function detachReadyMarker(_: Phase, detachment: Detachment): void {
  if (!detachment.marker) return;
  const { name, facts } = detachment.marker;
  const marker = childOf(folderOf(detachment.target), name);
  const isOurs = (file: string): boolean => {
    const stats = statIfThere(file);
    return stats !== undefined && isSameContent(facts, toFileStat(stats));
  };
  try {
    if (!statIfThere(takenMarker(detachment)) && isOurs(marker)) fs.renameSync(marker, takenMarker(detachment));
  } catch (error) {
    // A stale handle does not mean that the marker has gone.
    refreshNow(folderOf(marker));
    if (isOurs(marker)) throw error;
  }
  if (statIfThere(takenMarker(detachment)) && !isOurs(takenMarker(detachment)))
    moveWithoutReplacing(takenMarker(detachment), marker);
}

function readyFolder(phase: Phase, relative: string): string {
  return phase.once(`ready ${relative}`, () => {
    const folder = phase.realFolder(relative);
    makeFolders(folder);
    fs.accessSync(`${folder}/`, fs.constants.W_OK | fs.constants.X_OK);
    return folder;
  });
}

const takenFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/file`;
const takenMarker = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/marker`;
const noteFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/note`;
