import { type FileStat, isSameContent, isSameInode, type LiveStat } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { allowing, GONE, vanished } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { type Folder, pathOf } from '../fs/folder.js';
import { mountPointError } from '../fs/mounts.js';
import type { ShareTree } from '../fs/tree.js';
import { findFolder, SEARCH_MS } from './find-folder.js';
import {
  type AttemptPlace,
  COMMITTED,
  isAttemptAt,
  MEMBER,
  parseNames,
  PARTIAL,
  PENDING,
  STAGING_FOLDER,
} from './layout.js';
import { hasFields, isPlainName, mayReplace, readJsonLine, writeJsonLine } from './record-files.js';
import { cannotEvict, latestStaging, removeEntry } from './staging.js';
import type { Staged } from './types.js';

// A commit of several files has one attempt for each, its members. Each has a `.member` file that points to the first,
// whose `.pending` file becomes the plan and is then renamed to `.committed`. A member's staged file stays until its
// target has been changed, which is done by an ordinary fenced commit that anyone can make.

export type Effect = 'keep' | 'replace' | 'remove';

/** One entry of a plan. This is a format. */
export interface Member extends AttemptPlace {
  effect: Effect;
  /** The target as it was read. */
  base?: FileStat | undefined;
  /** The ctime of its `.member` file, which no copy of that file has. An earlier release did not record it. */
  pointerCtimeMs?: number | undefined;
}

export interface Plan {
  first: AttemptPlace;
  members: Member[];
}

const ABORT_TRIES = 5;

/** It appears whole: an evictor that could not read it would remove the member without aborting the commit. */
export async function writePointer(staging: Folder, id: string, first: AttemptPlace): Promise<void> {
  await staging.createEmpty(id + PARTIAL);
  await writeJsonLine({ folder: staging, name: id + PARTIAL }, first);
  await staging.rename(id + PARTIAL, id + MEMBER);
}

/** Once a plan is committed there is no way back, so what could never be finished is refused before. Gives the pointer. */
export async function refuseUnfinishable(tree: ShareTree, staged: Staged): Promise<LiveStat> {
  const path = pathOf(staged);
  const mountPoint = mountPointError(path, await tree.fs.blocking.readMounts());
  if (mountPoint) throw mountPoint;
  const pointer = await staged.staging.statOf(staged.id + MEMBER);
  if (!pointer) throw vanished(staged.id);
  if (await mayReplace(pointer.uid, staged)) return pointer;
  const hint = 'In a sticky folder, only the owner of a file or of the folder may do that. No file was changed.';
  throw new PathlockError('WRITE_FAILED', `this user may not replace or remove ${path}`, { hint, path });
}

/** Commits all members at once. An error does not prove that it has failed. */
export async function commitPlan({ id, folder, staging }: Staged, members: Member[]): Promise<void> {
  await writeJsonLine({ folder: staging, name: id + PENDING }, members);
  await folder.rename(`${STAGING_FOLDER}/${id}${PENDING}`, { folder: staging, name: id + COMMITTED });
  await staging.sync(id + COMMITTED);
}

/** Whether an attempt has been committed. With `aborts`, one that has not been never will be. */
export async function isCommitted(staging: Folder, id: string, { aborts }: { aborts: boolean }): Promise<boolean> {
  for (let tries = 0; tries < ABORT_TRIES; tries++) {
    // This and the writer's rename compete for one name. The listing comes after, and so is not taken during the rename.
    if (aborts) await allowing([...GONE, 'EISDIR'], staging.unlink(id + PENDING));
    const listing = await staging.listLatest();
    if (listing.includes(id + COMMITTED)) return true;
    if (!aborts || !listing.includes(id + PENDING)) return false;
    await staging.recheck?.(id + PENDING);
    await removeEntry(staging, id + PENDING);
  }
  throw cannotEvict(staging, id);
}

