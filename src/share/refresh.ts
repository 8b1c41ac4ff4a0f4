import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { basename, dirname } from 'node:path';
import { GONE, ignoring, MISSING } from '../support/errno.js';
import { blockFor, now } from '../support/time.js';
import { filesystemOf } from './filesystem.js';
import { foldName } from './key.js';
import { childOf } from './paths.js';

const REFRESH_PREFIX = '.pathlock-refresh.';
/** GlusterFS trusts what it knows of a name for a second. */
const NAME_CACHE_MS = 1200;
const RECHECK_MS = 50;

/**
 * Makes this host see a folder as the server has it. NFS needs a new sibling, CIFS and GlusterFS a listing, and NFS
 * with one-second timestamps both; whatever is not known to be local gets both. Gives the listing, if there was one.
 */
export function refreshNow(folder: string): string[] | undefined {
  if (!filesystemOf(folder).cached) return undefined;
  const sibling = REFRESH_PREFIX + randomUUID();
  // Someone who may only read gets the listing alone.
  const descriptor = ignoring(['EROFS', 'EACCES', 'EPERM', 'ENOSPC', 'EDQUOT'], () =>
    fs.openSync(childOf(folder, sibling), 'wx'),
  );
  if (descriptor !== undefined) ignoring(GONE, () => fs.closeSync(descriptor));
  const listing = ignoring(['EACCES'], () => fs.readdirSync(folder));
  // This takes those of killed processes too. A live one has done its work by the time that it can be listed.
  const siblings = new Set(listing?.filter((name) => name.startsWith(REFRESH_PREFIX)));
  if (descriptor !== undefined) siblings.add(sibling);
  for (const name of siblings)
    ignoring([...GONE, 'EROFS', 'EACCES', 'EPERM', 'EBUSY'], () => fs.unlinkSync(childOf(folder, name)));
  return listing;
}

/**
 * Makes this host see a file as the server has it. That takes a refresh of its folder, except for a file that NFS knows
 * to be there: its client asks the server about such a name, whatever it has cached, before it would create it.
 */
export function refreshFile(file: string, refreshFolder = refreshNow): void {
  const { rechecksNames, cachesByName } = filesystemOf(dirname(file));
  if (rechecksNames && isThereOnRecheck(file)) return;
  const listing = refreshFolder(dirname(file));
  if (cachesByName && listing && !listing.includes(basename(file))) outwaitLingeringName(file);
}

/** FUSE may keep a name's absence, or its old size, whatever happens to its folder, until it is about to be created. */
export function refreshName(file: string): void {
  try {
    if (filesystemOf(dirname(file)).cachesByName) forceLookup(file);
  } catch {
    // There is no such folder.
  }
}

/** Refreshes each folder from `root` down to `folder`, since any of them may be cached as absent. */
export function refreshDownTo(root: string, folder: string, refreshFolder = refreshNow): void {
  if (folder.length > root.length) refreshDownTo(root, dirname(folder), refreshFolder);
  refreshName(folder);
  ignoring(MISSING, () => refreshFolder(folder));
}

export function isListed(file: string): boolean {
  const name = foldName(basename(file));
  return fs.readdirSync(dirname(file)).some((listed) => foldName(listed) === name);
}

/** A listing renews only the names in it. On GlusterFS, one that another host has moved away still opens for a while. */
function outwaitLingeringName(file: string): void {
  for (const end = now() + NAME_CACHE_MS; now() < end && isThereOnRecheck(file) && !isListed(file);)
    blockFor(RECHECK_MS);
}

function isThereOnRecheck(file: string): boolean {
  forceLookup(file);
  return ignoring(GONE, () => fs.lstatSync(file, { throwIfNoEntry: false })) !== undefined;
}

/** Linking a folder to a name is a try at creating it that can never succeed, and that needs no permission. */
function forceLookup(file: string): void {
  try {
    fs.linkSync(dirname(file), file);
  } catch {
    return;
  }
}
