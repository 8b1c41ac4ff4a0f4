import { constants } from 'node:fs';
import {
  type FileStat,
  isFolder,
  isSameContent,
  isSameInode,
  isUnchanged,
  windowLeftMs,
} from '../../share/file-stat.js';
import { childOf, relativeTo } from '../../share/paths.js';
import { allowing, GONE } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { statLike } from '../fs/bundle.js';
import type { Entry, Folder } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import { refuseUnfitMount } from '../fs/mounts.js';
import { CREATING } from '../fs/open-folder.js';
import type { ShareTree } from '../fs/tree.js';
import { statAtPath } from '../lookups.js';
import { backupsIn, removeBackups } from './backups.js';
import { DETACHED, keyOfAttempt, namesOf, STAGING_FOLDER } from './layout.js';
import { beginMove, fittingName, type Move, moveWithoutReplacing } from './move.js';
import { hiddenPlace, retireByRename } from './retire.js';
import { createInOwnFolder, latestStaging, tryRemoveFolder } from './staging.js';

// The steps that remove a file, in order: `prepareDetach`, `detach`, `archiveOrDelete`. A frozen agent's plain unlink
// could wake up and remove the next delivery. So a file is first renamed into a folder of the attempt's own, and checked
// there. Removing that folder is the fence.

const [FILE, READY_MARKER, NOTE] = ['file', 'marker', 'note'];

export interface Detachment extends Entry {
  id: string;
  /** The version to remove. Anything else is put back. */
  stat: FileStat;
  /** An earlier try has found that version detached. What has been written to it since is a late write. */
  wasChecked?: boolean;
  /** A file beside the target that goes with it. */
  readyMarker?: { name: string; stat: FileStat } | undefined;
}

export interface Destination {
  /** Share-relative. Without one, the file is deleted. */
  folder?: string | undefined;
  /** Folders on the way to it, from the top, each with the one that it may be no more open than if it has to be made. */
  mirrors?: [archive: string, source: string][] | undefined;
  /** Written beside the file, as `<name>.error`. */
  note?: string | undefined;
  /** A file that was written to less than this long ago is retired, not just unlinked. */
  lateWritesMs?: number | undefined;
}

/** Where things went, share-relative. */
export interface ArchivedPaths {
  file?: string | undefined;
  readyMarker?: string | undefined;
  note?: string | undefined;
  /** Present if the file has to be looked at again. Without a hidden name, that is done in the archive. */
  retired?: { forMs: number; isHidden: boolean } | undefined;
}

/** A destination that cannot take the file shows here, while the file is still where its owner can see it. */
export async function prepareDetach(
  tree: ShareTree,
  { id, folder, to, isBundle }: { id: string; folder: Folder; to: Destination; isBundle: boolean },
): Promise<void> {
  refuseUnfitMount(folder);
  using destination = to.folder === undefined ? undefined : await writableFolder(tree, to);
  if (isBundle && destination && destination.stat.dev !== folder.stat.dev) {
    const message = `a folder cannot be moved to ${destination.path}, which is on another volume`;
    throw new PathlockError('WRITE_FAILED', message, { hint: 'Name a moveTo on the same volume.' });
  }
  await createInOwnFolder(folder, STAGING_FOLDER, async (staging) => {
    // An agent that died before it recorded its intent has left an empty folder.
    for (const name of await staging.list())
      if (name.startsWith(keyOfAttempt(id)) && name.endsWith(DETACHED)) await staging.removeIfEmpty(name);
    await makeFolderLikeParent(staging, id + DETACHED);
  });
}

/** Gives whether the right version is now in the attempt's folder. */
export async function detach(detachment: Detachment): Promise<boolean> {
  const { folder, name, stat } = detachment;
  using own = await openHolder(detachment);
  // Looking in the folder tells what happened, whatever the call reports.
  if (own && isUnchanged(stat, await statLike(stat, detachment)))
    await allowing([...GONE, 'EIO'], folder.rename(name, { folder: own.holder, name: FILE }));
  return await checkHolder(detachment, own);
}

