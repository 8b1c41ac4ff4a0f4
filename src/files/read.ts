import { isRegular, type LiveStat } from '../share/file-stat.js';
import { keyOf } from '../share/key.js';
import { together } from '../support/async.js';
import { allowing, GONE, isErrno, MISSING } from '../support/errno.js';
import { Content } from './content.js';
import type { Folder } from './fs/folder.js';
import type { Place, ShareTree } from './fs/tree.js';
import { backupsIn } from './protocol/backups.js';
import { ASIDE, BASE, type FileId, namesOf, QUICK, unfinishedAttempts } from './protocol/layout.js';
import { latestStaging, type ListedStaging } from './protocol/staging.js';

// Reading without the fence: for readers, for a rule's inputs, and for the holder of a lock.

export type OpenResult =
  | { kind: 'file'; content: Content; companion?: LiveStat | undefined }
  /** `interrupted`: a writer is at work on the file, or died while it was. Passing the fence settles that. */
  | { kind: 'absent' | 'interrupted' | 'irregular' };

export interface OpenOptions {
  /** A name beside the file, to look at too. */
  companion?: string | undefined;
  /** The caller reads the file once and then usually moves it, so a cached copy would only be in the way. */
  isInput?: boolean;
  /** The caller holds the file's lock, so any attempt at the file is a displaced writer's. */
  isLocked?: boolean;
}

const STALE_TRIES = 10;

/** Opens the latest version of a file. The caller closes the content. */
export async function openLatest(
  tree: ShareTree,
  { relative, folder, name }: Place,
  options: OpenOptions = {},
): Promise<OpenResult> {
  if (!folder) return { kind: 'absent' };
  const { companion: companionName } = options;
  const file = { key: keyOf(tree.info.id, relative), name };
  using staged = options.isLocked ? await visibleStaging(folder) : undefined;
  if (staged && unfinishedAttempts(namesOf(staged.listing, file)).length > 0) return { kind: 'interrupted' };
  const refresh = async (each: string | undefined): Promise<void> =>
    each === undefined ? undefined : folder.refreshFile?.(each);
  await allowing(MISSING, together([name, companionName].map(refresh)));

  for (let tries = 1; ; tries++) {
    try {
      const seen = await folder.statOf(name);
      if (seen && !isRegular(seen)) return { kind: 'irregular' };
      const companion = seen && companionName !== undefined ? await folder.statLatest(companionName) : undefined;
      const content = await Content.open({ folder, name }, options.isInput ? seen : undefined);
      if (content) return { kind: 'file', content, companion };
      using found = await visibleStaging(folder);
      if (await mayBeHidden(found, file)) return { kind: 'interrupted' };
      // A writer that had the file aside or hidden may have finished since we looked.
      if (folder.renameOverOpenFile === 'atomic' || !(await allowing(GONE, folder.lookUp(name))))
        return { kind: 'absent' };
    } catch (error) {
      // The file was replaced between our look-up and our read.
      if (!isErrno(error, ...GONE) || tries >= STALE_TRIES) throw error;
      await allowing(GONE, refresh(name));
    }
  }
}

/** Whether a file that was absent before this listing was taken may only have been hidden or moved aside. */
export async function mayBeHidden(found: ListedStaging | undefined, file: FileId): Promise<boolean> {
  const names = namesOf(found?.listing ?? [], file);
  const { tombstones, usable } = backupsIn(names);
  for (const { id, suffix } of names) {
    if (suffix === ASIDE || (suffix === BASE && unfinishedAttempts(names).includes(id))) return true;
    // A quick attempt hides its target only after it has written.
    if (suffix === '' && id.endsWith(QUICK) && (await found!.staging.lookUp(id))?.size !== 0) return true;
  }
  return tombstones.length > 0 && usable.length > 0;
}

export function visibleStaging(folder: Folder): Promise<ListedStaging | undefined> {
  return allowing([...GONE, 'EACCES'], latestStaging(folder));
}
