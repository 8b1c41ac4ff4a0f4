import { isSameContent } from '../../share/file-stat.js';
import { together } from '../../support/async.js';
import { GONE, NO_HARD_LINKS, succeeds, vanished } from '../../support/errno.js';
import type { Folder } from '../fs/folder.js';
import { applyAppend, readAppend } from './append.js';
import { addBackup, assertStaged, removeBackups } from './backups.js';
import * as layout from './layout.js';
import { stagingOf } from './staging.js';
import type { Staged } from './types.js';

const { ASIDE, BASE, COMMITTED, EVICTED, MEMBER, NEXT, PARTIAL, PENDING, TOMBSTONE, isRecord, purposeOf } = layout;

// The step at which an attempt takes effect, for each kind. It fails if the attempt has been evicted.

export interface Landed {
  /** Removes what the attempt has left in its staging folder, once its effect is on disk. */
  tidy: (staging: Folder) => Promise<unknown>;
}

/** The source goes through the staging folder's name, so moving that folder away stops the step too. */
const stagedName = ({ id }: Staged): string => `${layout.STAGING_FOLDER}/${id}`;

export function renameIntoPlace(staged: Staged): Promise<void> {
  return staged.folder.rename(stagedName(staged), staged.name);
}

/** Publishes a new file. */
export async function create(staged: Staged): Promise<Landed | void> {
  if (!(await succeeds(NO_HARD_LINKS, staged.folder.link(stagedName(staged), staged.name)))) return replace(staged);
  return { tidy: (staging) => unstage(staging, staged.id) };
}

/** Renames the staged file into place, so that the target survives a failure or a crash at any step. */
export async function replace(staged: Staged): Promise<Landed | void> {
  const { folder, name, id, base, backups } = staged;
  if (folder.renameOverOpenFile === 'atomic' && !backups) return renameIntoPlace(staged);
  using staging = await stagingOf(staged);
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
  if (base && usesAside(folder, id)) await moveAside(staged, staging).then((aside) => aside.release());
  await renameIntoPlace(staged);
  return {
    async tidy(latest) {
      if (keepsBackup) await latest.unlinkIfThere(id + (base ? BASE : TOMBSTONE));
      if (usesAside(folder, id)) await removeAside(latest, id, base && name);
    },
  };
}

/** Moves the target aside, from where an evictor would put it back. Removing the staged file then decides. */
export async function remove(staged: Staged): Promise<Landed> {
  const { folder, name, id, base, backups } = staged;
  using staging = await stagingOf(staged);
  using aside = await moveAside(staged, staging);
  // A program that takes no lock may have replaced it since the last look.
  const taken = await aside.statLatest(name);
  if (!taken || !isSameContent(base!.stat, taken)) throw vanished(name);
  await folder.unlink(stagedName(staged));
  // It must not be put back as a file that a late writer has hidden.
  if (backups) await removeBackups(staging, backups);
  await staging.sync();
  if (aside.syncsEachFile) await aside.sync(name);
  return { tidy: (latest) => removeAside(latest, id, name) };
}

async function moveAside({ folder, name, id }: Staged, staging: Folder): Promise<Folder> {
  using aside = await staging.subfolder(id + ASIDE, staging.stat);
  if (!aside) throw vanished(id);
  await folder.rename(name, { folder: aside, name });
  return aside.retain();
}

async function removeAside(staging: Folder, id: string, name: string | undefined): Promise<void> {
  using aside = name === undefined ? undefined : await staging.subfolder(id + ASIDE, staging.stat);
  await aside?.unlinkIfThere(name!);
  await staging.removeIfEmpty(id + ASIDE);
}

/** Commits an append, and writes it. If a program without the lock has changed the target, nothing is written. */
export async function append(
  staged: Staged,
  { isLocked, keepsEvidence }: { isLocked: () => boolean; keepsEvidence: boolean },
): Promise<Landed | 'overtaken' | void> {
  const { folder, id } = staged;
  using staging = await stagingOf(staged);
  await folder.rename(stagedName(staged) + PENDING, stagedName(staged) + COMMITTED);
  // Without the record, a power cut could leave half an append that nobody finishes.
  const [record] = await together([readAppend(staging, id), staging.sync(id + COMMITTED), folder.sync()]);
  const progress = record && (await applyAppend(staging, record, staged));
  if (progress === 'written') {
    await staging.unlink(id);
    return keepsEvidence ? undefined : { tidy: (latest) => latest.unlinkIfThere(id + COMMITTED) };
  }
  // Once the lock has gone, another process may have written it before the change.
  if (!progress || !isLocked()) throw vanished(id);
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