/** Ends an attempt that has detached nothing or the wrong thing. Gives whether it has the right version. */
export async function checkDetached(detachment: Detachment): Promise<boolean> {
  using own = await openHolder(detachment);
  return await checkHolder(detachment, own);
}

async function checkHolder(detachment: Detachment, cached: Holder | undefined): Promise<boolean> {
  const { id, folder, name, stat, wasChecked } = detachment;
  const found = cached && (await allowing(GONE, cached.holder.lookUp(FILE)));
  using latest = found ? undefined : await latestStaging(folder);
  const staging = found ? cached.staging : latest?.staging;
  // Unless the file is in it, the folder goes, so that no late rename can put the file there.
  if (!staging || (!found && (await tryRemoveFolder(staging, id + DETACHED)))) return false;
  using holder = found ? cached.holder.retain() : await staging.latestSubfolder(id + DETACHED);
  if (!holder) return false;

  if (!found && holder.refresh) await allowing(GONE, holder.refresh());
  const detached = await statLike(stat, { folder: holder, name: FILE }, found);
  const isRight = detached !== undefined && (wasChecked ? isSameInode : isSameContent)(stat, detached);
  if (detached && !isRight) await moveWithoutReplacing({ folder: holder, name: FILE }, detachment);
  // A file that is removed on purpose must not be put back as one that a late writer has hidden.
  if (isRight) await removeBackups(staging, backupsIn(namesOf(await staging.list(), { key: keyOfAttempt(id), name })));
  else await staging.removeIfEmpty(id + DETACHED);
  await folder.sync();
  if (isRight && holder.syncsEachFile) await holder.sync(FILE);
  return isRight;
}

/** Detaches the ready marker of a detached file. A newer marker belongs to the next delivery, and is put back. */
export async function detachReadyMarker(detachment: Detachment): Promise<void> {
  const { folder, readyMarker } = detachment;
  using own = await openHolder(detachment);
  if (!readyMarker || !own) return;
  const inFolder = { folder, name: readyMarker.name };
  const inHolder = { folder: own.holder, name: READY_MARKER };
  /** Gives nothing if there is no file. */
  const isOurs = async (entry: Entry): Promise<boolean | undefined> => {
    const stat = await entry.folder.statOf(entry.name);
    return stat && isSameContent(readyMarker.stat, stat);
  };
  try {
    if ((await isOurs(inHolder)) === undefined && (await isOurs(inFolder)))
      await folder.rename(inFolder.name, inHolder);
  } catch (error) {
    // A stale handle does not mean that the marker has gone.
    await folder.refresh?.();
    if (await isOurs(inFolder)) throw error;
  }
  if ((await isOurs(inHolder)) === false) await moveWithoutReplacing(inHolder, inFolder);
}

/** Archives or deletes what was detached. Any agent can repeat this after a crash. */
export async function archiveOrDelete(
  tree: ShareTree,
  detachment: Detachment,
  to: Destination,
): Promise<ArchivedPaths> {
  const { id, folder, name } = detachment;
  const { lateWritesMs = 0 } = to;
  using own = await openHolder(detachment);
  const holder = own?.holder;
  // The rename into the holder has set the ctime. A file that has changed since, or has left already, counts as fresh.
  const leftMs = (stat: FileStat | undefined): number =>
    stat && isSameContent(detachment.stat, stat)
      ? windowLeftMs(detachment.stat, stat.ctimeMs, lateWritesMs)
      : lateWritesMs;
  // A folder cannot be deleted in one step, so it is always retired. One that is archived is looked at there.
  const isBundle = isFolder(detachment.stat);
  let stat = isBundle || lateWritesMs > 0 ? await holder?.statOf(FILE) : undefined;
  // A file is deleted for good only on a fresh stat from the server. A cached one will do to retire it, since it is
  // checked again.
  if (!isBundle && lateWritesMs > 0 && (!stat || leftMs(stat) === 0)) stat = await holder?.statLatest(FILE);
  const bundleMs = windowLeftMs(detachment.stat, stat?.ctimeMs ?? 0, lateWritesMs);
  const forMs = !isBundle ? leftMs(stat) : to.folder === undefined ? Math.max(bundleMs, 1) : bundleMs;
  let isHidden = false;
  let archived: ArchivedPaths = {};
  if (holder) {
    const removeFile = async (): Promise<void> => {
      if (!stat || forMs === 0 || !(await holder.statOf(FILE))) return holder.unlinkIfThere(FILE);
      await retireByRename({ folder: holder, name: FILE }, folder, id);
      isHidden = true;
    };
    if (to.folder === undefined && detachment.readyMarker) await holder.unlinkIfThere(READY_MARKER);
    if (to.folder === undefined) await removeFile();
    else archived = await archive(tree, holder, detachment, to, removeFile);
    await own.staging.removeIfEmpty(id + DETACHED);
  }
  if (forMs === 0) return archived;
  const path = childOf(relativeTo(tree.info.root, folder.path)!, name);
  isHidden ||= to.folder === undefined || (await statAtPath(tree, hiddenPlace(path, id))) !== undefined;
  return { ...archived, retired: { forMs, isHidden } };
}

