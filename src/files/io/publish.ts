import fs from 'node:fs';
import { isUnchanged } from '../../share/file-stat.js';
import { filesystemOf } from '../../share/filesystem.js';
import { statIfThere } from '../../share/locate.js';
import { refreshName } from '../../share/refresh.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import { now } from '../../support/time.js';
import { toWire, type WireError } from '../../support/wire-error.js';
import type { Phase, Phased } from './phases.js';
import { ASIDE, asideFile, folderOf, stagedPath, stagingFolder } from './names.js';
import { statLatest } from './reading.js';
import { dropCachedInode } from './refresh.js';
import type { Staged } from './stage.js';
import { removeIfEmpty } from './staging-folder.js';

export interface PublishRequest {
  staged: Staged;
  /** The last of the content. With it, the staged file is sealed first; without, it has been. */
  tail: Uint8Array | undefined;
  /** When the lock stops being trustworthy, on the `now` clock. */
  validUntil: number;
  /** Replace even a file that we saw as absent. The outcome of a rename can be settled later; that of a link cannot. */
  byRename: boolean;
}

export type PublishResult =
  | { kind: 'published' }
  /** Sealed, but the lease needs another look first. */
  | { kind: 'late' }
  /** The target is not the version that was read: someone who took no lock has changed it, or a listing misled us. */
  | { kind: 'changed' }
  /** The rename or link reported an error, which does not prove that it failed. */
  | { kind: 'doubtful'; error: WireError }
  | { kind: 'unsynced'; error: WireError };

export const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS'];

export function writeAll(descriptor: number, bytes: Uint8Array): void {
  for (let written = 0; written < bytes.length;) {
    written += fs.writeSync(descriptor, bytes, written, Math.min(bytes.length - written, 1 << 30));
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

/** Seals a staged file that an intent will name. Its absence will be evidence, so its name has to survive a power cut. */
export function* sealForIntent(phase: Phase, { staged, tail }: { staged: Staged; tail: Uint8Array }): Phased<void> {
  yield* seal(staged, tail);
  yield;
  for (const folder of [stagingFolder(staged.target), folderOf(staged.target)])
    phase.once(`sync ${folder}`, () => syncFolder(folder));
}

/** An error that this throws came before the rename, so the target is untouched. */
export function* publish(phase: Phase, { staged, tail, validUntil, byRename }: PublishRequest): Phased<PublishResult> {
  if (tail) yield* seal(staged, tail);
  const folder = folderOf(staged.target);
  const { cached, cachesByName } = filesystemOf(folder);
  if (!isUnchanged(staged.base, statLatest(staged.target, cached))) return { kind: 'changed' };
  if (now() > validUntil) return { kind: 'late' };
  if (staged.base && cachesByName) {
    dropCachedInode(staged);
    refreshName(staged.target);
    if (statIfThere(staged.target)?.ino !== staged.base.ino) return { kind: 'changed' };
  }

  try {
    if (staged.base) replace(staged);
    else if (byRename) fs.renameSync(stagedPath(staged), staged.target);
    else create(staged);
  } catch (error) {
    return { kind: 'doubtful', error: toWire(error) };
  }
  yield;
  try {
    phase.once(`sync ${folder}`, () => syncFolder(folder));
  } catch (error) {
    return { kind: 'unsynced', error: toWire(error) };
  }
  tidy(staged, byRename);
  return { kind: 'published' };
}

/**
 * When a rename onto an open file fails, the CIFS client unlinks that file and tries again, which can lose both.
 * So the target first goes into this attempt's own folder. An evictor removes that folder, or puts the target back.
 */
function replace(staged: Staged): void {
  if (staged.viaAside) fs.renameSync(staged.target, asideFile(staged));
  fs.renameSync(stagedPath(staged), staged.target);
}

/** "Absent" may come from a cache, so a new file is published by a call that cannot replace one. */
function create(staged: Staged): void {
  try {
    fs.linkSync(stagedPath(staged), staged.target);
  } catch (error) {
    if (!isErrno(error, ...NO_HARD_LINKS)) throw error;
    fs.renameSync(stagedPath(staged), staged.target);
  }
}

/** The update stands whatever happens here, and the next writer removes what is left. */
function tidy(staged: Staged, byRename: boolean): void {
  try {
    if (!staged.base && !byRename) ignoring(GONE, () => fs.unlinkSync(stagedPath(staged)));
    if (staged.viaAside && staged.base) fs.unlinkSync(asideFile(staged));
    if (staged.viaAside) removeIfEmpty(stagedPath(staged, ASIDE));
  } catch {
    return;
  }
}
