import fs from 'node:fs';
import { type FileStat, isSticky } from '../../share/file-stat.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import { PRIVATE } from '../fs/access.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import {
  at,
  createEmpty,
  type Folder,
  list,
  NOT_EMPTY,
  openSubfolder,
  removeIfEmpty,
  statAt,
  unlinkIfThere,
  withRealPaths,
} from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import {
  ASIDE,
  BASE,
  COMMITTED,
  MEMBER,
  purposeOf,
  UNKNOWN,
  EVICTED,
  type FileId,
  isAttemptAt,
  namesOf,
  NEXT,
  PARTIAL,
  RECEIPT,
  RECOVERED,
  TOMBSTONE,
  unfinishedAttempts,
} from './layout.js';
import { findPlan, hasLostItsPlan, isCommitted } from './members.js';
import { beginMove, fittingName } from './move.js';
import { cannotEvict, listLatest, removeEntry, tryRemoveFolder } from './staging.js';

// Ending an attempt takes three steps, so that no crash can leave its files gone and nobody able to tell why:
//   1. `evict` renames the staged file. That rename and its writer's compete for one name, and exactly one wins.
//   2. The caller records the verdict in the database.
//   3. `erase` removes the evidence. That also stops a late `link`, since NFS links by handle.

/**
 * - `evicted`: it was never renamed into place, and now never will be.
 * - `linked`: the same, but it had another name by then, so a `link` may have published it.
 * - `published`: it left a receipt, and the target is the file that the receipt describes.
 * - `gone`: no evidence either way.
 */
export type FinalVerdict = 'evicted' | 'linked' | 'published' | 'gone';

export interface EndedAttempt {
  id: string;
  /** A `committed` attempt cannot be evicted. The caller has to finish it. */
  verdict: FinalVerdict | 'committed';
  /** How much there may be to write for that. */
  bytes?: number | undefined;
}

const EVICT_TRIES = 5;

export function receiptName(id: string, { exactIno, size }: FileStat): string {
  return `${id}${RECEIPT}${exactIno}-${size}`;
}

/**
 * Whether a verdict has yet to be recorded. An attempt that was caught while it started gets another one later, and that
 * has to be on record before its target is replaced: afterwards, the link count no longer shows that it was linked.
 */
export function hasNewVerdict(attempts: EndedAttempt[], recorded: EndedAttempt[]): boolean {
  return attempts.some(({ id, verdict }) => !recorded.some((each) => each.id === id && each.verdict === verdict));
}

/** Evicts each attempt at a file that `listing` shows, except for those that are `spared`. */
export function evictAll(
  phase: Phase,
  folder: Folder,
  staging: Folder,
  listing: string[],
  file: FileId & { spared?: (string | undefined)[] },
): EndedAttempt[] {
  return unfinishedAttempts(namesOf(listing, file)).flatMap((id) => {
    try {
      return file.spared?.includes(id) ? [] : evict(phase, folder, staging, id, file.name);
    } catch (error) {
      if (isErrno(error, 'EPERM') && isHarmless(folder, staging, id, file.name)) return [];
      throw error;
    }
  });
}

/** In a sticky folder we cannot evict another user's attempt, but neither can most users replace our file. */
function isHarmless(folder: Folder, staging: Folder, id: string, name: string): boolean {
  const owner = statAt(staging, id)?.uid;
  const mayReplace = [0, folder.stat.uid, statAt(folder, name)?.uid];
  return isSticky(folder.stat) && (owner === undefined || !mayReplace.includes(owner));
}

/** Makes sure that an attempt can no longer land, unless it is committed. `name` is its target's, where the caller knows it. */
export function evict(
  phase: Phase,
  folder: Folder,
  staging: Folder,
  id: string,
  name: string | undefined,
): EndedAttempt {
  const purpose = purposeOf(id);
  const mustFinish =
    purpose === 'append'
      ? isCommitted(staging, id, { aborts: true })
      : purpose === 'member' &&
        namingBlockedCommit(staging, id, () => findPlan(phase, folder, staging, id, { aborts: true }));
  if (mustFinish) return { id, verdict: 'committed', bytes: statAt(staging, id)?.size };
  // Its content may be all that is left of a committed move.
  if (purpose === 'member' && statAt(staging, id)?.size && hasLostItsPlan(phase, staging, id))
    beginMove(phase, { folder: staging, name: id }, { folder, name: fittingName(name ?? id, RECOVERED) });
  const verdict = evictStaged(phase, folder, staging, id, name);
  if (purpose === 'member') for (const suffix of [COMMITTED, MEMBER]) removeEntry(staging, id + suffix);
  if (purpose === 'append') removeEntry(staging, id + UNKNOWN);
  return { id, verdict };
}

