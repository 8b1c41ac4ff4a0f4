import fs from 'node:fs';
import path from 'node:path';
import { type FileFacts, factsOf, isSameContent, isUnchanged } from '../../share/file-facts.js';
import { filesystemOf } from '../../share/filesystem.js';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { refreshNow } from '../../share/refresh.js';
import { GONE, ignoring } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import { listAfresh } from './eviction.js';
import { fittingName, linkUnderFreeName, moveWithoutReplacing } from './free-name.js';
import type { Step, Stepped } from './lockstep.js';
import { type Attempt, folderOf, keyOfAttempt, stagedPath, stagingFolder, TAKEN } from './names.js';
import { freshFacts } from './reading.js';
import {
  glanceAt,
  inStagingFolder,
  makeFolderLikeParent,
  makeFolders,
  removeIfEmpty,
  tryRemoveFolder,
} from './staging-folder.js';

// A frozen agent's plain unlink could wake up and remove the next delivery. So a file is first renamed into a folder
// of the attempt's own, and checked there. Removing that folder is the fence.

export interface Taking extends Attempt {
  /** The version to take. Anything else is put back. */
  facts: FileFacts;
  /** A file beside the target that goes with it. */
  marker?: { name: string; facts: FileFacts } | undefined;
}

export interface Destination {
  /** Share-relative. Without one, the file is deleted. */
  folder?: string | undefined;
  /** Written beside the file, as `<name>.error`. */
  note?: string | undefined;
}

/** Where things went. */
export interface Delivered {
  file?: string | undefined;
  marker?: string | undefined;
  note?: string | undefined;
}

/** A destination that cannot take the file shows here, while the file is still where its owner can see it. */
export function makeTakingFolder(step: Step, { attempt, to }: { attempt: Attempt; to: Destination }): void {
  step.assertMounted();
  if (to.folder !== undefined) readyFolder(step, to.folder);
  const staging = stagingFolder(attempt.target);
  inStagingFolder(step, staging, () => {
    // An agent that died before it recorded its intent has left an empty folder.
    const key = keyOfAttempt(attempt.id);
    for (const name of glanceAt(step, staging)) {
      if (name.startsWith(key) && name.endsWith(TAKEN)) removeIfEmpty(`${staging}/${name}`);
    }
    makeFolderLikeParent(stagedPath(attempt, TAKEN));
  });
}

/** Resolves to whether the right version is now in the attempt's folder. */
export function* take(step: Step, taking: Taking): Stepped<boolean> {
  if (isUnchanged(taking.facts, freshFacts(taking.target, filesystemOf(folderOf(taking.target)).cached))) {
    // Looking in the folder tells what happened, whatever the call reports.
    ignoring([...GONE, 'EIO'], () => fs.renameSync(taking.target, takenFile(taking)));
  }
  return yield* settleTaking(step, taking);
}

/** Ends an attempt that took nothing or the wrong thing. Resolves to whether it took the right version. */
export function* settleTaking(step: Step, taking: Taking): Stepped<boolean> {
  step.assertMounted();
  const holder = stagedPath(taking, TAKEN);
  const folder = folderOf(taking.target);
  const { cached } = filesystemOf(folder);
  if (cached && !statIfThere(takenFile(taking))) listAfresh(step, stagingFolder(taking.target));
  if (tryRemoveFolder(holder)) return false;

  ignoring(GONE, () => refreshNow(holder));
  const taken = freshFacts(takenFile(taking), cached);
  const right = taken !== undefined && isSameContent(taking.facts, taken);
  if (taken && !right) moveWithoutReplacing(takenFile(taking), taking.target);
  if (!right) removeIfEmpty(holder);
  yield;
  step.once(`sync ${folder}`, () => syncFolder(folder));
  return right;
}

/** Archives or deletes what was taken. Any agent can repeat this after a crash. */
export function* deliver(step: Step, { taking, to }: { taking: Taking; to: Destination }): Stepped<Delivered> {
  const delivered: Delivered = {};
  if (to.folder === undefined) {
    for (const file of [takenMarker(taking), takenFile(taking)]) ignoring(GONE, () => fs.unlinkSync(file));
  } else {
    const folder = readyFolder(step, to.folder);
    const name = path.basename(taking.target);
    delivered.file = linkUnderFreeName(takenFile(taking), childOf(folder, name));
    if (delivered.file !== undefined && to.note !== undefined) {
      ignoring(['EEXIST', ...GONE], () =>
        fs.writeFileSync(noteFile(taking), to.note ?? '', { flag: 'wx', flush: true }),
      );
      delivered.note = linkUnderFreeName(
        noteFile(taking),
        childOf(folder, fittingName(path.basename(delivered.file), '.error')),
      );
    }
    if (taking.marker) delivered.marker = linkUnderFreeName(takenMarker(taking), childOf(folder, taking.marker.name));
    yield;
    // The new names are on disk before the old ones go.
    step.once(`sync ${folder}`, () => syncFolder(folder));
    for (const file of [noteFile(taking), takenMarker(taking), takenFile(taking)])
      ignoring(GONE, () => fs.unlinkSync(file));
  }
  removeIfEmpty(stagedPath(taking, TAKEN));
  return delivered;
}

/** Takes the marker of a file that has been taken. A newer marker belongs to the next delivery, and is put back. */
export function takeMarker(_: Step, taking: Taking): void {
  if (!taking.marker) return;
  const { name, facts } = taking.marker;
  const marker = childOf(folderOf(taking.target), name);
  const isOurs = (file: string): boolean => {
    const stats = statIfThere(file);
    return stats !== undefined && isSameContent(facts, factsOf(stats));
  };
  try {
    if (!statIfThere(takenMarker(taking)) && isOurs(marker)) fs.renameSync(marker, takenMarker(taking));
  } catch (error) {
    // A stale handle does not mean that the marker has gone.
    refreshNow(folderOf(marker));
    if (isOurs(marker)) throw error;
  }
  if (statIfThere(takenMarker(taking)) && !isOurs(takenMarker(taking)))
    moveWithoutReplacing(takenMarker(taking), marker);
}

function readyFolder(step: Step, relative: string): string {
  return step.once(`ready ${relative}`, () => {
    const folder = step.realFolder(relative);
    makeFolders(folder);
    fs.accessSync(`${folder}/`, fs.constants.W_OK | fs.constants.X_OK);
    return folder;
  });
}

const takenFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/file`;
const takenMarker = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/marker`;
const noteFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/note`;
