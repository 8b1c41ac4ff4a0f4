import fs from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { refuseOwnFiles } from '../../share/locate.js';
import { childOf, missingFolder, splitPath } from '../../share/paths.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, isErrno } from '../../support/errno.js';
import { now } from '../../support/time.js';
import { toWire } from '../../support/wire-error.js';
import { copyAccess } from '../fs/access.js';
import { closeContent, type Opened, openContent, refuseIrregular, SMALL_FILE_BYTES } from '../fs/content-io.js';
import { driverOf, refreshAndStat, refuseUnfitMount } from '../fs/drivers.js';
import {
  at,
  createEmpty,
  type Folder,
  list,
  pathOf,
  removeIfEmpty,
  reopenFolder,
  statAt,
  statOpen,
  unlinkIfThere,
  withRealPaths,
} from '../fs/folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { Phase, Phased } from '../io/phases.js';
import { mayAppend, openForAppend, writeHeader } from './append.js';
import { backupsIn, haveWritersEnded, removeBackups, removeTombstones, restoreHidden } from './backups.js';
import { createAttempt } from './create-attempt.js';
import { evictAll, hasNewVerdict, receiptName } from './evict.js';
import { append, create, remove, replace, stagedPath, stagingOf, unstage, usesAside } from './landing.js';
import { ID_ENDINGS, namesOf, purposeOf, SPARE, STAGING_FOLDER, unfinishedAttempts } from './layout.js';
import { retireByLink } from './retire.js';
import { readAhead, renewFolderStat, warmUp } from './read-ahead.js';
import type { PublishRequest, PublishResult, Staged, StageRequest, StageResult } from './steps.js';
import { isFolderInPlace, isLockConfirmed, isTargetAsRead } from './last-look.js';
import { seal, sealWithHelpers } from './seal.js';
import { listLatest, openStaging } from './staging.js';

// The steps that change a file, in order: `stage`, `seal`, `publish`. They run on an I/O thread, and `Commit` drives
// them. None relies on the lock: each writer stages before it lists, so of any two, the later to list sees the other.

/** The fence: stage a file, evict every other attempt at the target, refresh our view, and only then read. */
export function* stage(phase: Phase, request: StageRequest): Phased<StageResult> {
  const cached = request.checksPathLater ? phase.cachedFolder(splitPath(request.relative)[0]) : undefined;
  try {
    return yield* stageIn(phase, request, cached);
  } catch (error) {
    // The error may concern a folder that is no longer at this path.
    if (cached) return { kind: 'again' };
    throw error;
  }
}

