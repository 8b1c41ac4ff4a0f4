import fs from 'node:fs';
import { isSameFile, isUnchanged, type LiveStat } from '../../share/file-stat.js';
import { refuseOwnFiles } from '../../share/locate.js';
import { childOf, missingFolder, splitPath } from '../../share/paths.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno, NO_HARD_LINKS } from '../../support/errno.js';
import { now } from '../../support/time.js';
import { toWire, type WireError } from '../../support/wire-error.js';
import { copyAccess } from '../fs/access.js';
import { closeContent, type Opened, openContent, refuseIrregular, writeAll } from '../fs/content-io.js';
import { driverOf, refuseUnfitMount } from '../fs/drivers.js';
import {
  at,
  createEmpty,
  type Entry,
  type Folder,
  list,
  openFolder,
  pathOf,
  removeIfEmpty,
  reopenFolder,
  statAt,
  statOpen,
  unlinkIfThere,
  withRealPaths,
} from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { Phase, Phased } from '../io/phases.js';
import {
  addName,
  assertStaged,
  type Backups,
  backupsIn,
  haveWritersEnded,
  removeBackups,
  removeTombstones,
  restoreHidden,
} from './backups.js';
import { type EndedAttempt, evictAll, receiptName } from './evict.js';
import { ASIDE, BASE, type FileId, namesOf, NEXT, SPARE, STAGING_FOLDER, TOMBSTONE } from './layout.js';
import { retireByLink } from './retire.js';
import { createInStaging, listLatest, openStaging } from './staging.js';

// The steps that replace a file, in order: `stage`, `seal`, `publish`. They run on an I/O thread, and `Commit` drives
// them. None relies on the lock: each writer stages before it lists, so of any two, the later to list sees the other.

export interface StageRequest {
  id: string;
  /** Share-relative. No symlink on the way is followed. */
  relative: string;
  key: FileId['key'];
  /** A path that a user gave, which has to resolve to `relative`. */
  given?: string | undefined;
  makeFolder?: boolean | undefined;
  /** An earlier commit of the same change did not land. */
  isRetry?: boolean | undefined;
  /**
   * Attempts whose eviction we have recorded. On CIFS their files stay listed for as long as someone has them open, so we
   * go on past them. They are evicted again all the same: one that was caught while it started may have gone on since.
   */
  ended: string[];
}

/** A staged file: the only one that can replace its target, until it is evicted. Its owner closes `folder`. */
export interface Staged extends Entry, FileId {
  id: string;
  relative: string;
  descriptor: number;
  stat: LiveStat;
  /** The target when it was read. */
  base: LiveStat | undefined;
  /** Present while a late writer could hide the target. */
  backups: Backups | undefined;
}

export type StageResult =
  | { kind: 'staged'; staged: Staged; content: Opened | undefined }
  /** The path leads somewhere else, and so has another lock. */
  | { kind: 'moved'; relative: string }
  /** Others were in the way and have been evicted. Record the verdicts, erase the attempts, and stage again. */
  | { kind: 'evicted others'; attempts: EndedAttempt[] }
  | { kind: 'again' };

