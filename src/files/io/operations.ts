import fs from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { MARKER_FILE } from '../../share/marker.js';
import { childOf, splitPath } from '../../share/paths.js';
import { joined } from '../../support/bytes.js';
import { closeQuietly, withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring } from '../../support/errno.js';
import { finishAppend } from '../commit/append.js';
import { bringBack, checkRestore } from '../commit/bring-back.js';
import {
  archiveOrDelete,
  checkDetached,
  detach,
  detachReadyMarker,
  prepareDetach,
  reattach,
} from '../commit/detach.js';
import { findFolder } from '../commit/find-folder.js';
import { stagingOf } from '../commit/landing.js';
import {
  commitPlan,
  dropPlan,
  findUnfinished,
  type Member,
  readPlan,
  refuseUnfinishable,
  retireMember,
} from '../commit/members.js';
import { namesToTry } from '../commit/move.js';
import { discard, publish, sealForIntent, stage } from '../commit/protocol.js';
import { seal } from '../commit/seal.js';
import { askAccess, attributesOf, readOnceStaged, recheckName, renewFolderStat } from '../commit/read-ahead.js';
import type { Staged } from '../commit/steps.js';
import { isFolderInPlace, isTargetAsRead } from '../commit/last-look.js';
import { dropOwnTombstone, eraseAttempt, evictAttempt, statLatest } from '../commit/recovery-steps.js';
import { findLatest, lookAtRetired, returnRetired } from '../commit/retire.js';
import { listRecords, sweep } from '../commit/sweep.js';
import { copyRange, readAt, readStart, writeAll } from '../fs/content-io.js';
import { driverOf } from '../fs/drivers.js';
import { assertRoom } from '../fs/room.js';
import { type Entry, type Folder, list, statAt, statFolderLatest } from '../fs/folder.js';
import { openBundle, removeIfStillEmpty } from './folders.js';
import { checkFolderAccess, listEntries } from './inspection.js';
import { openLatest, prepareLocked } from './open-latest.js';
import { openWhole } from './open-whole.js';
import type { Phase, Phased } from './phases.js';
import { cacheId, refreshPath, wasCachedStale } from './plain-view.js';

