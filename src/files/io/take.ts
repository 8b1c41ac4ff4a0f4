import fs from 'node:fs';
import path from 'node:path';
import { type FileFacts, factsOf, isSameContent, isUnchanged } from '../../share/file-facts.js';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import { listAfresh } from './eviction.js';
import { filesystemOf, refreshNow } from '../../share/filesystem.js';
import type { Step, Stepped } from './lockstep.js';
import { type Attempt, folderOf, stagedPath, stagingFolder, TAKEN } from './names.js';
import { NO_HARD_LINKS } from './publish.js';
import { freshFacts } from './reading.js';
import {
  inStagingFolder,
  makeFolderLikeParent,
  makeFolders,
  removeIfEmpty,
  tryRemoveFolder,
} from './staging-folder.js';

// A frozen agent's plain unlink could wake up and remove the next delivery. So a file is first renamed into a folder
// of the attempt's own, and checked there. Removing that folder is the fence.

const LONGEST_NAME_BYTES = 255;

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

export function makeTakingFolder(step: Step, attempt: Attempt): void {
  step.assertMounted();
  const staging = stagingFolder(attempt.target);
  inStagingFolder(step, staging, () => {
    // An agent that died before it recorded its intent has left an empty folder.
    const key = attempt.id.slice(0, attempt.id.indexOf('.'));
    for (const name of step.once(`list ${staging}`, () => ignoring(GONE, () => fs.readdirSync(staging)) ?? [])) {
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
  if (taking.marker) takeMarker(taking, taking.marker, right);
  if (!right) {
    ignoring(GONE, () => fs.rmSync(noteFile(taking), { force: true }));
    removeIfEmpty(holder);
  }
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
    const folder = childOf(step.share.root, step.locator.locate(childOf(step.share.root, `${to.folder}/.`)).relative);
    makeFolders(folder);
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

/** Moves files back from where they were set aside, each under the first free name. */
export function bringBack(
  step: Step,
  { moves, note }: { moves: [from: string, to: string][]; note: string | undefined },
): void {
  // Only the folders are resolved: whatever stands at a name itself is moved or left, never followed.
  const inShare = (relative: string): string => {
    const folder = step.locator.locate(`${folderOf(childOf(step.share.root, relative))}/.`).relative;
    return childOf(childOf(step.share.root, folder), path.basename(relative));
  };
  for (const [from, to] of moves.map((move) => move.map(inShare) as [string, string])) {
    makeFolders(folderOf(to));
    ignoring(GONE, () => refreshNow(folderOf(from)));
    moveWithoutReplacing(from, to);
  }
  if (note !== undefined) ignoring(GONE, () => fs.unlinkSync(inShare(note)));
}

function takeMarker(taking: Taking, { name, facts }: NonNullable<Taking['marker']>, wanted: boolean): void {
  const marker = childOf(folderOf(taking.target), name);
  const isOurs = (file: string): boolean => {
    const stats = statIfThere(file);
    return stats !== undefined && isSameContent(facts, factsOf(stats));
  };
  if (wanted && !statIfThere(takenMarker(taking)) && isOurs(marker))
    ignoring(GONE, () => fs.renameSync(marker, takenMarker(taking)));
  if (statIfThere(takenMarker(taking)) && !isOurs(takenMarker(taking)))
    moveWithoutReplacing(takenMarker(taking), marker);
}

function moveWithoutReplacing(from: string, to: string): void {
  linkUnderFreeName(from, to);
  syncFolder(folderOf(to));
  ignoring(GONE, () => fs.unlinkSync(from));
}

/** Gives a file the first free name of `a.csv`, `a.1.csv`, ..., or finds the one that an earlier try gave it. */
function linkUnderFreeName(from: string, wanted: string): string | undefined {
  const source = statIfThere(from);
  if (!source) return undefined;
  const { dir, name, ext } = path.parse(wanted);
  for (let number = 0; ; number++) {
    const to = number === 0 ? wanted : childOf(dir, fittingName(name, `.${number}${ext}`));
    const existing = statIfThere(to);
    if (existing?.ino === source.ino) return to;
    if (existing) continue;
    try {
      fs.linkSync(from, to);
      return to;
    } catch (error) {
      // The link may be ours all the same: a twin's, or one that NFS made and then reported as failed.
      refreshNow(dir);
      if (statIfThere(to)?.ino === source.ino) return to;
      if (isErrno(error, ...GONE) && !statIfThere(from)) return undefined;
      if (!isErrno(error, 'EEXIST', ...NO_HARD_LINKS)) throw error;
      // Linux does not let us link a file that we neither own nor may write, as with most uploads.
      if (!isErrno(error, 'EEXIST') && !statIfThere(to)) return ignoring(GONE, () => (fs.renameSync(from, to), to));
    }
  }
}

function fittingName(stem: string, ending: string): string {
  const characters = [...stem];
  while (characters.length > 0 && Buffer.byteLength(characters.join('') + ending) > LONGEST_NAME_BYTES)
    characters.pop();
  return characters.join('') + ending;
}

const takenFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/file`;
const takenMarker = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/marker`;
const noteFile = (attempt: Attempt): string => `${stagedPath(attempt, TAKEN)}/note`;
