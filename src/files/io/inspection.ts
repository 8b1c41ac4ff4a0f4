import fs from 'node:fs';
import { errnoOf } from '../../support/errno.js';
import { at } from '../fs/folder.js';
import type { Phase } from './phases.js';

// What `why` and `doctor` ask of a share. They ask on an I/O thread like any other caller, so a hung mount has a deadline.

export interface FolderEntry {
  name: string;
  isFolder: boolean;
}

/** Gives nothing unless a real folder is at that share-relative path. */
export function listEntries(phase: Phase, relative: string): FolderEntry[] | undefined {
  const folder = phase.folder(relative);
  return (
    folder &&
    fs
      .readdirSync(at(folder), { withFileTypes: true })
      .map((entry) => ({ name: entry.name, isFolder: entry.isDirectory() }))
  );
}

/** Gives the folder's mode, or else the code of the error that keeps this user from listing and writing it. */
export function checkFolderAccess(phase: Phase, relative: string): number | string {
  try {
    const folder = phase.folder(relative);
    if (folder) fs.accessSync(at(folder), fs.constants.R_OK | fs.constants.W_OK | fs.constants.X_OK);
    return folder?.stat.mode ?? 'ENOENT';
  } catch (error) {
    return errnoOf(error) ?? 'EIO';
  }
}
