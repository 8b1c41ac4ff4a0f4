import path from 'node:path';
import { allowing, MISSING } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { type Marker, MARKER_FILE, readMarker, type ShareRoot } from './marker.js';
import { type PathCalls, realPath } from './paths.js';
import { isInSnapshot } from './snapshots.js';

/** The share that an absolute path lies in. The path need not exist. */
export async function findShare(fs: PathCalls, absolutePath: string): Promise<ShareRoot> {
  const [share, outer] = await sharesAround(fs, await realPath(fs, absolutePath));
  if (!share) {
    throw new PathlockError('NOT_A_SHARE', `${absolutePath} is not in a share, or its share is not mounted`, {
      hint: 'Mount the share. If it is a new one, run pathlock init on its top folder.',
      path: absolutePath,
    });
  }
  if (outer) throw nestedShares(share.root, outer.root);
  return share;
}

/** The shares at and above a real path, nearest first. What a share's own snapshots have in them is only its files. */
export async function sharesAround(fs: PathCalls, real: string): Promise<ShareRoot[]> {
  const parent = path.dirname(real);
  const above = parent === real ? [] : await sharesAround(fs, parent);
  const marker = above[0] && isInSnapshot(path.relative(above[0].root, real)) ? undefined : await readMarker(fs, real);
  return marker ? [{ ...marker, root: real }, ...above] : above;
}

export function nestedShares(inner: string, outer: string): PathlockError {
  return new PathlockError('NOT_A_SHARE', `the share ${inner} would lie inside the share ${outer}`, {
    hint: 'A file would have two locks. Keep one of the two, and remove the .pathlock folder of the other.',
    path: inner,
  });
}

/** The marker file that was last read and found right. */
const confirmed = new WeakMap<ShareRoot, { stamp: string | undefined; marker: Marker }>();

/** Gives the marker, or throws if the share is not where it was found. An empty mount point must never pass for an empty share. */
export async function assertMounted(fs: PathCalls, share: ShareRoot, location = share.root): Promise<Marker> {
  const { root, id, databaseId } = share;
  const stats = await allowing([...MISSING, 'EACCES', 'EIO', 'ENOTCONN'], fs.stat(`${location}/${MARKER_FILE}`));
  const stamp = stats && `${stats.dev}:${stats.ino}:${stats.ctimeNs}`;
  const last = confirmed.get(share);
  if (stamp !== undefined && stamp === last?.stamp) return last.marker;
  const marker = await readMarker(fs, root, location);
  if (marker?.id !== id) {
    throw new PathlockError(
      'NOT_A_SHARE',
      `the share ${root} is not mounted: its marker is ${marker ? "another share's" : 'gone'}`,
      {
        hint: 'Mount it again.',
        path: root,
      },
    );
  }
  if (marker.databaseId !== databaseId) {
    throw new PathlockError('WRONG_DATABASE', `the share ${root} has been bound to another database`, {
      hint: 'Restart this process with the new database.',
      path: root,
    });
  }
  confirmed.set(share, { stamp, marker });
  return marker;
}