/** The plan of a member, if that has been committed and its writer may make this change. */
export async function findPlan(
  tree: ShareTree,
  folder: Folder,
  staging: Folder,
  id: string,
  how = { aborts: false },
): Promise<Plan | undefined> {
  const pointer = await readJsonLine({ folder: staging, name: id + MEMBER });
  if (pointer && !isPlace(pointer.value)) return undefined;
  // The first member's plan outlasts its pointer.
  const first = pointer?.value as AttemptPlace | undefined;
  const firstId = first?.id ?? id;
  using firstFolder = firstId === id ? undefined : await findFolder(tree, first!);
  using found = firstFolder && (await latestStaging(firstFolder));
  const home = firstId === id ? staging : found?.staging;
  if (!home || !(await isCommitted(home, firstId, how))) return undefined;
  const plan = await readJsonLine({ folder: home, name: firstId + COMMITTED });
  if (!plan || !Array.isArray(plan.value) || !plan.value.every(isMember)) return undefined;

  const members = plan.value;
  const own = members.find((member) => member.id === id);
  if (!own || members[0]!.id !== firstId || (pointer && pointer.stat.uid !== plan.stat.uid)) return undefined;
  const isAllowed =
    own.effect === 'keep' || (await mayReplace(plan.stat.uid, { folder, name: splitPath(own.relative)[1] }));
  return isAllowed ? { first: members[0]!, members } : undefined;
}

/**
 * Whether a member's target is still the version that its writer read. A member replaces no other: a backup can bring a
 * plan back long after it was finished. A restore keeps sizes and modification times, but reuses inode numbers at random.
 */
export async function isOnBase(member: Member, staging: Folder, target: FileStat | undefined): Promise<boolean> {
  const { id, base, pointerCtimeMs } = member;
  if (!base || !target) return base === target;
  if (base.size !== target.size) return false;
  if (Math.abs(base.mtimeMs - target.mtimeMs) < 1) return true;
  // A late appender changes the time alone, by writing the same bytes again.
  const isOriginal = [undefined, (await staging.lookUp(id + MEMBER))?.ctimeMs].includes(pointerCtimeMs);
  return isOriginal && (isSameInode(base, target) || !staging.hasStableInodes);
}

/** A file that a program without the lock has put there since is not the one that was to be removed. */
export function isToBeRemoved({ base }: Member, target: LiveStat | undefined): boolean {
  return Boolean(target && base && (isSameContent(base, target) || (target.nlink > 1 && isSameInode(base, target))));
}

/** Whether the folder of a member's plan has been deleted, so that nobody can tell whether it was committed. */
export async function hasLostItsPlan(tree: ShareTree, staging: Folder, id: string): Promise<boolean> {
  const first = (await readJsonLine({ folder: staging, name: id + MEMBER }))?.value;
  if (!isPlace(first) || first.id === id) return false;
  using folder = await findFolder(tree, { ...first, byInode: true });
  return folder?.stat.exactIno !== first.folderIno;
}

/** The present path of a member's folder, if the member has yet to be finished. */
export async function findUnfinished(
  tree: ShareTree,
  member: AttemptPlace,
  { checks }: { checks: boolean },
): Promise<string | undefined> {
  const started = now();
  using folder = await findFolder(tree, member);
  // One look-up shows that the member is there. Only its absence takes a listing.
  using known = await folder?.subfolder(STAGING_FOLDER);
  const isThere = known && (await allowing(GONE, known.lookUp(member.id)));
  using latest = folder && !isThere ? await latestStaging(folder) : undefined;
  const staging = isThere
    ? known
    : latest?.listing.includes(member.id) && (await latest.staging.statOf(member.id)) && latest.staging;
  // Only a member that points back to the plan is the plan's to finish.
  if (staging) return !checks || (await findPlan(tree, folder!, staging, member.id)) ? folder!.path : undefined;
  // A search that was cut short proves nothing, and the plan has to stay for that member.
  if (folder?.stat.exactIno === member.folderIno || now() - started < SEARCH_MS) return undefined;
  const hint = 'Move it back, or run pathlock lock on that file where it is now.';
  throw new PathlockError('WRITE_FAILED', `cannot find the folder of ${member.relative} to finish a commit`, { hint });
}

/** Once a member's target is as planned. The removal is on disk before any later update, which it could otherwise undo. */
export async function retireMember(tree: ShareTree, member: AttemptPlace): Promise<void> {
  using staging = await knownStagingAt(tree, member);
  if (!staging) return;
  await staging.unlinkIfThere(member.id);
  await staging.sync(member.id + MEMBER);
  await removeEntry(staging, member.id + MEMBER);
}

/** Once all members are finished. */
export async function dropPlan(tree: ShareTree, first: AttemptPlace): Promise<void> {
  using staging = await knownStagingAt(tree, first);
  if (staging) await removeEntry(staging, first.id + COMMITTED);
}

/** An attempt's staging folder as this host has it cached, which will do once the attempt has been seen in it. */
async function knownStagingAt(tree: ShareTree, place: AttemptPlace): Promise<Folder | undefined> {
  using folder = await findFolder(tree, place);
  return await folder?.subfolder(STAGING_FOLDER);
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