function evictStaged(
  phase: Phase,
  folder: Folder,
  staging: Folder,
  id: string,
  name: string | undefined,
): FinalVerdict {
  for (let tries = 0; tries < EVICT_TRIES; tries++) {
    const asideIsUnused = tryRemoveFolder(staging, id + ASIDE);
    try {
      fs.renameSync(at(staging, id), at(staging, id + EVICTED));
    } catch (error) {
      // The listing decides, not this call: NFS can report a failure for a rename that it made.
      if (isErrno(error, 'EISDIR', 'ENOTDIR', ...NOT_EMPTY)) removeEntry(staging, id + EVICTED);
      else if (!isErrno(error, ...GONE, 'EIO')) throw error;
    }
    const listing = listLatest(staging);
    if (listing.includes(id) || (asideIsUnused && listing.includes(id + ASIDE))) continue;

    const isEvicted = listing.includes(id + EVICTED);
    if (!asideIsUnused) emptyAside(phase, folder, staging, id, isEvicted);
    if (!isEvicted) return judgeReceipt(folder, staging, id, name, listing);
    if (listing.includes(id + BASE)) createEmpty(staging, id + TOMBSTONE);
    for (const suffix of [NEXT, PARTIAL]) if (listing.includes(id + suffix)) removeEntry(staging, id + suffix);
    if (listing.includes(id + PRIVATE)) removePrivateFolder(phase, staging, id);
    const links = statAt(staging, id + EVICTED)?.nlink;
    if (links === undefined) return 'gone';
    return links > 1 ? 'linked' : 'evicted';
  }
  throw cannotEvict(staging, id);
}

/** The receipt goes first: without the evicted file beside it, it would look like that of a published one. */
export function erase(staging: Folder, id: string): void {
  const listing = list(staging);
  for (const name of listing) if (name.startsWith(id + RECEIPT)) removeEntry(staging, name);
  // Alone, this would say that an append has been written.
  if (purposeOf(id) === 'append') removeEntry(staging, id + COMMITTED);
  if (!listing.includes(id + EVICTED)) return;
  removeEntry(staging, id + EVICTED);
  // Its writer may have linked the file by handle since the eviction.
  removeEntry(staging, id + NEXT);
}

function judgeReceipt(
  folder: Folder,
  staging: Folder,
  id: string,
  known: string | undefined,
  listing: string[],
): FinalVerdict {
  const receipts = listing.filter((listed) => listed.startsWith(id + RECEIPT));
  if (receipts.length === 0) return 'gone';
  const driver = driverOf(folder);
  const names = known === undefined ? listLatest(folder).filter((name) => isAttemptAt(id, name)) : [known];
  for (const name of names) {
    const target = refreshAndStat(folder, name);
    if (!target || !receipts.includes(receiptName(id, target))) continue;
    // Its writer may have died before it synced.
    driver.syncFolder(folder, name);
    return 'published';
  }
  for (const receipt of receipts) removeEntry(staging, receipt);
  return 'gone';
}

/** A writer that was stopped between its two renames has left the only copy of its target aside. */
function emptyAside(phase: Phase, folder: Folder, staging: Folder, id: string, isEvicted: boolean): void {
  const driver = driverOf(folder);
  const aside = phase.closeLater(openSubfolder(staging, id + ASIDE));
  if (!aside) return;
  driver.refreshFolder(folder);
  // The name comes from the listing, since names that differ in case share a key.
  for (const name of ignoring(GONE, () => listLatest(aside)) ?? []) {
    if (isEvicted && !driver.statLatest(folder, name)) {
      ignoring(GONE, () => fs.renameSync(at(aside, name), at(folder, name)));
      driver.syncFolder(folder, name);
    } else {
      ignoring(['EACCES'], () => removeEntry(aside, name));
    }
  }
  removeIfEmpty(staging, id + ASIDE);
}

function removePrivateFolder(phase: Phase, staging: Folder, id: string): void {
  const own = phase.closeLater(openSubfolder(staging, id + PRIVATE));
  if (own) ignoring(['EACCES', 'EPERM', 'EBUSY', 'EISDIR'], () => unlinkIfThere(own, id));
  removeIfEmpty(staging, id + PRIVATE);
}

/** The plain error would name the caller's file, where the trouble is with another folder. */
function namingBlockedCommit<T>(staging: Folder, id: string, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    if (!isErrno(cause, 'EACCES')) throw cause;
    const message = `${staging.path}/${id} is part of an unfinished commit of several files: ${messageOf(withRealPaths(cause))}`;
    const hint =
      "An agent ends it, or anyone who may write in all of that commit's folders and runs pathlock lock on this file.";
    throw new PathlockError('WRITE_FAILED', message, { hint, cause });
  }
}
