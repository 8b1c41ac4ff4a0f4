import fs from 'node:fs';
import { isSameContent, isSameFile, isUnchanged, type LiveStat } from '../../share/file-stat.js';
import { refuseOwnFiles } from '../../share/locate.js';
import { childOf, missingFolder, splitPath } from '../../share/paths.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, isErrno } from '../../support/errno.js';
import { now } from '../../support/time.js';
import { toWire, type WireError } from '../../support/wire-error.js';
import { copyAccess } from '../fs/access.js';
import { closeContent, type Opened, openContent, refuseIrregular, writeAll } from '../fs/content-io.js';
import { driverOf, refuseUnfitMount } from '../fs/drivers.js';
import {
  at,
  createEmpty,
  type Entry,
  list,
  pathOf,
  reopenFolder,
  statAt,
  statOpen,
  unlinkIfThere,
  withRealPaths,
} from '../fs/folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { Phase, Phased } from '../io/phases.js';
import { mayAppend, openForAppend, writeHeader } from './append.js';
import {
  type Backups,
  backupsIn,
  haveWritersEnded,
  removeBackups,
  removeTombstones,
  restoreHidden,
} from './backups.js';
import { type AttemptShape, createAttempt } from './create-attempt.js';
import { type EndedAttempt, evictAll, receiptName } from './evict.js';
import { append, create, remove, replace, stagedPath, stagingOf, unstage } from './landing.js';
import { type FileId, ID_ENDINGS, namesOf, purposeOf, SPARE } from './layout.js';
import { retireByLink } from './retire.js';
import { listLatest, openStaging } from './staging.js';

// The steps that change a file, in order: `stage`, `seal`, `publish`. They run on an I/O thread, and `Commit` drives
// them. None relies on the lock: each writer stages before it lists, so of any two, the later to list sees the other.

