import fs from 'node:fs';
import type { FileStat } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import { at, createEmpty, type Entry, type Folder, pathOf, statAt, unlinkIfThere } from '../fs/folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { Phase, Place } from '../io/phases.js';
import { findFolder, SEARCH_MS } from './find-folder.js';
import { COMMITTED, isAttemptAt, MEMBER, parseNames, PARTIAL, PENDING } from './layout.js';
import { hasFields, isPlainName, mayReplace, readJsonLine, writeJsonLine } from './record-files.js';
import { cannotEvict, latestStaging, listLatest, openStaging, removeEntry } from './staging.js';

// A commit of several files has one attempt for each, its members. Each has a `.member` file that points to the first,
// whose `.pending` file becomes the plan and is then renamed to `.committed`. A member's staged file stays until its
// target has been changed, which is done by an ordinary fenced commit that anyone can make.

/** Where an attempt was made. This is a format. */
export interface AttemptPlace {
  id: string;
  /** The target's share-relative path. */
  relative: string;
  folderIno: string;
}

export type Effect = 'keep' | 'replace' | 'remove';

/** One entry of a plan. This is a format. */
export interface Member extends AttemptPlace {
  effect: Effect;
  /** The target as it was read. */
  base?: FileStat | undefined;
}

export interface Plan {
  first: AttemptPlace;
  members: Member[];
}

const ABORT_TRIES = 5;

/** It appears whole: an evictor that could not read it would remove the member without aborting the commit. */
export function writePointer(staging: Folder, id: string, first: AttemptPlace): void {
  createEmpty(staging, id + PARTIAL);
  writeJsonLine({ folder: staging, name: id + PARTIAL }, first);
  fs.renameSync(at(staging, id + PARTIAL), at(staging, id + MEMBER));
}

/** Once a plan is committed there is no way back, so what could never be finished is refused before. */
export function refuseUnfinishable(staging: Folder, { id, ...target }: Entry & { id: string }): void {
  const path = pathOf(target);
  const mountPoint = mountPointError(path);
  if (mountPoint) throw mountPoint;
  if (mayReplace(fs.lstatSync(at(staging, id + MEMBER)).uid, target)) return;
  const hint = 'In a sticky folder, only the owner of a file or of the folder may do that. No file was changed.';
  throw new PathlockError('WRITE_FAILED', `this user may not replace or remove ${path}`, { hint, path });
}

/** Commits all members at once. An error does not prove that it has failed. */
export function commitPlan(staging: Folder, members: Member[]): void {
  const { id } = members[0]!;
  writeJsonLine({ folder: staging, name: id + PENDING }, members);
  fs.renameSync(at(staging, id + PENDING), at(staging, id + COMMITTED));
  driverOf(staging).syncFolder(staging, id + COMMITTED);
}

/** Whether an attempt has been committed. With `aborts`, one that has not been never will be. */
export function isCommitted(staging: Folder, id: string, { aborts }: { aborts: boolean }): boolean {
  for (let tries = 0; tries < ABORT_TRIES; tries++) {
    // This and the writer's rename compete for one name. The listing comes after, and so is not taken during the rename.
    if (aborts) ignoring([...GONE, 'EISDIR'], () => fs.unlinkSync(at(staging, id + PENDING)));
    const listing = listLatest(staging);
    if (listing.includes(id + COMMITTED)) return true;
    if (!aborts || !listing.includes(id + PENDING)) return false;
    driverOf(staging).recheckName(staging, id + PENDING);
    removeEntry(staging, id + PENDING);
  }
  throw cannotEvict(staging, id);
}

/** The plan of a member, if that has been committed and its writer may make this change. */
export function findPlan(
  phase: Phase,
  folder: Folder,
  staging: Folder,
  id: string,
  how: { aborts: boolean },
): Plan | undefined {
  const pointer = readJsonLine({ folder: staging, name: id + MEMBER });
  // The first member's plan outlasts its pointer.
  const isFirst = !pointer || (isPlace(pointer.value) && pointer.value.id === id);
  const home = isFirst ? staging : isPlace(pointer.value) ? stagingAt(phase, pointer.value)?.staging : undefined;
  const firstId = isFirst ? id : (pointer.value as AttemptPlace).id;
  const plan =
    home && isCommitted(home, firstId, how) ? readJsonLine({ folder: home, name: firstId + COMMITTED }) : undefined;
  if (!plan || !Array.isArray(plan.value) || !plan.value.every(isMember)) return undefined;

  const members = plan.value;
  const own = members.find((member) => member.id === id);
  if (!own || members[0]!.id !== firstId || (pointer && pointer.stat.uid !== plan.stat.uid)) return undefined;
  const target = { folder, name: splitPath(own.relative)[1] };
  return own.effect === 'keep' || mayReplace(plan.stat.uid, target) ? { first: members[0]!, members } : undefined;
}

