import type { LiveStat } from '../../share/file-stat.js';
import { GONE, ignoring } from '../../support/errno.js';
import { refreshAndStat } from '../fs/drivers.js';
import type { Entry } from '../fs/folder.js';
import type { Phase, Place } from '../io/phases.js';
import { backupsIn, tidyBackups } from './backups.js';
import { type EndedAttempt, erase, evict } from './evict.js';
import { type FileId, isRecord, namesOf, TOMBSTONE } from './layout.js';
import { cannotEvict, latestStaging, openStaging, removeEntry } from './staging.js';

// The calls that `Recovery` makes on an I/O thread.

/** One try at replacing or removing a file. */
export interface Attempt {
  id: string;
  place: Place;
  /** The target's name, where it is known. */
  name?: string | undefined;
}

export function evictAttempt(phase: Phase, { id, place, name }: Attempt): EndedAttempt {
  const folder = phase.resolve(place);
  const staging = folder && latestStaging(phase, folder)?.staging;
  const ended = staging && ignoring(GONE, () => evict(phase, folder, staging, id, name));
  // A record that is still there can still land, so a stale handle must not pass for its absence.
  if (!ended && staging && isRecord(id) && latestStaging(phase, folder)?.listing.includes(id))
    throw cannotEvict(staging, id);
  return ended ?? { id, verdict: 'gone' };
}

export function eraseAttempt(phase: Phase, { id, place }: Attempt): void {
  const folder = phase.resolve(place);
  const staging = folder && openStaging(phase, folder);
  if (staging) ignoring(GONE, () => erase(staging, id));
}

/** What the server has at a name now. */
export function statLatest(phase: Phase, { place, name }: { place: Place; name: string }): LiveStat | undefined {
  const folder = phase.resolve(place);
  return folder && ignoring(GONE, () => refreshAndStat(folder, name));
}

/**
 * For a writer whose rename is over, and has failed. Gives false if that has hidden the target, which then has to be put
 * back first. Otherwise its tombstone has no more use.
 */
export function dropOwnTombstone(phase: Phase, own: Entry & FileId & { id: string }): boolean {
  const found = latestStaging(phase, own.folder);
  if (!found) return true;
  const names = namesOf(found.listing, own);
  const tombstone = own.id + TOMBSTONE;
  const { tombstones, usable } = backupsIn(names);
  const mayBeHidden = tombstones.includes(own.id) && (usable.length > 0 || names.some(({ suffix }) => suffix === ''));
  if (mayBeHidden && !statLatest(phase, { place: own.folder, name: own.name })) return false;
  removeEntry(found.staging, tombstone);
  tidyBackups(
    found.staging,
    names.filter(({ name }) => name !== tombstone),
  );
  return true;
}
