import { type FileStat, isSticky } from '../../share/file-stat.js';
import { allowing, GONE, isErrno } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import { PRIVATE } from '../fs/access.js';
import type { Folder } from '../fs/folder.js';
import { NOT_EMPTY } from '../fs/open-folder.js';
import type { ShareTree } from '../fs/tree.js';
import * as layout from './layout.js';
import { findPlan, hasLostItsPlan, isCommitted } from './members.js';
import { beginMove, fittingName } from './move.js';
import { backUpQuickAttempt, wasRolledForward } from './roll-forward.js';
import { cannotEvict, removeEntry, tryRemoveFolder } from './staging.js';

const { ASIDE, BASE, COMMITTED, EVICTED, MEMBER, NEXT, PARTIAL, QUICK, RECEIPT, TOMBSTONE, UNKNOWN } = layout;

// Ending an attempt takes three steps, so that no crash can leave its files gone and nobody able to tell why:
//   1. `evict` renames the staged file. That rename and its writer's compete for one name, and exactly one wins.
//   2. The caller records the verdict in the database.
//   3. `erase` removes the evidence. That also stops a late `link`, since NFS links by handle.

/**
 * - `evicted`: it was never renamed into place, and now never will be.
 * - `linked`: the same, but it had another name by then, so a `link` or its evictor may have published it.
 * - `published`: it left a receipt, and the target is the file that the receipt describes.
 * - `gone`: no evidence either way.
 */
export type FinalVerdict = 'evicted' | 'linked' | 'published' | 'gone';

export interface EndedAttempt {
  id: string;
  /** A `committed` attempt cannot be evicted. The caller has to finish it. */
  verdict: FinalVerdict | 'committed';
}

