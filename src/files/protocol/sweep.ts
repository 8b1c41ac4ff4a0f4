import { childOf } from '../../share/paths.js';
import { together } from '../../support/async.js';
import { allowing, GONE } from '../../support/errno.js';
import type { ShareTree } from '../fs/tree.js';
import { tidyBackups } from './backups.js';
import * as layout from './layout.js';
import { latestStaging, removeEntry } from './staging.js';

/** A move to another volume that has not been resumed for this long never will be. Its source is still there. */
const TRANSFER_LIFE_MS = 7 * 86_400_000;

/** The attempts in a staging folder that have long been silent. */
export interface Leftovers {
  unfinished: string[];
  /** Those that hold a detached file. */
  detached: string[];
}

/** Removes a folder's staging folder if it is empty, and otherwise what can go without a lock or a verdict. */
export async function sweep(tree: ShareTree, place: string, staleMs: number): Promise<Leftovers> {
  tree.forget(childOf(place, layout.STAGING_FOLDER));
  using folder = await tree.folder(place);
  using staging = await folder?.subfolder(layout.STAGING_FOLDER);
  if (!folder || !staging) return { unfinished: [], detached: [] };
  const listing = (await allowing(GONE, staging.list())) ?? [];
  // Only when it was listed as empty: GlusterFS takes a rename for failed if its folder goes in the same instant.
  if (listing.length === 0) await folder.removeIfEmpty(layout.STAGING_FOLDER);

  // A wrong clock makes this early or late, and never unsafe.
  const isOlder = async (name: string, time: 'mtimeMs' | 'ctimeMs', ms: number): Promise<boolean> =>
    Date.now() - ((await staging.statOf(name))?.[time] ?? Infinity) > ms;
  for (const name of listing)
    if (name.startsWith(layout.TRANSFER) && (await isOlder(name, 'ctimeMs', TRANSFER_LIFE_MS)))
      await removeEntry(staging, name);
  const names = layout.parseNames(listing);
  const areStale = await together(names.map(({ name }) => isOlder(name, 'mtimeMs', staleMs)));
  const stale = names.filter((_, index) => areStale[index]);
  const namesWith = (tag: string): layout.StagingName[] => names.filter(({ id }) => layout.fileTagOf(id) === tag);
  for (const tag of new Set(stale.map(({ id }) => layout.fileTagOf(id))))
    await tidyBackups(folder, staging, namesWith(tag));
  const detached: string[] = [];
  for (const { id, name, suffix } of stale) {
    if (suffix === layout.PARTIAL && layout.isRecord(id)) await removeEntry(staging, name);
    if (suffix === layout.DETACHED && (await staging.removeIfEmpty(name).then(() => staging.statOf(name))))
      detached.push(id);
  }
  return { unfinished: layout.unfinishedAttempts(stale), detached };
}

/** The appends and the members of commits that are under way in a folder, or have been left there. */
export async function listRecords(tree: ShareTree, place: string): Promise<string[]> {
  using folder = await tree.folder(place);
  using found = folder && (await latestStaging(folder));
  return layout.unfinishedAttempts(layout.parseNames(found?.listing ?? [])).filter(layout.isRecord);
}
