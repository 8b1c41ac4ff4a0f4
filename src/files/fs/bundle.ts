import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { type FileStat, isFolder, isRegular, type LiveStat } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { isInSnapshot } from '../../share/snapshots.js';
import { GONE, ignoring } from '../../support/errno.js';
import { driverOf, refreshAndStat } from './drivers.js';
import { at, type Entry, type Folder, list, statAt, unlinkIfThere, withSubfolder } from './folder.js';

// A bundle is a folder that is one delivery. One stat stands for all of it, so that whatever tells a changed file by its
// stat tells a changed bundle too: `size` is a hash of the listing, and the times are the newest of its files'.

const MAX_BUNDLE_ENTRIES = 100_000;
const MAX_DEPTH = 32;

export interface Bundle {
  stat: LiveStat;
  /** In a fixed order, each with its path inside the bundle. */
  files: { relative: string; stat: LiveStat }[];
  /** Why it cannot be handled. */
  fault: string | undefined;
}

export interface BundleOptions {
  /** Ask the server about each file, whatever this host has cached. */
  isFresh: boolean;
  /** Told of each folder before it is listed. */
  onFolder?: (folder: Folder) => void;
}

/** Gives nothing unless a real folder has that name. No symlink in it is followed. */
export function readBundle({ folder: parent, name }: Entry, { isFresh, onFolder }: BundleOptions): Bundle | undefined {
  const files: Bundle['files'] = [];
  const listing = createHash('sha256');
  let fault: string | undefined;
  let entries = 0;

  const walk = (folder: Folder, path: string, depth: number): void => {
    onFolder?.(folder);
    // A refresh of the folder itself would change its times, and wake every watcher.
    for (const each of (ignoring(GONE, () => list(folder)) ?? []).sort()) {
      if (each.startsWith('.pathlock-') || isInSnapshot(each)) continue;
      if (++entries > MAX_BUNDLE_ENTRIES || depth > MAX_DEPTH)
        return void (fault = `it has more than ${MAX_BUNDLE_ENTRIES} entries, or more than ${MAX_DEPTH} levels`);
      const relative = childOf(path, each);
      const stat = isFresh ? driverOf(folder).statLatest(folder, each) : statAt(folder, each);
      listing.update(
        `${relative}\0${stat && isRegular(stat) ? [stat.exactIno, stat.size, stat.mtimeMs].join() : ''}\0`,
      );
      if (stat && isFolder(stat)) withSubfolder(folder, each, (inner) => walk(inner, relative, depth + 1));
      else if (stat && isRegular(stat)) files.push({ relative, stat });
      else if (stat || each.includes('\ufffd')) fault ??= `${relative} is not a regular file, or its name is not UTF-8`;
    }
  };
  const own = isFresh ? refreshAndStat(parent, name) : statAt(parent, name);
  if (!own || !withSubfolder(parent, name, (folder) => (walk(folder, '', 1), true))) return undefined;
  const newest = (time: 'mtimeMs' | 'ctimeMs'): number =>
    files.reduce((latest, { stat }) => Math.max(latest, stat[time]), files.length > 0 ? 0 : own[time]);
  const stat = {
    ...own,
    nlink: 1,
    size: listing.digest().readUIntBE(0, 6),
    mtimeMs: newest('mtimeMs'),
    ctimeMs: newest('ctimeMs'),
  };
  return { stat, files, fault };
}

/** The stat of what is at a name now, taken in the same way as `earlier` was. */
export function statLike(earlier: FileStat, entry: Entry, statFile: () => LiveStat | undefined): LiveStat | undefined {
  return (isFolder(earlier) ? readBundle(entry, { isFresh: true })?.stat : undefined) ?? statFile();
}

/** Removes a folder with all that is in it. It goes through open folders, so a swapped symlink cannot lead it elsewhere. */
export function removeTree({ folder, name }: Entry): void {
  const wasFolder = withSubfolder(
    folder,
    name,
    (inner) => (list(inner).forEach((each) => removeTree({ folder: inner, name: each })), true),
  );
  if (wasFolder) ignoring(GONE, () => fs.rmdirSync(at(folder, name)));
  else unlinkIfThere(folder, name);
}
