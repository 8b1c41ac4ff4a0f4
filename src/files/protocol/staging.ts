import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { isFolder, isSticky, othersMayWrite } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { allowing, GONE, isErrno, succeeds } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { pause } from '../../support/time.js';
import { listAttributes, NFS4_ACL } from '../fs/attributes.js';
import { uidOnServer } from '../fs/caching.js';
import type { Folder } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import { NOT_EMPTY } from '../fs/open-folder.js';
import { parseNames, STAGING_FOLDER } from './layout.js';

/** On NFS an exclusive create costs a second request, and nobody can have taken a name that nobody can guess. */
export const CREATING_RANDOM = constants.O_WRONLY | constants.O_CREAT | constants.O_NOFOLLOW;

const CREATE_TRIES = 40;
/** A new staging folder is closed to others for a moment. One that still is at this try will stay so, and is moved. */
const CLEAR_FROM_TRY = 25;
const LIST_TRIES = 5;
const MAKE_TRIES = 5;

export interface ListedStaging extends Disposable {
  staging: Folder;
  listing: string[];
}

/** The staging folder as the server has it, with its listing. Gives nothing if there is none. */
export async function latestStaging(folder: Folder): Promise<ListedStaging | undefined> {
  for (let tries = 1; ; tries++) {
    try {
      using staging = await folder.latestSubfolder(STAGING_FOLDER);
      if (!staging) return undefined;
      const listing = await staging.listLatest();
      return { listing, staging: staging.retain(), [Symbol.dispose]: () => staging.release() };
    } catch (error) {
      // Another host has removed the folder that we had cached, and may have made a new one.
      if (!isErrno(error, ...GONE) || tries === LIST_TRIES) throw error;
      if ((await folder.refresh?.())?.includes(STAGING_FOLDER) === false) return undefined;
    }
  }
}

/** Runs `create` in a subfolder of ours that is safe to use. It makes that as needed: whoever finds it empty removes it. */
export async function createInOwnFolder<T>(
  folder: Folder,
  name: string,
  create: (own: Folder) => Promise<T>,
): Promise<T> {
  const open = (): Promise<Folder | undefined> => folder.subfolder(name);
  for (let tries = 1; ; tries++) {
    // Another host can remove the new folder before we have given it its rights. If that lasts, its parent has gone.
    const make = (): Promise<void> => allowing(tries < MAKE_TRIES ? GONE : [], makeOwnFolder(folder, name));
    using own = (await open()) ?? (await make().then(open));
    let obstacle = own ? await whyUnsafe(folder, own) : 'is not a folder';
    try {
      if (own && !obstacle) return await create(own);
    } catch (error) {
      if (isErrno(error, 'EACCES')) obstacle = `belongs to uid ${own?.stat.uid}, and is closed to this user`;
      else if (!isErrno(error, ...GONE) || tries === CREATE_TRIES) throw error;
    }
    if (tries === CREATE_TRIES) throw blockedStaging(folder, name, obstacle!);

    // Most obstacles pass: the folder's maker has yet to open it up, or another host is removing it.
    if (obstacle && own) await folder.removeIfEmpty(name);
    if (obstacle && tries >= CLEAR_FROM_TRY) await clearObstacle(folder, name, own);
    if (tries > 1) await folder.refresh?.();
    await folder.recheck?.(name);
    if (tries > 1) await pause(tries - 1);
  }
}

export function makeOwnFolder(folder: Folder, name: string): Promise<void> {
  return folder.shared(`make ${name}`, () => allowing(['EEXIST'], makeFolderLikeParent(folder, name)));
}

/** Whoever controls a staging folder can swap a staged file, so that must be someone who may replace the target anyway. */
export async function whyUnsafe(folder: Folder, staging: Folder): Promise<string | undefined> {
  const [parent, own] = [folder.stat, staging.stat];
  if (othersMayWrite(parent) && !isSticky(parent)) return undefined;
  const isOwnerTrusted =
    [0, parent.uid].includes(own.uid) || own.uid === process.geteuid?.() || own.uid === (await uidOnServer(folder));
  if (isOwnerTrusted && (!othersMayWrite(own) || (isSticky(own) && isSticky(parent)))) return undefined;
  // The mode of a folder with an NFSv4 ACL need not show who may write there.
  if (!isSticky(parent) && (await listAttributes(folder.fs, folder.at())).includes(NFS4_ACL)) return undefined;
  return isOwnerTrusted
    ? 'is open to users who may not replace the files beside it'
    : `belongs to uid ${own.uid}, who may not replace the files beside it`;
}

/** Takes away what someone has put in the staging folder's place. A folder with attempts in it is never moved. */
function clearObstacle(folder: Folder, name: string, staging: Folder | undefined): Promise<void> {
  const clear = async (): Promise<void> => {
    if (!staging) return folder.unlink(name);
    if (parseNames(await staging.listLatest()).length > 0) return;
    // Everyone picks the same new name, so a second rename fails instead of moving the next staging folder.
    await folder.rename(name, `.pathlock-closed-${staging.stat.exactIno}`);
  };
  return allowing([...GONE, ...NOT_EMPTY, 'EACCES', 'EPERM', 'EISDIR'], clear());
}

function blockedStaging(folder: Folder, name: string, obstacle: string): PathlockError {
  const path = childOf(folder.path, name);
  const hint = isSticky(folder.stat)
    ? `In a sticky folder, have the owner make one that stays, for all users: mkdir -m 1777 ${name} && touch ${name}/keep`
    : 'Give it the owner, group and mode of its parent, or have its owner remove it.';
  return new PathlockError('WRITE_FAILED', `cannot stage a file: ${path} ${obstacle}`, { hint, path });
}

export function cannotEvict(staging: Folder, id: string): PathlockError {
  const [path, hint] = [childOf(staging.path, id), 'Check the mount and the file server, then try again.'];
  return new PathlockError('WRITE_FAILED', `cannot evict ${path}`, { hint, path });
}

/** Frees a name in a staging folder, whatever someone has put there. Nothing inside a folder is deleted. */
export async function removeEntry(staging: Folder, name: string): Promise<void> {
  // EBUSY: its writer is on this NFS client and has it open. EPERM: it is another user's, in a sticky folder.
  if (await succeeds(['EBUSY', 'EISDIR', 'EPERM'], staging.unlinkIfThere(name))) return;
  const left = await staging.statOf(name);
  if (!left || !isFolder(left)) return;
  await staging.removeIfEmpty(name);
  await allowing([...GONE, 'EPERM'], staging.rename(name, `junk.${randomUUID()}`));
}

/** Whether a folder is gone now. While it has anything in it, it stays. */
export async function tryRemoveFolder(parent: Folder, name: string): Promise<boolean> {
  try {
    await parent.fs.rmdir(parent.at(name));
  } catch (error) {
    if (isErrno(error, ...NOT_EMPTY)) return false;
    if (isErrno(error, 'ENOTDIR')) await removeEntry(parent, name);
    else if (!isErrno(error, ...GONE)) throw error;
  }
  return true;
}