/** Whether the folder of a member's plan has been deleted, so that nobody can tell whether it was committed. */
export function hasLostItsPlan(phase: Phase, staging: Folder, id: string): boolean {
  const first = readJsonLine({ folder: staging, name: id + MEMBER })?.value;
  if (!isPlace(first) || first.id === id) return false;
  return phase.closeLater(findFolder(phase, { ...first, byInode: true }))?.stat.exactIno !== first.folderIno;
}

/** Like `findPlan`, for a caller on another thread. */
export function readPlan(phase: Phase, { id, place }: { id: string; place: Place }): Plan | undefined {
  const folder = phase.resolve(place);
  const staging = folder && latestStaging(phase, folder)?.staging;
  return staging && findPlan(phase, folder, staging, id, { aborts: false });
}

/** The present path of a member's folder, if the member has yet to be finished. */
export function findUnfinished(
  phase: Phase,
  { member, checks }: { member: AttemptPlace; checks: boolean },
): string | undefined {
  const started = now();
  // One look-up shows that the member is there. Only its absence takes a listing.
  const known = knownStagingAt(phase, member);
  const isThere = known && ignoring(GONE, () => refreshAndStat(known.staging, member.id));
  const latest = isThere ? undefined : stagingAt(phase, member);
  const found = isThere ? known : latest?.listing.includes(member.id) && statAt(latest.staging, member.id) && latest;
  if (!found) {
    // A search that was cut short proves nothing, and the plan has to stay for that member.
    const isAtPath = phase.folder(splitPath(member.relative)[0])?.stat.exactIno === member.folderIno;
    if (isAtPath || now() - started < SEARCH_MS) return undefined;
    const hint = 'Move it back, or run pathlock lock on that file where it is now.';
    throw new PathlockError('WRITE_FAILED', `cannot find the folder of ${member.relative} to finish a commit`, {
      hint,
    });
  }
  // Only a member that points back to the plan is the plan's to finish.
  if (checks && !findPlan(phase, found.folder, found.staging, member.id, { aborts: false })) return undefined;
  return found.folder.path;
}

/** Once a member's target is as planned. The removal is on disk before any later update, which it could otherwise undo. */
export function retireMember(phase: Phase, member: AttemptPlace): void {
  const staging = knownStagingAt(phase, member)?.staging;
  if (!staging) return;
  unlinkIfThere(staging, member.id);
  driverOf(staging).syncFolder(staging, member.id + MEMBER);
  removeEntry(staging, member.id + MEMBER);
}

/** Once all members are finished. */
export function dropPlan(phase: Phase, first: AttemptPlace): void {
  const staging = knownStagingAt(phase, first)?.staging;
  if (staging) removeEntry(staging, first.id + COMMITTED);
}

/** The staging folder of an attempt, wherever that has been moved. */
function stagingAt(
  phase: Phase,
  place: AttemptPlace,
): { folder: Folder; staging: Folder; listing: string[] } | undefined {
  const folder = phase.closeLater(findFolder(phase, place));
  const found = folder && latestStaging(phase, folder);
  return found && { folder, ...found };
}

/** The same as this host has it cached, which will do once the attempt has been seen in it. */
function knownStagingAt(phase: Phase, place: AttemptPlace): { folder: Folder; staging: Folder } | undefined {
  const folder = phase.closeLater(findFolder(phase, place));
  const staging = folder && openStaging(phase, folder);
  return staging && { folder, staging };
}

function isPlace(value: unknown): value is AttemptPlace {
  if (!hasFields(value, { id: 'string', relative: 'string', folderIno: 'string' })) return false;
  const { id, relative } = value as AttemptPlace;
  return (
    parseNames([id])[0]?.id === id && relative.split('/').every(isPlainName) && isAttemptAt(id, splitPath(relative)[1])
  );
}

function isMember(value: unknown): value is Member {
  return isPlace(value) && ['keep', 'replace', 'remove'].includes((value as Member).effect);
}