/** The calls of updates, reads and rules. Each runs synchronously, on a thread of that share's own. */
export const operations = {
  ...{ openLatest, openWhole, prepareLocked, statLatest },
  ...{ cacheId, refreshPath, wasCachedStale },
  ...{ stage, seal, sealForIntent, publish, discard, isFolderInPlace },
  ...{ recheckName, readOnceStaged, attributesOf, askAccess, renewFolderStat },
  ...{ prepareDetach, detach, checkDetached, detachReadyMarker, archiveOrDelete, reattach, checkRestore, bringBack },
  ...{ lookAtRetired, returnRetired, openBundle, removeIfStillEmpty },
  ...{ evictAttempt, eraseAttempt, dropOwnTombstone, findFolder, sweep },
  ...{ finishAppend, readPlan, findUnfinished, retireMember, dropPlan, listRecords },
  ...{ listEntries, checkFolderAccess },

  commitsRecords: (phase: Phase): boolean => phase.commitsRecords,

  isOnLocalDisk: (phase: Phase): boolean => phase.folder('')!.filesystem === 'local',

  /** Gives whether every member's target is as it was read. */
  checkMembers(phase: Phase, { all, changed }: { all: Staged[]; changed: Staged[] }): boolean {
    for (const staged of changed) refuseUnfinishable(stagingOf(phase, staged), staged);
    return all.every((staged) => isFolderInPlace(phase, staged) && isTargetAsRead(phase, staged));
  },

  commitMembers: (phase: Phase, { first, members }: { first: Staged; members: Member[] }): void =>
    commitPlan(stagingOf(phase, first), members),

  locate: (phase: Phase, given: string): string => phase.locator.locate(given),

  /** Throws unless the share is mounted. */
  statMarker: (phase: Phase): LiveStat | undefined => statAt(phase.folder('')!, MARKER_FILE),

  /** The share's root, each folder on the way to a share-relative path, and the file itself. */
  statAlong(phase: Phase, relative: string): (LiveStat | undefined)[] {
    const names = relative.split('/');
    const folders = names.map((_, depth) => phase.folder(names.slice(0, depth).join('/')));
    const [folder, name] = [folders.at(-1), names.at(-1)!];
    return [
      ...folders.map((each) => each && statFolderLatest(each)),
      folder && driverOf(folder).statLatest(folder, name),
    ];
  },

  statAtPath: (phase: Phase, relative: string): LiveStat | undefined => findLatest(phase, relative)?.stat,

  /** Only an absence is checked with the server, so that asking about many files is cheap. */
  isAbsent(phase: Phase, relative: string): boolean {
    const [place, name] = splitPath(relative);
    const folder = phase.folder(place);
    return !(folder && (statAt(folder, name) ?? findLatest(phase, relative)));
  },

  /** A share-relative path, or a numbered one beside it, that is free or has the file with a certain inode. */
  freePath(phase: Phase, { path, inode }: { path: string; inode?: string | undefined }): string {
    const [place, name] = splitPath(path);
    const folder = phase.folder(place);
    if (!folder) return path;
    phase.refresh(folder);
    for (const each of namesToTry({ folder, name }, inode !== undefined))
      if ([undefined, inode].includes(findLatest(phase, childOf(place, each))?.stat.exactIno))
        return childOf(place, each);
    return path;
  },

  /** Throws the error that a write would get if the folder's volume is full or read-only. */
  assertRoom(phase: Phase, relative: string): void {
    const folder = phase.folder(relative);
    if (folder) assertRoom(folder);
  },

  refreshFolder(phase: Phase, relative: string): void {
    const folder = phase.folder(relative);
    if (folder) phase.refresh(folder);
  },

  namesStartingWith: (phase: Phase, { folder, prefix }: { folder: Folder; prefix: string }): string[] =>
    phase.once(`list ${folder.id}`, () => list(folder)).filter((name) => name.startsWith(prefix)),

  /** Makes a file durable that another writer or program may have left unsynced. */
  *syncFile(phase: Phase, { folder, name }: Entry): Phased<void> {
    const opened = ignoring([...GONE, 'EACCES'], () => driverOf(folder).openLatest(folder, name));
    withDescriptor(opened, (descriptor) => ignoring(['EINVAL', ...GONE], () => fs.fsyncSync(descriptor)));
    yield;
    phase.sync(folder, name);
  },

  close: (_: Phase, descriptor: number): void => closeQuietly(descriptor),

  /** A call that was given up during a hang may share this batch, and still be using the folder. */
  closeFolder: (phase: Phase, folder: Folder): void => void phase.closeLater(folder),

  read: (_: Phase, { descriptor, size }: { descriptor: number; size: number }): Uint8Array =>
    readStart(descriptor, size),

  readStartOf(_: Phase, { folder, name, length }: Entry & { length: number }): Uint8Array {
    const opened = length > 0 ? driverOf(folder).openLatest(folder, name) : undefined;
    return withDescriptor(opened, (descriptor) => joined([readAt(descriptor, 0, length)])) ?? new Uint8Array();
  },

  readInto: (
    _: Phase,
    { descriptor, position, into }: { descriptor: number; position: number; into: Uint8Array },
  ): number => fs.readSync(descriptor, into, 0, into.length, position),

  write: (_: Phase, { descriptor, bytes }: { descriptor: number; bytes: Uint8Array }): void =>
    writeAll(descriptor, bytes),

  copy: (_: Phase, { from, to, position, length }: Record<'from' | 'to' | 'position' | 'length', number>): number =>
    copyRange(from, to, position, length),
};

export type Operations = typeof operations;
