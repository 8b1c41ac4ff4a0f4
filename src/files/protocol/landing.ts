import { isSameContent } from '../../share/file-stat.js';
import { together } from '../../support/async.js';
import { GONE, NO_HARD_LINKS, succeeds, vanished } from '../../support/errno.js';
import type { Folder } from '../fs/folder.js';
import { applyAppend, readAppend } from './append.js';
import { addBackup, assertStaged, removeBackups } from './backups.js';
import * as layout from './layout.js';
import type { Staged } from './types.js';

const { ASIDE, BASE, COMMITTED, EVICTED, MEMBER, NEXT, PARTIAL, PENDING, TOMBSTONE, isRecord, purposeOf } = layout;

// The step at which an attempt takes effect, for each kind. It fails if the attempt has been evicted.

/** Removes what an attempt has left in its staging folder, once its effect is on disk. */
export type Tidy = () => Promise<unknown>;

/** The source goes through the staging folder's name, so moving that folder away stops the step too. */
const stagedName = ({ id }: Staged): string => `${layout.STAGING_FOLDER}/${id}`;

export function renameIntoPlace(staged: Staged): Promise<void> {
  const { folder, name, quick } = staged;
  // The version that a quick attempt replaces is small, so on a local disk this call takes no time to speak of.
  return quick
    ? folder.fs.rename(folder.at(stagedName(staged)), folder.at(name))
    : folder.rename(stagedName(staged), name);
}

/** Publishes a new file. */
export async function create(staged: Staged): Promise<Tidy | void> {
  if (!(await succeeds(NO_HARD_LINKS, staged.folder.link(stagedName(staged), staged.name)))) return replace(staged);
  return () => unstage(staged.staging, staged.id);
}

/** Renames the staged file into place, so that the target survives a failure or a crash at any step. */
export async function replace(staged: Staged): Promise<Tidy | void> {
  const { folder, staging, id, base, backups } = staged;
  if (folder.renameOverOpenFile === 'atomic' && !backups) return renameIntoPlace(staged);
  const keepsBackup = folder.renameOverOpenFile === 'hides' || backups !== undefined;
  if (keepsBackup) {
    // A link changes the target's ctime, so one from an evicted writer would make its successor start again.
    await staging.assertPresent(id);
    // From here on an evictor leaves a tombstone. With no base to make it do so, we leave one ourselves.
    await (base ? addBackup(staged, staging, id, BASE) : staging.createEmpty(id + TOMBSTONE));
    // An evictor that came before that has left none, so we must not call rename at all.
    await assertStaged(staging, id);
  }
  if (backups) await removeBackups(staging, backups);
  if (backups) await addBackup({ folder: staging, name: id }, staging, id, NEXT);
  // The target first goes into this attempt's own folder. An evictor removes that folder, or puts the target back.
  const aside = base && usesAside(folder, id) ? await moveAside(staged) : undefined;
  await renameIntoPlace(staged);
  return async () => {
    if (keepsBackup) await staging.unlinkIfThere(id + (base ? BASE : TOMBSTONE));
    if (usesAside(folder, id)) await removeAside(staged, aside);
  };
}

/** Moves the target aside, from where an evictor would put it back. Removing the staged file then decides. */
export async function remove(staged: Staged): Promise<Tidy> {
  const { folder, staging, name, base, backups } = staged;
  const aside = await moveAside(staged);
  // A program that takes no lock may have replaced it since the last look.
  const taken = await aside.statLatest(name);
  if (!taken || !isSameContent(base!.stat, taken)) throw vanished(name);
  await folder.unlink(stagedName(staged));
  // It must not be put back as a file that a late writer has hidden.
  if (backups) await removeBackups(staging, backups);
  await staging.sync();
  if (aside.syncsEachFile) await aside.sync(name);
  return () => removeAside(staged, aside);
}

async function moveAside(staged: Staged): Promise<Folder> {
  const { folder, staging, name, id } = staged;
  // In a staging folder that has been moved away, nobody would find the target again.
  using latest = await folder.subfolder(layout.STAGING_FOLDER, staging.stat);
  const aside = (staged.aside = await latest?.subfolder(id + ASIDE, staging.stat));
  if (!aside) throw vanished(id);
  await folder.rename(name, { folder: aside, name });
  return aside;
}

async function removeAside({ staging, id, name }: Staged, aside: Folder | undefined): Promise<void> {
  await aside?.unlinkIfThere(name);
  await staging.removeIfEmpty(id + ASIDE);
}

/** Commits an append, and writes it. If a program without the lock has changed the target, nothing is written. */
export async function append(
  staged: Staged,
  { isLocked, keepsEvidence }: { isLocked: () => boolean; keepsEvidence: boolean },
): Promise<Tidy | 'overtaken' | void> {
  const { folder, staging, id } = staged;
  await folder.rename(stagedName(staged) + PENDING, stagedName(staged) + COMMITTED);
  // Without the record, a power cut could leave half an append that nobody finishes.
  const [record] = await together([readAppend(staging, id), staging.sync(id + COMMITTED), folder.sync()]);
  const progress = record && (await applyAppend(staging, record, staged));
  if (progress === 'written') {
    await staging.unlink(id);
    return keepsEvidence ? undefined : () => staging.unlinkIfThere(id + COMMITTED);
  }
  // Once the lock has gone, another process may have written it before the change.
  if (!progress || progress === 'deleted' || !isLocked()) throw vanished(id);
  await staging.rename(id, id + EVICTED);
  return 'overtaken';
}

/**
 * Removes the names of our own attempt, unless it is committed and unfinished. What stays, the next writer ends. Gives
 * whether it has removed the staged file, which then nobody has evicted.
 */
export async function unstage(staging: Folder, id: string): Promise<boolean> {
  const unlink = (suffix: string): Promise<boolean> => succeeds([...GONE, 'EIO', 'EBUSY'], staging.unlink(id + suffix));
  if (isRecord(id)) await unlink(PENDING);
  if (isRecord(id) && (await staging.statOf(id + COMMITTED))) {
    if (purposeOf(id) === 'append' && !(await staging.statOf(id))) await unlink(COMMITTED);
    return false;
  }
  const wasStaged = await unlink('');
  if (purposeOf(id) === 'member') for (const suffix of [PARTIAL, MEMBER]) await unlink(suffix);
  if (usesAside(staging, id)) await staging.removeIfEmpty(id + ASIDE);
  return wasStaged;
}

export function usesAside(folder: Folder, id: string): boolean {
  return purposeOf(id) === 'remove' || (!isRecord(id) && folder.renameOverOpenFile === 'deletes');
}
