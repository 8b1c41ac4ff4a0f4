import fs from 'node:fs';
import { isSameContent } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { ignoring, isErrno, NO_HARD_LINKS, vanished } from '../../support/errno.js';
import { driverOf } from '../fs/drivers.js';
import {
  assertPresent,
  at,
  createEmpty,
  type Entry,
  type Folder,
  openFolder,
  openPlace,
  removeIfEmpty,
  renameEntry,
  statAt,
  unlinkIfThere,
} from '../fs/folder.js';
import type { Phase, Phased } from '../io/phases.js';
import { applyAppend, readAppend } from './append.js';
import { addName, assertStaged, removeBackups } from './backups.js';
import {
  ASIDE,
  BASE,
  COMMITTED,
  EVICTED,
  isRecord,
  MEMBER,
  NEXT,
  PARTIAL,
  PENDING,
  purposeOf,
  STAGING_FOLDER,
  TOMBSTONE,
} from './layout.js';
import type { Staged } from './steps.js';

// The step at which an attempt takes effect, for each kind. It fails if the attempt has been evicted, and gives what has
// to be tidied afterwards.

type Tidy = () => void;

/** The source goes through the staging folder's name, so moving that folder away stops the rename too. */
export function stagedPath({ folder, id }: Staged): string {
  return at(folder, `${STAGING_FOLDER}/${id}`);
}

/** Publishes a new file. */
export function create(phase: Phase, staged: Staged): Tidy | undefined {
  try {
    fs.linkSync(stagedPath(staged), at(staged.folder, staged.name));
  } catch (error) {
    if (isErrno(error, ...NO_HARD_LINKS)) return replace(phase, staged);
    throw error;
  }
  return () => unstage(stagingOf(phase, staged), staged.id);
}

/**
 * Renames the staged file into place, so that the target survives a failure or a crash at any step. `mayRename` is asked
 * as late as possible. If it says no, this gives nothing, and the target is untouched.
 */
export function replace(phase: Phase, staged: Staged, mayRename = (): boolean => true): Tidy | undefined {
  const { folder, name, id, base, backups } = staged;
  const { renameOverOpenFile } = driverOf(folder);
  const rename = (): void => fs.renameSync(stagedPath(staged), at(folder, name));
  if (renameOverOpenFile === 'atomic' && !backups) {
    if (!mayRename()) return undefined;
    rename();
    return () => undefined;
  }
  const staging = stagingOf(phase, staged);
  const inStaging = (suffix: string): Entry => ({ folder: staging, name: id + suffix });
  const keepsBackup = renameOverOpenFile === 'hides' || backups !== undefined;
  if (keepsBackup) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    assertPresent(staging, id);
    // From here on an evictor leaves a tombstone. With no base to make it do so, we leave one ourselves.
    if (base) addName(staged, inStaging(BASE), staging, id);
    else createEmpty(staging, id + TOMBSTONE);
    // An evictor that came before that has left none, so we must not call rename at all.
    assertStaged(staging, id);
  }
  if (!mayRename()) {
    for (const suffix of [BASE, TOMBSTONE]) unlinkIfThere(staging, id + suffix);
    return undefined;
  }
  if (backups) {
    removeBackups(staging, backups);
    addName(inStaging(''), inStaging(NEXT), staging, id);
  }
  // The target first goes into this attempt's own folder. An evictor removes that folder, or puts the target back.
  const aside =
    base && renameOverOpenFile === 'deletes'
      ? phase.closeLater(openFolder(at(staging, id + ASIDE), folder.path, folder.filesystem))
      : undefined;
  if (aside) renameEntry(staged, { folder: aside, name });
  rename();
  return () => {
    if (keepsBackup) unlinkIfThere(staging, id + (base ? BASE : TOMBSTONE));
    if (aside) unlinkIfThere(aside, name);
    if (renameOverOpenFile === 'deletes') removeIfEmpty(staging, id + ASIDE);
  };
}

/** Moves the target aside, from where an evictor would put it back. Removing the staged file then decides. */
export function remove(phase: Phase, staged: Staged): Tidy {
  const { folder, name, id, base, backups } = staged;
  const driver = driverOf(folder);
  const staging = stagingOf(phase, staged);
  const aside = phase.closeLater(openFolder(at(staging, id + ASIDE), folder.path, folder.filesystem));
  renameEntry(staged, { folder: aside, name });
  // A program that takes no lock may have replaced it since the last look.
  const taken = driver.statLatest(aside, name);
  if (!taken || !isSameContent(base!, taken)) throw vanished(name);
  fs.unlinkSync(stagedPath(staged));
  // It must not be put back as a file that a late writer has hidden.
  if (backups) removeBackups(staging, backups);
  driver.syncFolder(staging, undefined);
  if (driver.syncsEachFile) driver.syncFolder(aside, name);
  return () => {
    unlinkIfThere(aside, name);
    removeIfEmpty(staging, id + ASIDE);
  };
}

/** Commits an append, and writes it. Gives nothing if a program without the lock has changed the target, and nothing is written. */
export function* append(
  phase: Phase,
  staged: Staged,
  isLockValid: () => boolean,
  dropsEvidence: boolean,
): Phased<Tidy | undefined> {
  const { folder, id } = staged;
  const staging = stagingOf(phase, staged);
  fs.renameSync(stagedPath(staged) + PENDING, stagedPath(staged) + COMMITTED);
  yield;
  // Without the record, a power cut could leave half an append that nobody finishes.
  phase.sync(staging, id + COMMITTED);
  phase.sync(folder, undefined);
  const record = readAppend(staging, id);
  const progress = record && applyAppend(staging, record, staged);
  if (progress === 'written') {
    fs.unlinkSync(at(staging, id));
    return () => void (dropsEvidence && unlinkIfThere(staging, id + COMMITTED));
  }
  // Once the lock has gone, another process may have written it before the change.
  if (!progress || !isLockValid()) throw vanished(id);
  fs.renameSync(at(staging, id), at(staging, id + EVICTED));
  return undefined;
}

/** Removes the names of our own attempt, unless it is committed and unfinished. What stays, the next writer ends. */
export function unstage(staging: Folder, id: string): void {
  const unlink = (suffix: string): void => ignoring(['EIO', 'EBUSY'], () => unlinkIfThere(staging, id + suffix));
  if (isRecord(id)) unlink(PENDING);
  if (isRecord(id) && statAt(staging, id + COMMITTED)) {
    if (purposeOf(id) === 'append' && !statAt(staging, id)) unlink(COMMITTED);
    return;
  }
  unlink('');
  if (purposeOf(id) === 'member') [PARTIAL, MEMBER].forEach(unlink);
  if (usesAside(staging, id)) removeIfEmpty(staging, id + ASIDE);
}

export function usesAside(folder: Folder, id: string): boolean {
  return purposeOf(id) === 'remove' || (!isRecord(id) && driverOf(folder).renameOverOpenFile === 'deletes');
}

/** Throws ENOENT if the staging folder has gone, and the attempt with it. */
export function stagingOf(phase: Phase, { folder, staging }: Staged): Folder {
  // A stat would cost a request. If this is another folder by now, the attempt's names are missing from it.
  const descriptor = openPlace(at(folder, STAGING_FOLDER));
  return phase.closeLater({ ...folder, ...staging, descriptor, path: childOf(folder.path, STAGING_FOLDER) });
}
