import { isRegular, type LiveStat } from '../../share/file-stat.js';
import { keyOf } from '../../share/key.js';
import { splitPath } from '../../share/paths.js';
import { GONE, ignoring, isErrno, MISSING, READ_ONLY, rootErrno } from '../../support/errno.js';
import { backupsIn } from '../commit/backups.js';
import { type EndedAttempt, evictAll, hasNewVerdict } from '../commit/evict.js';
import { ASIDE, BASE, type FileId, namesOf, type StagingName, unfinishedAttempts } from '../commit/layout.js';
import { latestStaging } from '../commit/staging.js';
import { type Opened, openContent } from '../fs/content-io.js';
import { driverOf } from '../fs/drivers.js';
import { type Folder, reopenFolder, statAt } from '../fs/folder.js';
import type { Phase, Phased } from './phases.js';
import { refreshEntry } from './plain-view.js';

// Reading without the fence: for readers, for a rule's inputs, and for the holder of a lock.

export type OpenResult =
  | { kind: 'file'; content: Opened; companion: LiveStat | undefined; folder: Folder | undefined }
  | { kind: 'absent' }
  /** A writer is at work on the file, or died while it was. Passing the fence settles that. */
  | { kind: 'interrupted' }
  | { kind: 'irregular' };

export interface OpenRequest {
  /** An absolute path, whose symlinks are followed, or a share-relative one, whose symlinks are not. */
  path: string;
  /** A name beside the file, to look at too. */
  companion?: string | undefined;
  /** Also give the file's folder, which the caller then has to close. */
  keepFolder?: boolean;
  /** The caller holds the file's lock, so any attempt at the file is a displaced writer's. */
  isLocked?: boolean;
}

const STALE_TRIES = 10;

/** Opens the latest version of a file. */
export function* openLatest(phase: Phase, request: OpenRequest): Phased<OpenResult> {
  const { path, companion: companionName } = request;
  const relative = path.startsWith('/') ? phase.locator.locate(path) : path;
  const [folderPath, name] = splitPath(relative);
  const folder = phase.folder(folderPath);
  if (!folder) return { kind: 'absent' };
  const driver = driverOf(folder);
  const file = { key: keyOf(phase.share.id, relative), name };
  if (request.isLocked && unfinishedAttempts(stagedNames(phase, folder, file)).length > 0)
    return { kind: 'interrupted' };
  for (const each of companionName === undefined ? [name] : [name, companionName])
    ignoring(MISSING, () => driver.refreshFile(folder, each, () => phase.refresh(folder)));

  for (let tries = 1; ; tries++) {
    try {
      const seen = statAt(folder, name);
      if (seen && !isRegular(seen)) return { kind: 'irregular' };
      if (companionName !== undefined) driver.recheckName(folder, companionName);
      const companion = seen && companionName !== undefined ? statAt(folder, companionName) : undefined;
      // A rule reads its input once, and then usually moves it, so a cached copy would only be in the way.
      const content = openContent({ folder, name }, request.keepFolder ? seen : undefined);
      if (content)
        return { kind: 'file', content, companion, folder: request.keepFolder ? reopenFolder(folder) : undefined };
      yield;
      if (mayBeHidden(stagedNames(phase, folder, file))) return { kind: 'interrupted' };
      // A writer that had the file aside or hidden may have finished since we looked.
      if (driver.renameOverOpenFile === 'atomic') return { kind: 'absent' };
      ignoring(GONE, () => driver.refreshFile(folder, name, () => phase.refresh(folder)));
      if (!driver.statLatest(folder, name)) return { kind: 'absent' };
    } catch (error) {
      // The file was replaced between our look-up and our read.
      if (!isErrno(error, ...GONE) || tries >= STALE_TRIES) throw error;
      ignoring(GONE, () => driver.refreshFile(folder, name, () => driver.refreshFolder(folder)));
    }
  }
}

export interface LockedPath {
  /** What was locked. */
  relative: string;
  /** The path that a user gave, which has to resolve to `relative`. */
  given: string;
  /** False inside a rewrite of the file, whose attempt is the caller's own. */
  evicts: boolean;
  /** Attempts whose eviction has been recorded. */
  ended: EndedAttempt[];
}

export type LockedResult =
  | { kind: 'ready' | 'no folder' | 'hidden' }
  | { kind: 'moved'; relative: string }
  | { kind: 'evicted others'; attempts: EndedAttempt[] };

/** Prepares a path for the holder of its lock, who may read it with any program: evicts its writers, then refreshes it. */
export function prepareLocked(phase: Phase, { relative, given, evicts, ended }: LockedPath): LockedResult {
  const real = phase.locator.locate(given);
  if (real !== relative) return { kind: 'moved', relative: real };
  const [folderPath, name] = splitPath(relative);
  const folder = phase.folder(folderPath);
  if (!folder) return { kind: 'no folder' };
  const file = { key: keyOf(phase.share.id, relative), name };
  const found = evicts ? sharedStaging(phase, folder) : undefined;
  let attempts: EndedAttempt[] = [];
  try {
    if (found) attempts = evictAll(phase, folder, found.staging, found.listing, file);
  } catch (error) {
    // A user who may not evict here may not write here either, and so has no update to lose.
    if (![...GONE, ...READ_ONLY].includes(rootErrno(error) ?? '')) throw error;
  }
  if (hasNewVerdict(attempts, ended)) return { kind: 'evicted others', attempts };

  const stat = refreshEntry(phase, folder, name);
  // By custom `n.lock` stands for `n`, which its holders may write with any program, so that nothing is on record.
  if (/.\.lock$/i.test(name))
    ignoring([...GONE, 'EACCES'], () => refreshEntry(phase, folder, name.slice(0, -'.lock'.length)));
  return { kind: !stat && found && mayBeHidden(namesOf(found.listing, file)) ? 'hidden' : 'ready' };
}

function mayBeHidden(names: StagingName[]): boolean {
  const { tombstones, usable } = backupsIn(names);
  const isBeingReplaced = names.some(
    ({ id, suffix }) => suffix === ASIDE || (suffix === BASE && unfinishedAttempts(names).includes(id)),
  );
  return isBeingReplaced || (tombstones.length > 0 && usable.length > 0);
}

function stagedNames(phase: Phase, folder: Folder, file: FileId): StagingName[] {
  return namesOf(sharedStaging(phase, folder)?.listing ?? [], file);
}

function sharedStaging(phase: Phase, folder: Folder): ReturnType<typeof latestStaging> {
  return phase.once(`staging ${folder.id}`, () => ignoring([...GONE, 'EACCES'], () => latestStaging(phase, folder)));
}