async function archive(
  tree: ShareTree,
  holder: Folder,
  { name, readyMarker }: Detachment,
  destination: Destination,
  removeFile: () => Promise<void>,
): Promise<ArchivedPaths> {
  const { folder: relative = '', note: noteText } = destination;
  using folder = await writableFolder(tree, destination);
  const move = (from: string, to: string): Promise<Move | undefined> =>
    beginMove({ folder: holder, name: from }, { folder, name: to });
  const file = await move(FILE, name);
  if (file && noteText !== undefined) await allowing(['EEXIST', ...GONE], writeNote(holder, noteText));
  const note = file && noteText !== undefined ? await move(NOTE, fittingName(file.name, '.error')) : undefined;
  const marker = readyMarker && (await move(READY_MARKER, readyMarker.name));
  // The new names are on disk before the old ones go.
  await folder.sync(file?.name);
  if (!note) await holder.unlinkIfThere(NOTE);
  for (const each of [note, marker]) await each?.removeSource();
  await file?.removeSource(removeFile);
  const [filePath, notePath, markerPath] = [file, note, marker].map((each) => each && childOf(relative, each.name));
  return { file: filePath, note: notePath, readyMarker: markerPath };
}

async function writeNote(holder: Folder, text: string): Promise<void> {
  await using file = await holder.open(NOTE, CREATING);
  await file.write(Buffer.from(text));
  await file.sync();
}

/** Puts a detached file that no intent names back among the files of its folder. Gives the name that it got. */
export async function reattach(
  tree: ShareTree,
  { id, place, name }: { id: string; place: string; name: string },
): Promise<string | undefined> {
  using folder = await tree.folder(place);
  using own = folder && (await openHolder({ id, folder }));
  if (!folder || !own) return undefined;
  const restored = await moveWithoutReplacing({ folder: own.holder, name: FILE }, { folder, name });
  for (const companion of [READY_MARKER, NOTE])
    await moveWithoutReplacing({ folder: own.holder, name: companion }, { folder, name: `.${id}.${companion}` });
  await own.staging.removeIfEmpty(id + DETACHED);
  return restored;
}

/** The attempt's own folder, and the staging folder that it lies in. */
type Holder = Disposable & Record<'holder' | 'staging', Folder>;

async function openHolder({ id, folder }: Pick<Detachment, 'id' | 'folder'>): Promise<Holder | undefined> {
  using staging = await folder.subfolder(STAGING_FOLDER);
  const holder = await staging?.subfolder(id + DETACHED);
  const release = (): void => [holder, staging].forEach((each) => each!.release());
  return holder && { holder, staging: staging!.retain(), [Symbol.dispose]: release };
}

async function writableFolder(tree: ShareTree, { folder: relative = '', mirrors = [] }: Destination): Promise<Folder> {
  using existing = await tree.folder(relative);
  for (const [mirror, sourcePath] of existing ? [] : mirrors) {
    using source = await tree.folder(sourcePath);
    (await tree.makeFolder(mirror, source)).release();
  }
  using folder = existing?.retain() ?? (await tree.makeFolder(relative));
  refuseUnfitMount(folder);
  await folder.fs.access(folder.at(), constants.W_OK | constants.X_OK);
  return folder.retain();
}
