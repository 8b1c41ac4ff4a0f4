import { randomUUID } from 'node:crypto';
import { isRegular, type LiveStat } from '../../share/file-stat.js';
import { allowing, GONE, isErrno, READ_ONLY } from '../../support/errno.js';
import { Folder } from './folder.js';
import { CREATING } from './open-folder.js';

const SIBLING_PREFIX = '.pathlock-refresh.';

/** A filesystem that may cache anything, and so gets every precaution. The network drivers start from it. */
export class CachingFolder extends Folder {
  override readonly isLocal = false;
  override readonly allowsQuick: boolean = false;
  override readonly renameOverOpenFile: Folder['renameOverOpenFile'] = 'hides';
  override readonly hasStableInodes: boolean = false;
  /** Whether a cached listing lasts until this host creates a name in the folder. */
  protected readonly keepsListings: boolean = true;

  /**
   * Linux asks the server about a name before it creates it, whatever it has cached. Linking a folder to the name is a
   * creation that can never succeed, and that needs no permission.
   */
  override recheck(name: string): Promise<boolean> {
    return this.fs.link('/', name.startsWith('/') ? name : this.at(name)).then(
      () => true,
      (error: unknown) => !isErrno(error, 'EIO', 'ETIMEDOUT'),
    );
  }

  override refresh(): Promise<string[] | undefined> {
    return this.shared('refresh', async () => {
      const sibling = this.keepsListings ? await createSibling(this) : undefined;
      const listing = await allowing(['EACCES'], this.fs.readdir(this.at()));
      // Another process's sibling has done its work by the time it can be listed, so those of killed processes go too.
      const siblings = new Set(listing?.filter((name) => name.startsWith(SIBLING_PREFIX)));
      for (const name of sibling === undefined ? siblings : siblings.add(sibling)) await removeSibling(this, name);
      return listing;
    });
  }

  override async refreshFile(name: string): Promise<void> {
    await this.refresh();
    await this.recheck(name);
  }

  /** An open asks the server, and a stat may not. */
  override async statLatest(name: string): Promise<LiveStat | undefined> {
    const cached = await this.statOf(name);
    if (cached && !isRegular(cached)) return cached;
    await using file = await allowing(GONE, this.openLatest(name));
    return file && (await allowing(GONE, file.stat()));
  }

  /** For a server that never hears of a folder's sync. Syncing a file after its rename makes it commit the rename too. */
  protected async syncAgain(name: string | undefined, flags: number): Promise<void> {
    if (name === undefined) return;
    // Another writer may have replaced or moved the file by now, and then it has synced the folder itself.
    await using file = await allowing([...GONE, 'EACCES', 'EBUSY', 'EINVAL'], this.open(name, flags));
    if (file) await allowing(GONE, file.sync());
  }
}

/** A filesystem that we know nothing of. */
export class UnknownFolder extends CachingFolder {
  override forgetAbsences(): Promise<unknown> {
    return this.refresh();
  }
}

/** Gives nothing to a user who may only read. */
async function createSibling(folder: Folder): Promise<string | undefined> {
  const name = SIBLING_PREFIX + randomUUID();
  await using file = await allowing([...READ_ONLY, 'ENOSPC', 'EDQUOT'], folder.open(name, CREATING));
  return file && name;
}

function removeSibling(folder: Folder, name: string): Promise<void> {
  return allowing([...READ_ONLY, 'EBUSY', 'EISDIR'], folder.unlinkIfThere(name));
}

/** The owner that the server gives our files, which is not our own uid where root is squashed. */
export async function uidOnServer(folder: Folder): Promise<number | undefined> {
  const name = await createSibling(folder);
  if (name === undefined) return undefined;
  const stat = await folder.statOf(name);
  await removeSibling(folder, name);
  return stat?.uid;
}
