import fs from 'node:fs';
import { ignore } from '../../support/async.js';
import { ignoring } from '../../support/errno.js';
import { syncFolder } from '../../support/sync-folder.js';
import type { Driver } from './driver.js';
import { at, type Folder, statAt } from './folder.js';

const { O_RDONLY, O_RDWR, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
/** O_NONBLOCK keeps a FIFO that has taken a file's place from blocking the thread. */
export const READING = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;

export const flagsFor = (toWrite = false): number => (toWrite ? READING | O_RDWR : READING);

export function openIfThere(folder: Folder, name: string, flags = READING): number | undefined {
  return ignoring(['ENOENT'], () => fs.openSync(at(folder, name), flags));
}

/** A disk of this host: the kernel's caches are always right. */
export const local: Driver = {
  renameOverOpenFile: 'atomic',
  refreshFolder: () => undefined,
  forgetAbsences: ignore,
  recheckName: ignore,
  refreshFile: ignore,
  openLatest: (folder, name, toWrite) => openIfThere(folder, name, flagsFor(toWrite)),
  openCached: openIfThere,
  statLatest: statAt,
  refreshForOthers: ignore,
  syncFolder: (folder) => syncFolder(at(folder)),
};