export interface StageRequest extends AttemptShape {
  /** Without the ending that tells its purpose. */
  id: string;
  /** A committed member whose change this attempt makes, and which it therefore does not wait for. */
  finishes?: string | undefined;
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
  /** Missing if it was staged as another name for a source. */
  descriptor: number | undefined;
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
  /** Its source, or the member that it was to finish, has gone. */
  | { kind: 'needless' }
  /** The target cannot be appended to in place. */
  | { kind: 'must copy' }
  | { kind: 'again' };

/** The fence: stage a file, evict every other attempt at the target, refresh our view, and only then read. */
export function* stage(phase: Phase, request: StageRequest): Phased<StageResult> {
  const { key, given, finishes } = request;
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

  const mustCopy = request.purpose === 'append' && !(seen && phase.commitsRecords);
  const purpose = mustCopy ? 'replace' : (request.purpose ?? 'replace');
  const id = request.id + ID_ENDINGS[purpose];
  const created = createAttempt(phase, folder, { ...request, id, relative, isPrivate: seen !== undefined });
  // A caller with a source starts again, and finds out for itself whether that is still there.
  if (!created) return { kind: request.source ? 'needless' : 'again' };
  const { staging, descriptor } = created;
  let content: Opened | undefined;
  let result: StageResult = { kind: 'again' };
  try {
    yield;
    let listing = phase.once(`list ${staging.id}`, () => list(staging));
    // A listing without our own file comes from a cache, or we have been evicted already.
    if (!listing.includes(id)) return result;
    const attempts = evictAll(phase, folder, staging, listing, { key, name, spared: [id, finishes] });
    if (attempts.some((attempt) => !request.ended.includes(attempt.id))) return { kind: 'evicted others', attempts };
    if (attempts.length > 0) {
      listing = listLatest(staging);
      if (!listing.includes(id)) return result;
      // The refresh below is shared with other operations, and has to come after these evictions.
      yield;
    }
    // A member's staged file goes before any later update comes, so finding it now shows that none has.
    if (finishes !== undefined && !listLatest(staging).includes(finishes)) return { kind: 'needless' };
    const backups = backupsIn(namesOf(listing, { key, name }));
    const mayBeHidden = !haveWritersEnded(staging, backups);

    driver.refreshFile(folder, name, () => phase.once(`fenced ${folder.id}`, () => driver.refreshFolder(folder)));
    if (request.isRetry) driver.dropCachedInode?.(folder, name, at(staging, id + SPARE));
    const inPlace = purpose === 'append' && !mayBeHidden ? openForAppend(target) : undefined;
    if (purpose === 'append' && !inPlace) return { kind: 'must copy' };
    content = inPlace ?? openContent(target);
    if (!content && restoreHidden(target, staging, id, backups)) return result;
    if (!mayBeHidden) {
      removeBackups(staging, backups);
      removeTombstones(staging, backups);
    }

    // The staged file's mode was chosen by whether the target was there.
    const appearedOrVanished = (content === undefined) !== (seen === undefined);
    if (appearedOrVanished) return result;
    const stat = descriptor === undefined ? statAt(staging, id) : statOpen(descriptor);
    if (!stat) return result;
    if (content && descriptor !== undefined && purpose !== 'remove')
      copyAccess({ ...target, stat: content.stat }, { folder: staging, name: id, descriptor, stat });
    if (inPlace) {
      if (!mayAppend(statOpen(descriptor!), { ...target, stat: inPlace.stat })) return { kind: 'must copy' };
      writeHeader(descriptor!, name, inPlace);
    }
    const staged = { id, key, relative, name, descriptor, stat, base: content?.stat, folder: reopenFolder(folder) };
    return (result = { kind: 'staged', staged: { ...staged, backups: mayBeHidden ? backups : undefined }, content });
  } catch (error) {
    // ELOOP: the refresh has shown the target to be a symlink.
    if (isErrno(error, ...GONE, 'ELOOP')) return result;
    throw error;
  } finally {
    if (result.kind !== 'staged') {
      closeContent(content);
      if (descriptor !== undefined) closeQuietly(descriptor);
      unstage(staging, id);
    }
  }
}

/** Writes the last bytes, syncs and closes. The descriptor is closed whatever happens. */
function* seal({ descriptor }: Staged, tail: Uint8Array): Phased<void> {
  if (descriptor === undefined) return;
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

/** Seals a staged file that an intent or a plan will name, and leaves a receipt for its rename. Both have to survive a power cut. */
export function* sealForIntent(phase: Phase, { staged, tail }: { staged: Staged; tail: Uint8Array }): Phased<LiveStat> {
  yield* seal(staged, tail);
  const staging = stagingOf(phase, staged);
  const sealed = { ...staged.stat, ...statAt(staging, staged.id) };
  if (purposeOf(staged.id) === 'replace') createEmpty(staging, receiptName(staged.id, sealed));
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
  /** The same, found after an append was committed. It has evicted itself. */
  | { kind: 'overtaken' }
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

  const purpose = purposeOf(staged.id);
  let tidy = (): void => void (closesFolder && unstage(stagingOf(phase, staged), staged.id));
  try {
    if (purpose !== 'append') tidy = (purpose === 'remove' ? remove : byLink ? create : replace)(phase, staged);
    else if (!(yield* append(phase, staged, () => now() <= validUntil))) return { kind: 'overtaken' };
  } catch (error) {
    const cause = isErrno(error, 'EBUSY', 'EXDEV') ? mountPointError(pathOf(staged)) : undefined;
    return { kind: 'doubtful', error: toWire(cause ?? withRealPaths(error)) };
  }
  yield;
  try {
    if (purpose !== 'append') phase.sync(staged.folder, staged.name);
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

export function isTargetAsRead(phase: Phase, staged: Staged): boolean {
  const { folder, name, base, id } = staged;
  const driver = driverOf(folder);
  if (phase.folder(splitPath(staged.relative)[0])?.id !== folder.id) return false;
  const current = driver.statLatest(folder, name);
  // Staging a move gives the file a second name, which changes its ctime.
  const isOnlyLinked =
    purposeOf(id) === 'member' && base && current && current.nlink > 1 && isSameContent(base, current);
  if (!isOnlyLinked && !isUnchanged(base, current)) return false;
  if (!base || !driver.dropCachedInode) return true;
  // An evicted writer must not touch the target: that would only make its successor start again.
  const staging = stagingOf(phase, staged);
  if (statAt(staging, id)) driver.dropCachedInode(folder, name, at(staging, id + SPARE));
  return isSameFile(base, statAt(folder, name));
}

/** Ends our own attempt if nobody will ask about it: it never came to the rename, or its outcome is on record. */
export function discard(
  phase: Phase,
  request: { staged: Staged; isOpen: boolean; sealed: LiveStat | undefined },
): void {
  const { staged, isOpen, sealed } = request;
  if (isOpen && staged.descriptor !== undefined) closeQuietly(staged.descriptor);
  const staging = openStaging(phase, phase.closeLater(staged.folder));
  if (staging && sealed) unlinkIfThere(staging, receiptName(staged.id, sealed));
  if (staging) unstage(staging, staged.id);
}