/** The fence: stage a file, evict every other attempt at the target, refresh our view, and only then read. */
export function* stage(phase: Phase, request: StageRequest): Phased<StageResult> {
  const { id, key, given } = request;
  const relative = given === undefined ? request.relative : phase.locator.locate(given);
  if (relative !== request.relative) return { kind: 'moved', relative };
  refuseOwnFiles(relative);
  const [folderPath, name] = splitPath(relative);
  const folder = request.makeFolder ? phase.makeFolder(folderPath) : phase.folder(folderPath);
  if (!folder) throw missingFolder(childOf(phase.share.root, relative), childOf(phase.share.root, folderPath));
  refuseUnfitMount(folder);
  const driver = driverOf(folder);
  const target = { folder, name };
  const seen = statAt(folder, name);
  if (seen) refuseIrregular(pathOf(target), seen);

  const { staging, descriptor } = createInStaging(phase, folder, (staging) => {
    // This comes before the staged file, so that whoever evicts that finds this too.
    if (driver.renameOverOpenFile === 'deletes') ignoring(['EEXIST'], () => makeFolderLikeParent(staging, id + ASIDE));
    return { staging, descriptor: fs.openSync(at(staging, id), 'wx', seen ? 0o600 : 0o666) };
  });
  let content: Opened | undefined;
  let result: StageResult = { kind: 'again' };
  try {
    yield;
    let listing = phase.once(`list ${staging.id}`, () => list(staging));
    // A listing without our own file comes from a cache, or we have been evicted already.
    if (!listing.includes(id)) return result;
    const attempts = evictAll(phase, folder, staging, listing, { key, name, own: id });
    if (attempts.some((attempt) => !request.ended.includes(attempt.id))) return { kind: 'evicted others', attempts };
    if (attempts.length > 0) {
      listing = listLatest(staging);
      if (!listing.includes(id)) return result;
      // The refresh below is shared with other operations, and has to come after these evictions.
      yield;
    }
    const backups = backupsIn(namesOf(listing, { key, name }));
    const mayBeHidden = !haveWritersEnded(staging, backups);

    driver.refreshFile(folder, name, () => phase.once(`fenced ${folder.id}`, () => driver.refreshFolder(folder)));
    if (request.isRetry) driver.dropCachedInode?.(folder, name, at(staging, id + SPARE));
    content = openContent(target);
    if (!content && restoreHidden(target, staging, id, backups)) return result;
    if (!mayBeHidden) {
      removeBackups(staging, backups);
      removeTombstones(staging, backups);
    }

    // The staged file's mode was chosen by whether the target was there.
    const appearedOrVanished = (content === undefined) !== (seen === undefined);
    if (appearedOrVanished) return result;
    const stat = statOpen(descriptor);
    if (content) copyAccess({ ...target, stat: content.stat }, { folder: staging, name: id, descriptor, stat });
    const staged = { id, key, relative, name, descriptor, stat, base: content?.stat, folder: reopenFolder(folder) };
    return (result = { kind: 'staged', staged: { ...staged, backups: mayBeHidden ? backups : undefined }, content });
  } catch (error) {
    // ELOOP: the refresh has shown the target to be a symlink.
    if (isErrno(error, ...GONE, 'ELOOP')) return result;
    throw error;
  } finally {
    if (result.kind !== 'staged') {
      closeContent(content);
      closeQuietly(descriptor);
      unstage(staging, id);
    }
  }
}

/** Writes the last bytes, syncs and closes. The descriptor is closed whatever happens. */
function* seal({ descriptor }: Staged, tail: Uint8Array): Phased<void> {
  try {
    writeAll(descriptor, tail);
    // With all of a batch written first, the first sync commits the journal for the rest.
    yield;
    fs.fsyncSync(descriptor);
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
  fs.closeSync(descriptor);
}

/** Seals a staged file that an intent will name, and leaves its receipt. Both have to survive a power cut. */
export function* sealForIntent(phase: Phase, { staged, tail }: { staged: Staged; tail: Uint8Array }): Phased<LiveStat> {
  yield* seal(staged, tail);
  const staging = stagingOf(phase, staged);
  const sealed = { ...staged.stat, ...statAt(staging, staged.id) };
  createEmpty(staging, receiptName(staged.id, sealed));
  yield;
  for (const folder of [staging, staged.folder]) phase.sync(folder, undefined);
  return sealed;
}

export interface PublishRequest {
  staged: Staged;
  /** The last of the content. Without it, the file has been sealed already. */
  tail: Uint8Array | undefined;
  /** When the lock stops being trustworthy, on the `now` clock. */
  validUntil: number;
  /** Shared memory that becomes 1 once the database has confirmed the lock. The answer travels while we sync. */
  lockConfirmed: Int32Array;
  /** Close the folder once the file is published, since the caller has no more use for it. */
  closesFolder: boolean;
  /** Publish a new file by a link, which cannot replace one that a cache has kept from us. */
  byLink: boolean;
  /** Give the version that is replaced a hidden name first. */
  retiresBase: boolean;
}

export type PublishResult =
  | { kind: 'published' }
  /** Sealed, but the lock needs another look first. */
  | { kind: 'late' }
  /** The target is not the version that was read, or its folder is no longer at the path. */
  | { kind: 'changed' }
  | { kind: 'cannot retire' }
  /** The rename or link reported an error, which does not prove that it failed. */
  | { kind: 'doubtful'; error: WireError }
  | { kind: 'unsynced'; error: WireError };

/** An error that this throws came before the rename, so the target is untouched. */
export function* publish(phase: Phase, request: PublishRequest): Phased<PublishResult> {
  const { staged, tail, validUntil, lockConfirmed, closesFolder, byLink } = request;
  if (tail) yield* seal(staged, tail);
  if (Atomics.load(lockConfirmed, 0) === 0) return { kind: 'late' };
  if (!isTargetAsRead(phase, staged)) return { kind: 'changed' };
  if (now() > validUntil) return { kind: 'late' };
  if (request.retiresBase) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    fs.lstatSync(stagedPath(staged));
    if (!retireByLink(phase, staged, staged.id)) return { kind: 'cannot retire' };
  }

  let tidy: () => void;
  try {
    tidy = byLink ? create(phase, staged) : replace(phase, staged);
  } catch (error) {
    const cause = isErrno(error, 'EBUSY', 'EXDEV') ? mountPointError(pathOf(staged)) : undefined;
    return { kind: 'doubtful', error: toWire(cause ?? withRealPaths(error)) };
  }
  yield;
  try {
    phase.sync(staged.folder, staged.name);
  } catch (error) {
    return { kind: 'unsynced', error: toWire(withRealPaths(error)) };
  }
  try {
    tidy();
  } catch {
    // The update stands, and the next writer removes what is left.
  }
  if (closesFolder) phase.closeLater(staged.folder);
  return { kind: 'published' };
}

