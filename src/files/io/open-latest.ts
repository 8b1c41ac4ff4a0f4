import { type FileStat, toFileStat } from '../../share/file-stat.js';
import { filesystemOf } from '../../share/filesystem.js';
import { keyOf } from '../../share/key.js';
import { statIfThere } from '../../share/locate.js';
import { childOf, realPath, relativeTo } from '../../share/paths.js';
import { refreshFile, refreshName } from '../../share/refresh.js';
import { GONE, ignoring, isErrno, MISSING } from '../../support/errno.js';
import type { Phase, Phased } from './phases.js';
import { ASIDE, folderOf, STAGING_FOLDER, stagingFolder } from './names.js';
import { statLatest, type Opened, openContent } from './reading.js';
import { doubtAbsence, refresh } from './refresh.js';
import { listIfPermitted } from './staging-folder.js';

export type OpenResult =
  | { kind: 'file'; content: Opened; companion: FileStat | undefined }
  /** `replacing`: on CIFS, a writer has the file aside for a moment, or died while it had. */
  | { kind: 'absent'; replacing: boolean }
  | { kind: 'irregular' };

export interface OpenRequest {
  given: string;
  /** Follow no symlink. */
  plain?: boolean;
  /** A name beside the file, to look at too. */
  companion?: string | undefined;
}

const STALE_TRIES = 10;

/** Opens the latest version of a file, without the fence. */
export function* openLatest(phase: Phase, request: OpenRequest): Phased<OpenResult> {
  const relative = request.plain ? plainRelative(phase, request.given) : phase.locator.locate(request.given).relative;
  if (relative === undefined) return { kind: 'irregular' };
  const file = childOf(phase.share.root, relative);
  const folder = folderOf(file);
  yield* doubtAbsence(phase, folder);
  const companionFile = request.companion === undefined ? undefined : childOf(folder, request.companion);
  for (const each of companionFile ? [file, companionFile] : [file])
    ignoring(MISSING, () => refreshFile(each, () => refresh(phase, folder)));

  for (let tries = 1; ; tries++) {
    try {
      const stats = statIfThere(file);
      if (stats && !stats.isFile()) return { kind: 'irregular' };
      if (companionFile) refreshName(companionFile);
      const companion = stats && companionFile ? statIfThere(companionFile) : undefined;
      const content = openContent(file);
      if (content) return { kind: 'file', content, companion: companion && toFileStat(companion) };
      // The share may have been unmounted since this step began.
      yield;
      phase.assertMounted();
      if (isAside(phase, relative)) return { kind: 'absent', replacing: true };
      // A writer that had it aside may have finished since we looked.
      if (!ignoring(GONE, () => filesystemOf(folder).renameCanDelete && statLatest(file, true)))
        return { kind: 'absent', replacing: false };
    } catch (error) {
      if (isErrno(error, 'ENOTDIR')) return { kind: 'absent', replacing: false };
      // The file was replaced between our look-up and our read.
      if (!isErrno(error, ...GONE) || tries >= STALE_TRIES) throw error;
      refreshFile(file);
    }
  }
}

function plainRelative(phase: Phase, file: string): string | undefined {
  const folder = folderOf(file);
  const isPlain = phase.once(`plain ${folder}`, () => realPath(folder) === folder);
  if (!isPlain) return undefined;
  // Resolving the folder proves that the share is mounted, and that no other lies in between.
  phase.once(`own ${folder}`, () => phase.locator.locate(childOf(folder, STAGING_FOLDER)));
  return relativeTo(phase.share.root, file);
}

function isAside(phase: Phase, relative: string): boolean {
  const staging = stagingFolder(childOf(phase.share.root, relative));
  const key = keyOf(phase.share.id, relative);
  return listIfPermitted(phase, staging).some((name) => name.startsWith(key) && name.endsWith(ASIDE));
}