/** A staging folder with the folder that it lies in. `name` is the target's, where the caller knows it. */
interface Site {
  tree: ShareTree;
  folder: Folder;
  staging: Folder;
  name: string | undefined;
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
export async function evictAll(
  site: Site & layout.FileId,
  listing: string[],
  spared: (string | undefined)[] = [],
): Promise<EndedAttempt[]> {
  const ended: EndedAttempt[] = [];
  for (const id of layout.unfinishedAttempts(layout.namesOf(listing, site))) {
    try {
      if (!spared.includes(id)) ended.push(await evict(site, id));
    } catch (error) {
      if (!isErrno(error, 'EPERM') || !(await isHarmless(site, id))) throw error;
    }
  }
  return ended;
}

/** In a sticky folder we cannot evict another user's attempt, but neither can most users replace our file. */
async function isHarmless({ folder, staging, name }: Site & layout.FileId, id: string): Promise<boolean> {
  const owner = (await staging.statOf(id))?.uid;
  const mayReplace = [0, folder.stat.uid, (await folder.statOf(name))?.uid];
  return isSticky(folder.stat) && (owner === undefined || !mayReplace.includes(owner));
}

/** Makes sure that an attempt can no longer land, unless it is committed. */
export async function evict(site: Site, id: string): Promise<EndedAttempt> {
  const { tree, folder, staging, name } = site;
  const purpose = layout.purposeOf(id);
  if (purpose === 'append' && (await isCommitted(staging, id, { aborts: true }))) return { id, verdict: 'committed' };
  if (purpose === 'member') {
    const plan = findPlan(tree, folder, staging, id, { aborts: true });
    if (await plan.catch((error: unknown) => Promise.reject(namingBlockedCommit(staging, id, error))))
      return { id, verdict: 'committed' };
    // Its content may be all that is left of a committed move.
    if ((await staging.statOf(id))?.size && (await hasLostItsPlan(tree, staging, id)))
      await beginMove({ folder: staging, name: id }, { folder, name: fittingName(name ?? id, layout.RECOVERED) });
  }
  if (id.endsWith(QUICK)) await backUpQuickAttempt(folder, staging, id, name);
  const verdict = await evictStaged(site, id);
  if (purpose === 'member') for (const suffix of [COMMITTED, MEMBER]) await removeEntry(staging, id + suffix);
  if (purpose === 'append') await removeEntry(staging, id + UNKNOWN);
  return { id, verdict };
}

async function evictStaged(site: Site, id: string): Promise<FinalVerdict> {
  const { staging } = site;
  for (let tries = 0; tries < EVICT_TRIES; tries++) {
    const asideIsUnused = await tryRemoveFolder(staging, id + ASIDE);
    try {
      await staging.rename(id, id + EVICTED);
    } catch (error) {
      // The listing decides, not this call: NFS can report a failure for a rename that it made.
      if (isErrno(error, 'EISDIR', 'ENOTDIR', ...NOT_EMPTY)) await removeEntry(staging, id + EVICTED);
      else if (!isErrno(error, ...GONE, 'EIO')) throw error;
    }
    const listing = await staging.listLatest();
    if (listing.includes(id) || (asideIsUnused && listing.includes(id + ASIDE))) continue;

    const isEvicted = listing.includes(id + EVICTED);
    if (!asideIsUnused) await emptyAside(site, id, isEvicted);
    if (!isEvicted) return judgeReceipt(site, id, listing);
    // A quick attempt may be on its way to the rename even if it is still empty. So may a copy that puts the target back.
    const isCopying = listing.some((name) => name.startsWith(`${id}${PARTIAL}-`));
    if (listing.includes(id + BASE) || id.endsWith(QUICK) || isCopying) await staging.createEmpty(id + TOMBSTONE);
    for (const name of listing)
      if (name === id + NEXT || name.startsWith(id + PARTIAL)) await removeEntry(staging, name);
    if (listing.includes(id + PRIVATE)) await removePrivateFolder(staging, id);
    const isLinked = id.endsWith(QUICK) && (await wasRolledForward(staging, id));
    if (isLinked) await staging.createEmpty(id + layout.ROLLED);
    // If it has gone by now, another evictor has recorded the verdict.
    const links = (await (id.endsWith(QUICK) ? staging.lookUp(id + EVICTED) : staging.statOf(id + EVICTED)))?.nlink;
    if (links === undefined) return 'gone';
    return (id.endsWith(QUICK) ? isLinked : links > 1) ? 'linked' : 'evicted';
  }
  throw cannotEvict(staging, id);
}

/** The receipt goes first: without the evicted file beside it, it would look like that of a published one. */
export async function erase(staging: Folder, id: string): Promise<void> {
  const listing = await staging.list();
  for (const name of listing) if (name.startsWith(id + RECEIPT)) await removeEntry(staging, name);
  // Alone, this would say that an append has been written.
  if (layout.purposeOf(id) === 'append') await removeEntry(staging, id + COMMITTED);
  if (!listing.includes(id + EVICTED)) return;
  await removeEntry(staging, id + EVICTED);
  // Its writer may have linked the file by handle since the eviction.
  await removeEntry(staging, id + NEXT);
}

async function judgeReceipt(
  { folder, staging, name: known }: Site,
  id: string,
  listing: string[],
): Promise<FinalVerdict> {
  const receipts = listing.filter((listed) => listed.startsWith(id + RECEIPT));
  if (receipts.length === 0) return 'gone';
  const names =
    known === undefined ? (await folder.listLatest()).filter((name) => layout.isAttemptAt(id, name)) : [known];
  for (const name of names) {
    const target = await folder.lookUp(name);
    if (!target || !receipts.includes(receiptName(id, target))) continue;
    // Its writer may have died before it synced.
    await folder.sync(name);
    return 'published';
  }
  for (const receipt of receipts) await removeEntry(staging, receipt);
  return 'gone';
}

/** A writer that was stopped between its two renames has left the only copy of its target aside. */
async function emptyAside({ folder, staging }: Site, id: string, isEvicted: boolean): Promise<void> {
  using aside = await staging.subfolder(id + ASIDE);
  if (!aside) return;
  // The name comes from the listing, since names that differ in case share a key.
  for (const name of (await allowing(GONE, aside.listLatest())) ?? []) {
    if (isEvicted && !(await folder.lookUp(name))) {
      await allowing(GONE, aside.rename(name, { folder, name }));
      await folder.sync(name);
    } else await allowing(['EACCES'], removeEntry(aside, name));
  }
  await staging.removeIfEmpty(id + ASIDE);
}

async function removePrivateFolder(staging: Folder, id: string): Promise<void> {
  using own = await staging.subfolder(id + PRIVATE);
  if (own) await allowing(['EACCES', 'EPERM', 'EBUSY', 'EISDIR'], own.unlinkIfThere(id));
  await staging.removeIfEmpty(id + PRIVATE);
}

/** The plain error would name the caller's file, where the trouble is with another folder. */
function namingBlockedCommit(staging: Folder, id: string, cause: unknown): unknown {
  if (!isErrno(cause, 'EACCES')) return cause;
  const message = `${staging.path}/${id} is part of an unfinished commit of several files: ${messageOf(cause)}`;
  const hint =
    "An agent ends it, or anyone who may write in all of that commit's folders and runs pathlock lock on this file.";
  return new PathlockError('WRITE_FAILED', message, { hint, cause });
}