function isTargetAsRead(phase: Phase, staged: Staged): boolean {
  const { folder, name, base, id } = staged;
  const driver = driverOf(folder);
  if (phase.folder(splitPath(staged.relative)[0])?.id !== folder.id) return false;
  if (!isUnchanged(base, driver.statLatest(folder, name))) return false;
  if (!base || !driver.dropCachedInode) return true;
  // An evicted writer must not touch the target: that would only make its successor start again.
  const staging = stagingOf(phase, staged);
  if (statAt(staging, id)) driver.dropCachedInode(folder, name, at(staging, id + SPARE));
  return isSameFile(base, statAt(folder, name));
}

/** The source goes through the staging folder's name, so moving that folder away stops the rename too. */
function stagedPath({ folder, id }: Staged): string {
  return at(folder, `${STAGING_FOLDER}/${id}`);
}

/** Publishes a new file, and gives what has to be tidied afterwards. */
function create(phase: Phase, staged: Staged): () => void {
  try {
    fs.linkSync(stagedPath(staged), at(staged.folder, staged.name));
  } catch (error) {
    if (isErrno(error, ...NO_HARD_LINKS)) return replace(phase, staged);
    throw error;
  }
  return () => unstage(stagingOf(phase, staged), staged.id);
}

/** Renames the staged file into place, so that the target survives a failure or a crash at any step. */
function replace(phase: Phase, staged: Staged): () => void {
  const { folder, name, id, base, backups } = staged;
  const { renameOverOpenFile } = driverOf(folder);
  const rename = (): void => fs.renameSync(stagedPath(staged), at(folder, name));
  if (renameOverOpenFile === 'atomic' && !backups) {
    rename();
    return () => undefined;
  }
  const staging = stagingOf(phase, staged);
  const inStaging = (suffix: string): Entry => ({ folder: staging, name: id + suffix });
  const keepsBackup = renameOverOpenFile === 'hides' || backups !== undefined;
  if (keepsBackup) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    fs.lstatSync(at(staging, id));
    // From here on an evictor leaves a tombstone. With no base to make it do so, we leave one ourselves.
    if (base) addName(staged, inStaging(BASE), staging, id);
    else createEmpty(staging, id + TOMBSTONE);
    // An evictor that came before that has left none, so we must not call rename at all.
    assertStaged(staging, id);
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
  if (aside) fs.renameSync(at(folder, name), at(aside, name));
  rename();
  return () => {
    if (keepsBackup) unlinkIfThere(staging, id + (base ? BASE : TOMBSTONE));
    if (aside) unlinkIfThere(aside, name);
    if (renameOverOpenFile === 'deletes') removeIfEmpty(staging, id + ASIDE);
  };
}

/** Ends our own attempt if nobody will ask about it: it never came to the rename, or its outcome is on record. */
export function discard(
  phase: Phase,
  request: { staged: Staged; isOpen: boolean; sealed: LiveStat | undefined },
): void {
  const { staged, isOpen, sealed } = request;
  if (isOpen) closeQuietly(staged.descriptor);
  const staging = openStaging(phase, phase.closeLater(staged.folder));
  if (staging && sealed) unlinkIfThere(staging, receiptName(staged.id, sealed));
  if (staging) unstage(staging, staged.id);
}

function unstage(staging: Folder, id: string): void {
  // What cannot be removed now, the next writer evicts.
  ignoring(['EIO', 'EBUSY'], () => unlinkIfThere(staging, id));
  if (driverOf(staging).renameOverOpenFile === 'deletes') removeIfEmpty(staging, id + ASIDE);
}

/** Throws ENOENT if the staging folder has gone, and the attempt with it. */
function stagingOf(phase: Phase, { folder }: Staged): Folder {
  return phase.closeLater(
    openFolder(at(folder, STAGING_FOLDER), childOf(folder.path, STAGING_FOLDER), folder.filesystem),
  );
}