/** `cached` is the target's folder as this host has its path cached. With it, steps may be taken ahead of their turn. */
function* stageIn(phase: Phase, request: StageRequest, cached: Folder | undefined): Phased<StageResult> {
  const { key, given, relative, finishes } = request;
  const [folderPath, name] = splitPath(relative);
  const opened = cached && warmUp(phase, { folder: cached, name });
  const real = given === undefined ? relative : phase.locator.locate(given);
  if (real !== relative) return { kind: 'moved', relative: real };
  refuseOwnFiles(relative);
  const folder = cached ?? (request.makeFolder ? phase.makeFolder(folderPath) : phase.folder(folderPath));
  if (!folder) throw missingFolder(childOf(phase.share.root, relative), childOf(phase.share.root, folderPath));
  refuseUnfitMount(folder);
  const driver = driverOf(folder);
  const target = { folder, name };
  const seen = statAt(folder, name);
  if (seen) refuseIrregular(pathOf(target), seen);

  const mustCopy = request.purpose === 'append' && !(seen && phase.commitsRecords);
  const purpose = mustCopy ? 'replace' : (request.purpose ?? 'replace');
  const id = request.id + ID_ENDINGS[purpose];
  const ahead = cached && purpose === 'replace' ? readAhead(phase, target, seen) : undefined;
  let created: ReturnType<typeof createAttempt>;
  try {
    created = createAttempt(phase, folder, { ...request, id, isPrivate: seen !== undefined, isExclusive: !cached });
  } finally {
    ahead?.begin();
  }
  // A caller with a source starts again, and finds out for itself whether that is still there.
  if (!created) return { kind: request.source ? 'needless' : 'again' };
  const { staging, descriptor } = created;
  let content: Opened | undefined;
  let result: StageResult = { kind: 'again' };
  try {
    yield;
    let listing = phase.once(`list ${staging.id}`, () => {
      const early = opened?.read();
      return early?.includes(id) ? early : list(staging);
    });
    // A listing without our own file comes from a cache, or we have been evicted already.
    if (!listing.includes(id)) return result;
    // In a folder that has been moved, the attempts of this name are under another lock.
    if (cached && unfinishedAttempts(namesOf(listing, { key, name })).length > 1) return result;
    const attempts = evictAll(phase, folder, staging, listing, { key, name, spared: [id, finishes] });
    if (hasNewVerdict(attempts, request.ended)) return { kind: 'evicted others', attempts };
    if (attempts.length > 0) {
      listing = listLatest(staging);
      if (!listing.includes(id)) return result;
      // The refresh below is shared with other operations, and has to come after these evictions.
      yield;
    }
    // A member's staged file goes before any later update comes, so finding it now shows that none has.
    if (finishes !== undefined && !refreshAndStat(staging, finishes)) return { kind: 'needless' };
    const backups = backupsIn(namesOf(listing, { key, name }));
    const mayBeHidden = !haveWritersEnded(staging, backups);

    driver.refreshFile(folder, name, () => phase.once(`fenced ${folder.id}`, () => driver.refreshFolder(folder)));
    if (request.isRetry) driver.dropCachedInode?.(folder, name, at(staging, id + SPARE));
    const inPlace = purpose === 'append' && !mayBeHidden ? openForAppend(target) : undefined;
    if (purpose === 'append' && !inPlace) return { kind: 'must copy' };
    const stat = descriptor === undefined ? statAt(staging, id) : statOpen(descriptor);
    if (!stat) return result;
    const early = ahead?.take(statAt(folder, name), stat);
    content = inPlace ?? early?.content ?? openContent(target, seen);
    if (!content && restoreHidden(target, staging, id, backups)) return result;
    if (!mayBeHidden) {
      removeBackups(staging, backups);
      removeTombstones(staging, backups);
    }

    // The staged file's mode was chosen by whether the target was there.
    const appearedOrVanished = (content === undefined) !== (seen === undefined);
    if (appearedOrVanished) return result;
    if (content && descriptor !== undefined && purpose !== 'remove') {
      const old = { ...target, stat: content.stat, attributes: early?.attributes };
      copyAccess(old, { folder: staging, name: id, descriptor, stat });
    }
    if (inPlace) {
      if (!mayAppend(statOpen(descriptor!), { ...target, stat: inPlace.stat })) return { kind: 'must copy' };
      writeHeader(descriptor!, name, inPlace);
    }
    const staged: Staged = {
      ...{ id, key, relative, name, descriptor, stat },
      base: content?.stat,
      folder: reopenFolder(folder),
      staging: { id: staging.id, stat: staging.stat },
      backups: mayBeHidden ? backups : undefined,
      isPathUnchecked: cached !== undefined,
    };
    return (result = { kind: 'staged', staged, content });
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

/** Seals a staged file that an intent or a plan will name, and leaves a receipt for its rename. Both have to survive a power cut. */
export function* sealForIntent(phase: Phase, { staged, tail }: { staged: Staged; tail: Uint8Array }): Phased<LiveStat> {
  yield* seal(phase, { staged, tail });
  const staging = stagingOf(phase, staged);
  const sealed = { ...staged.stat, ...statAt(staging, staged.id) };
  if (purposeOf(staged.id) === 'replace') createEmpty(staging, receiptName(staged.id, sealed));
  yield;
  for (const folder of [staging, staged.folder]) phase.sync(folder, undefined);
  return sealed;
}

/** An error that this throws came before the rename, so the target is untouched. */
export function* publish(phase: Phase, request: PublishRequest): Phased<PublishResult> {
  const { staged, tail, validUntil, lockConfirmed, closesFolder, byLink } = request;
  const purpose = purposeOf(staged.id);
  // Only the rename needs the sync and the check of the path, so helpers can see to both while we prepare for it.
  const isPlain = purpose === 'replace' && !byLink && !request.retiresBase && request.bytes <= SMALL_FILE_BYTES;
  const helped = isPlain && phase.hasHelpers ? sealWithHelpers(phase, staged, tail) : undefined;
  if (tail && !helped) yield* seal(phase, { staged, tail });
  const refuse = (kind: 'late' | 'changed'): PublishResult => (helped?.assertSealed(), { kind });
  if (!isLockConfirmed(phase, lockConfirmed)) return refuse('late');
  const mayRename = helped?.beginLastLook();
  if (!helped && !isFolderInPlace(phase, staged)) return refuse('changed');
  if (!isTargetAsRead(phase, staged)) return refuse('changed');
  if (now() > validUntil) return refuse('late');
  if (request.retiresBase) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    fs.lstatSync(stagedPath(staged));
    if (!retireByLink(phase, staged, staged.id)) return { kind: 'cannot retire' };
  }

  let tidy: (() => void) | undefined;
  try {
    if (purpose === 'append') tidy = yield* append(phase, staged, () => now() <= validUntil, closesFolder);
    else if (purpose === 'remove') tidy = remove(phase, staged);
    else tidy = byLink ? create(phase, staged) : replace(phase, staged, mayRename);
  } catch (error) {
    const cause = isErrno(error, 'EBUSY', 'EXDEV') ? mountPointError(pathOf(staged)) : undefined;
    return { kind: 'doubtful', error: toWire(cause ?? withRealPaths(error)) };
  }
  if (!tidy) return purpose === 'append' ? { kind: 'overtaken' } : refuse('changed');
  yield;
  try {
    if (purpose !== 'append') phase.sync(staged.folder, staged.name);
  } catch (error) {
    return { kind: 'unsynced', error: toWire(withRealPaths(error)) };
  }
  const tidyQuietly = (): void => {
    try {
      tidy();
    } catch {
      // The update stands, and the next writer removes what is left.
    }
  };
  // A `.base` link may outlast the reply. A target that is still aside may not: the next writer would evict this
  // attempt.
  const tidiesLater = helped && closesFolder && !usesAside(staged.folder, staged.id);
  if (tidiesLater) phase.afterReply(tidyQuietly);
  else tidyQuietly();
  // The rename has outdated this host's stat of the folder. Fetching it now spares the next update the wait.
  if (tidiesLater) phase.beside(renewFolderStat, staged.folder);
  if (closesFolder) phase.closeLater(staged.folder);
  return { kind: 'published' };
}

/** Ends our own attempt if nobody will ask about it: it never came to the rename, or its outcome is on record. */
export function discard(
  phase: Phase,
  request: { staged: Staged; isOpen: boolean; mayHaveMoved: boolean; sealed: LiveStat | undefined },
): void {
  const { staged, isOpen, sealed } = request;
  if (isOpen && staged.descriptor !== undefined) closeQuietly(staged.descriptor);
  const staging = openStaging(phase, phase.closeLater(staged.folder));
  if (staging && sealed) unlinkIfThere(staging, receiptName(staged.id, sealed));
  if (staging) unstage(staging, staged.id);
  // The sweeper goes by path, and so would not find a folder that has been moved.
  if (request.mayHaveMoved) removeIfEmpty(staged.folder, STAGING_FOLDER);
}
