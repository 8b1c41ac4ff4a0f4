import { GONE, ignoring } from '../../support/errno.js';
import { list, removeIfEmpty, statAt } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { tidyBackups } from './backups.js';
import {
  DETACHED,
  fileTagOf,
  isRecord,
  parseNames,
  PARTIAL,
  STAGING_FOLDER,
  TRANSFER,
  unfinishedAttempts,
} from './layout.js';
import { latestStaging, openStaging, removeEntry } from './staging.js';

/** A move to another volume that has not been resumed for this long never will be. Its source is still there. */
const TRANSFER_LIFE_MS = 7 * 86_400_000;

/** The attempts in a staging folder that have long been silent. */
export interface Leftovers {
  unfinished: string[];
  /** Those that hold a detached file. */
  detached: string[];
}

/** Removes a folder's staging folder if it is empty, and otherwise what can go without a lock or a verdict. */
export function sweep(phase: Phase, { place, staleMs }: { place: string; staleMs: number }): Leftovers {
  const folder = phase.folder(place);
  const staging = folder && openStaging(phase, folder);
  if (!staging) return { unfinished: [], detached: [] };
  const listing = ignoring(GONE, () => list(staging)) ?? [];
  // Only when it was listed as empty: GlusterFS takes a rename for failed if its folder goes in the same instant.
  if (listing.length === 0) removeIfEmpty(folder, STAGING_FOLDER);

  // A wrong clock makes this early or late, and never unsafe.
  const isOlder = (name: string, ms: number): boolean => Date.now() - (statAt(staging, name)?.mtimeMs ?? Infinity) > ms;
  for (const name of listing) {
    const changedMs = name.startsWith(TRANSFER) ? statAt(staging, name)?.ctimeMs : undefined;
    if (changedMs !== undefined && Date.now() - changedMs > TRANSFER_LIFE_MS) removeEntry(staging, name);
  }
  const names = parseNames(listing);
  const stale = names.filter(({ name }) => isOlder(name, staleMs));
  for (const tag of new Set(stale.map(({ id }) => fileTagOf(id))))
    tidyBackups(
      staging,
      names.filter(({ id }) => fileTagOf(id) === tag),
    );
  for (const { id, name, suffix } of stale) if (suffix === PARTIAL && isRecord(id)) removeEntry(staging, name);
  const holders = stale.filter(({ suffix }) => suffix === DETACHED);
  for (const { name } of holders) removeIfEmpty(staging, name);
  return {
    unfinished: unfinishedAttempts(stale),
    detached: holders.filter(({ name }) => statAt(staging, name)).map(({ id }) => id),
  };
}

/** The appends and the members of commits that are under way in a folder, or have been left there. */
export function listRecords(phase: Phase, place: string): string[] {
  const folder = phase.folder(place);
  return unfinishedAttempts(parseNames((folder && latestStaging(phase, folder)?.listing) ?? [])).filter(isRecord);
}
