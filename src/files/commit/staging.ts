import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { isFolder, isSticky, othersMayWrite } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { blockFor } from '../../support/time.js';
import { listAttributes, NFS4_ACL } from '../fs/attributes.js';
import { driverOf } from '../fs/drivers.js';
import { at, type Folder, list, NOT_EMPTY, openSubfolder, removeIfEmpty, statAt, unlinkIfThere } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import { uidOnServer } from '../fs/unknown.js';
import type { Phase } from '../io/phases.js';
import { parseNames, STAGING_FOLDER } from './layout.js';

const CREATE_TRIES = 40;
/**
 * A new staging folder is closed to others for a moment. One that still is at this try will stay so, and is moved away.
 */
const CLEAR_FROM_TRY = 25;
const LIST_TRIES = 5;

/** The staging folder as this host has it cached. It is closed with the batch. */
export function openStaging(phase: Phase, folder: Folder): Folder | undefined {
  return phase.closeLater(openSubfolder(folder, STAGING_FOLDER));
}

/** A listing that no cache has a part in. */
export function listLatest(folder: Folder): string[] {
  return driverOf(folder).refreshFolder(folder) ?? list(folder);
}

/** The staging folder as the server has it, with its listing. Gives nothing if there is none. */
export function latestStaging(phase: Phase, folder: Folder): { staging: Folder; listing: string[] } | undefined {
  for (let tries = 1; ; tries++) {
    try {
      const staging = phase.openLatestSubfolder(folder, STAGING_FOLDER);
      return staging && { staging, listing: listLatest(staging) };
    } catch (error) {
      // Another host has removed the folder that we had cached, and may have made a new one.
      if (!isErrno(error, ...GONE) || tries === LIST_TRIES) throw error;
      if (driverOf(folder).refreshFolder(folder)?.includes(STAGING_FOLDER) === false) return undefined;
    }
  }
}

export function createInStaging<T>(phase: Phase, folder: Folder, create: (staging: Folder) => T): T {
  return createInOwnFolder(phase, folder, STAGING_FOLDER, create);
}

/** Runs `create` in a subfolder of ours that is safe to use. It makes that as needed: whoever finds it empty removes it. */
export function createInOwnFolder<T>(phase: Phase, folder: Folder, name: string, create: (staging: Folder) => T): T {
  const open = (): Folder | undefined => phase.closeLater(openSubfolder(folder, name, { isExpected: true }));
  const driver = driverOf(folder);
  for (let tries = 1; ; tries++) {
    let staging = (tries === 1 && phase.once(`open ${folder.id}/${name}`, open)) || open();
    if (!staging) {
      ignoring(['EEXIST'], () => makeFolderLikeParent(folder, name));
      staging = open();
    }
    let obstacle = staging ? whyUnsafe(folder, staging) : 'is not a folder';
    try {
      if (staging && !obstacle) return create(staging);
    } catch (error) {
      if (isErrno(error, 'EACCES')) obstacle = `belongs to uid ${staging?.stat.uid}, and is closed to this user`;
      else if (!isErrno(error, ...GONE) || tries === CREATE_TRIES) throw error;
    }
    if (tries === CREATE_TRIES) throw blockedStaging(folder, name, obstacle!);

    // Most obstacles pass: the folder's maker has yet to open it up, or another host is removing it.
    if (obstacle && staging) removeIfEmpty(folder, name);
    if (obstacle && tries >= CLEAR_FROM_TRY) clearObstacle(folder, name, staging);
    if (tries > 1) driver.refreshFolder(folder);
    driver.recheckName(folder, name);
    blockFor(tries - 1);
  }
}

/** Whoever controls a staging folder can swap a staged file, so that must be someone who may replace the target anyway. */
function whyUnsafe(folder: Folder, staging: Folder): string | undefined {
  const [parent, own] = [folder.stat, staging.stat];
  if (othersMayWrite(parent) && !isSticky(parent)) return undefined;
  const isOwnerTrusted =
    [0, parent.uid].includes(own.uid) || own.uid === process.geteuid?.() || own.uid === uidOnServer(folder);
  if (isOwnerTrusted && (!othersMayWrite(own) || (isSticky(own) && isSticky(parent)))) return undefined;
  // The mode of a folder with an NFSv4 ACL need not show who may write there.
  if (!isSticky(parent) && listAttributes(at(folder)).includes(NFS4_ACL)) return undefined;
  return isOwnerTrusted
    ? 'is open to users who may not replace the files beside it'
    : `belongs to uid ${own.uid}, who may not replace the files beside it`;
}

/** Takes away what someone has put in the staging folder's place. A folder with attempts in it is never moved. */
function clearObstacle(folder: Folder, name: string, staging: Folder | undefined): void {
  ignoring([...GONE, ...NOT_EMPTY, 'EACCES', 'EPERM', 'EISDIR'], () => {
    if (!staging) return fs.unlinkSync(at(folder, name));
    if (parseNames(listLatest(staging)).length > 0) return;
    // Everyone picks the same new name, so a second rename fails instead of moving the next staging folder.
    fs.renameSync(at(folder, name), at(folder, `.pathlock-closed-${staging.stat.exactIno}`));
  });
}

function blockedStaging(folder: Folder, name: string, obstacle: string): PathlockError {
  const path = childOf(folder.path, name);
  const hint = isSticky(folder.stat)
    ? `In a sticky folder, have the owner make one that stays, for all users: mkdir -m 1777 ${name} && touch ${name}/keep`
    : 'Give it the owner, group and mode of its parent, or have its owner remove it.';
  return new PathlockError('WRITE_FAILED', `cannot stage a file: ${path} ${obstacle}`, { hint, path });
}

export function cannotEvict(staging: Folder, id: string): PathlockError {
  const path = childOf(staging.path, id);
  return new PathlockError('WRITE_FAILED', `cannot evict ${path}`, {
    hint: 'Check the mount and the file server, then try again.',
    path,
  });
}

/** Frees a name in a staging folder, whatever someone has put there. Nothing inside a folder is deleted. */
export function removeEntry(staging: Folder, name: string): void {
  // EBUSY: its writer is on this NFS client and has it open. EPERM: it is another user's, in a sticky folder.
  const isRemoved = ignoring(['EBUSY', 'EISDIR', 'EPERM'], () => (unlinkIfThere(staging, name), true));
  const left = isRemoved ? undefined : statAt(staging, name);
  if (!left || !isFolder(left)) return;
  removeIfEmpty(staging, name);
  ignoring([...GONE, 'EPERM'], () => fs.renameSync(at(staging, name), at(staging, `junk.${randomUUID()}`)));
}

/** Whether a folder is gone now. While it has anything in it, it stays. */
export function tryRemoveFolder(parent: Folder, name: string): boolean {
  try {
    fs.rmdirSync(at(parent, name));
  } catch (error) {
    if (isErrno(error, ...NOT_EMPTY)) return false;
    if (isErrno(error, 'ENOTDIR')) removeEntry(parent, name);
    else if (!isErrno(error, ...GONE)) throw error;
  }
  return true;
}
