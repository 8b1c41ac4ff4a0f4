import { isRegular, isSameFile } from '../../share/file-stat.js';
import { together } from '../../support/async.js';
import { allowing, GONE, succeeds } from '../../support/errno.js';
import type { Entry, Folder } from '../fs/folder.js';
import { addBackup, findTarget } from './backups.js';
import { BASE, EVICTED } from './layout.js';
import { cannotEvict } from './staging.js';

// A quick attempt does not link the version that it read before it renames, so whoever evicts it makes that backup. If the
// target is missing, the writer may have hidden it between the two steps of its rename. It wrote only once it was alone,
// and in one call, so its staged file is the next version. That file then becomes the backup, and its update has landed.

const MAX_BYTES = 64 << 10;
const SECTOR_BYTES = 512;
const TRIES = 10;

/** A write that is cut short, by a kill or a full disk, ends with a sector. So a file of any other small size is whole. */
export const isWholeVersion = (size: number): boolean => size % SECTOR_BYTES !== 0 && size <= MAX_BYTES;

/** Both choices of backup compete for one name, so two evictors cannot come to different ones. */
export async function backUpQuickAttempt(
  folder: Folder,
  staging: Folder,
  id: string,
  name: string | undefined,
): Promise<void> {
  for (let tries = 0; tries < TRIES; tries++) {
    const target = await findTarget(folder, id, name);
    // The writer hides the target only after it has written, so the staged file is looked at second.
    const staged = await staging.lookUp(id);
    if (!staged || !isRegular(staged) || (await staging.lookUp(id + BASE))) return;
    const source: Entry | undefined =
      target ?? (isWholeVersion(staged.size) ? { folder: staging, name: id } : undefined);
    if (!source || (await succeeds(GONE, allowing(['EEXIST'], addBackup(source, staging, id, BASE))))) return;
  }
  throw cannotEvict(staging, id);
}

/** Whether an evicted quick attempt has its own content for a backup. A count of links would not do: backup tools add some. */
export async function wasRolledForward(staging: Folder, id: string): Promise<boolean> {
  const names = [id + EVICTED, id + BASE];
  const [evicted, backup] = await together(names.map((name) => staging.lookUp(name)));
  if (!evicted || !backup || !isRegular(evicted) || !isRegular(backup)) return false;
  if (isSameFile(evicted, backup)) return true;
  if (evicted.size !== backup.size || !isWholeVersion(backup.size) || backup.mtimeMs < evicted.mtimeMs - 1)
    return false;
  // An evictor who may not link has made a copy, which has the staged file's time and bytes.
  const [one, other] = await together(
    names.map(async (name) => {
      await using file = await staging.openLatest(name);
      return await file?.readStart(backup.size);
    }),
  );
  return other !== undefined && one?.equals(other) === true;
}
