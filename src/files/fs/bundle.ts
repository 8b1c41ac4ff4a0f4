import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import { type FileStat, isFolder, isRegular, type LiveStat } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { isInSnapshot } from '../../share/snapshots.js';
import { allowing, GONE, MAY_NOT } from '../../support/errno.js';
import type { Entry, Folder } from './folder.js';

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
export async function readBundle(
  { folder: parent, name }: Entry,
  { isFresh, onFolder }: BundleOptions,
): Promise<Bundle | undefined> {
  const files: Bundle['files'] = [];
  const listing = createHash('sha256');
  let fault: string | undefined;
  let entries = 0;

  const walk = async (above: Entry, path: string, depth: number): Promise<boolean> => {
    using folder = await above.folder.subfolder(above.name);
    if (!folder) return false;
    onFolder?.(folder);
    // A refresh of the folder itself would change its times, and wake every watcher.
    for (const each of ((await allowing(GONE, folder.list())) ?? []).toSorted()) {
      if (each.startsWith('.pathlock-') || isInSnapshot(each)) continue;
      if (++entries > MAX_BUNDLE_ENTRIES || depth > MAX_DEPTH) {
        fault = `it has more than ${MAX_BUNDLE_ENTRIES} entries, or more than ${MAX_DEPTH} levels`;
        break;
      }
      const relative = childOf(path, each);
      const stat = await (isFresh ? folder.statLatest(each) : folder.statOf(each));
      listing.update(
        `${relative}\0${stat && isRegular(stat) ? [stat.exactIno, stat.size, stat.mtimeMs].join() : ''}\0`,
      );
      if (stat && isFolder(stat)) await walk({ folder, name: each }, relative, depth + 1);
      else if (stat && isRegular(stat)) files.push({ relative, stat });
      else if (stat || each.includes('\ufffd')) fault ??= `${relative} is not a regular file, or its name is not UTF-8`;
    }
    return true;
  };
  const own = await (isFresh ? parent.lookUp(name) : parent.statOf(name));
  if (!own || !(await walk({ folder: parent, name }, '', 1))) return undefined;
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
export async function statLike(earlier: FileStat, entry: Entry, known?: LiveStat): Promise<LiveStat | undefined> {
  const bundle = isFolder(earlier) ? await readBundle(entry, { isFresh: true }) : undefined;
  return bundle?.stat ?? known ?? entry.folder.statLatest(entry.name);
}

/** Removes a folder with all that is in it. It goes through open folders, so a swapped symlink cannot lead it elsewhere. */
export async function removeTree({ folder, name }: Entry): Promise<void> {
  using inner = await folder.subfolder(name);
  if (!inner) return await folder.unlinkIfThere(name);
  // A folder from a CD, or from tar or rsync -a, may be closed to its own owner.
  if ((inner.stat.mode & 0o700) !== 0o700) await allowing(MAY_NOT, openToOwner(inner));
  for (const each of await inner.list()) await removeTree({ folder: inner, name: each });
  await allowing(GONE, folder.fs.rmdir(folder.at(name)));
}

async function openToOwner(folder: Folder): Promise<void> {
  await using itself = await folder.open('.', constants.O_RDONLY);
  await folder.fs.fchmod(itself.descriptor, (folder.stat.mode & 0o7777) | 0o700);
}
