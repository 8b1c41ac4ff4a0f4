import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { fileError, ignoring } from '../support/errno.js';
import { syncFolder } from '../support/sync-folder.js';
import { nestedShares, sharesAround } from './find.js';
import { FORMAT, formatMarker, hasMarker, type Marker, MARKER_FILE, MARKER_FOLDER, type ShareRoot } from './marker.js';
import { type PathCalls, realPath } from './paths.js';
import { isInSnapshot } from './snapshots.js';

/** How many folders `init` looks into for a share below the new one. Deeper ones are refused when they are used. */
const SEARCHED_FOLDERS = 2000;

/** The share at exactly this folder, if there is one. Refuses a folder where a new share would nest. */
export async function existingShare(calls: PathCalls, folder: string): Promise<ShareRoot | undefined> {
  const root = await realPath(calls, folder);
  const sharesAbove = await sharesAround(calls, root);
  const outer = sharesAbove.find((share) => share.root !== root);
  if (outer) throw nestedShares(root, outer.root);
  if (sharesAbove[0]) return sharesAbove[0];

  const folders = [root];
  for (const parent of folders) {
    for (const entry of ignoring(['ENOENT', 'EACCES', 'ENOTDIR'], () =>
      fs.readdirSync(parent, { withFileTypes: true }),
    ) ?? []) {
      if (entry.name === MARKER_FOLDER && parent !== root && (await hasMarker(calls, parent)))
        throw nestedShares(parent, root);
      if (entry.isDirectory() && !isInSnapshot(entry.name) && folders.length < SEARCHED_FOLDERS)
        folders.push(path.join(parent, entry.name));
    }
  }
  return undefined;
}

/** Makes a folder a share. Of several hosts at once, one marker wins, so read it back. */
export function createShare(folder: string, databaseId: string): void {
  writeMarker(folder, { id: randomUUID(), databaseId, format: FORMAT }, (draft) => {
    // Renaming a folder cannot replace one that has a marker in it, even where there are no hard links.
    ignoring(['ENOTEMPTY', 'EEXIST'], () => fs.renameSync(draft, path.join(folder, MARKER_FOLDER)));
  });
}

/** Keeps the share's id, and so its keys. */
export function changeMarker(share: ShareRoot, change: Partial<Omit<Marker, 'id'>>): void {
  writeMarker(share.root, { ...share, ...change }, (draft) => {
    fs.renameSync(path.join(draft, path.basename(MARKER_FILE)), path.join(share.root, MARKER_FILE));
  });
}

function writeMarker(root: string, marker: Marker, publish: (draftFolder: string) => void): void {
  const draft = path.join(root, `${MARKER_FOLDER}-${randomUUID()}`);
  const file = path.join(draft, path.basename(MARKER_FILE));
  try {
    // A recursive mkdir would report a read-only mount as a missing folder.
    if (!fs.existsSync(root)) fs.mkdirSync(root, { recursive: true });
    fs.mkdirSync(draft);
    try {
      fs.writeFileSync(file, formatMarker(marker), { flush: true });
      // Every user of the share has to read it, whatever our umask.
      ignoring(['EPERM', 'ENOTSUP'], () => [fs.chmodSync(draft, 0o755), fs.chmodSync(file, 0o644)]);
      publish(draft);
    } finally {
      fs.rmSync(draft, { recursive: true, force: true });
    }
    syncFolder(path.join(root, MARKER_FOLDER));
    syncFolder(root);
  } catch (error) {
    throw fileError('WRITE_FAILED', 'write', path.join(root, MARKER_FILE), error);
  }
}
