import { type FileFacts, factsOf } from '../../share/file-facts.js';
import { filesystemOf } from '../../share/filesystem.js';
import { keyOf } from '../../share/key.js';
import { statIfThere } from '../../share/locate.js';
import { childOf, realPath, relativeTo } from '../../share/paths.js';
import { refreshFile, refreshName } from '../../share/refresh.js';
import { GONE, ignoring, isErrno, MISSING } from '../../support/errno.js';
import type { Step, Stepped } from './lockstep.js';
import { ASIDE, folderOf, STAGING_FOLDER, stagingFolder } from './names.js';
import { freshFacts, type Opened, openContent } from './reading.js';
import { doubtAbsence, refresh } from './refresh.js';
import { glanceAt } from './staging-folder.js';

export type Sight =
  | { kind: 'file'; content: Opened; companion: FileFacts | undefined }
  /** `replacing`: on CIFS, a writer has the file aside for a moment, or died while it had. */
  | { kind: 'absent'; replacing: boolean }
  | { kind: 'irregular' };

export interface LookRequest {
  given: string;
  /** Follow no symlink. */
  plain?: boolean;
  /** A name beside the file, to look at too. */
  companion?: string | undefined;
}

const STALE_TRIES = 10;

/** Opens the latest version of a file, without the fence. */
export function* look(step: Step, request: LookRequest): Stepped<Sight> {
  const relative = request.plain ? plainRelative(step, request.given) : step.locator.locate(request.given).relative;
  if (relative === undefined) return { kind: 'irregular' };
  const file = childOf(step.share.root, relative);
  const folder = folderOf(file);
  yield* doubtAbsence(step, folder);
  const companionFile = request.companion === undefined ? undefined : childOf(folder, request.companion);
  for (const each of companionFile ? [file, companionFile] : [file])
    ignoring(MISSING, () => refreshFile(each, () => refresh(step, folder)));

  for (let tries = 1; ; tries++) {
    try {
      const stats = statIfThere(file);
      if (stats && !stats.isFile()) return { kind: 'irregular' };
      if (companionFile) refreshName(companionFile);
      const companion = stats && companionFile ? statIfThere(companionFile) : undefined;
      const content = openContent(file);
      if (content) return { kind: 'file', content, companion: companion && factsOf(companion) };
      // The share may have been unmounted since this step began.
      yield;
      step.assertMounted();
      if (isAside(step, relative)) return { kind: 'absent', replacing: true };
      // A writer that had it aside may have finished since we looked.
      if (!ignoring(GONE, () => filesystemOf(folder).renameCanDelete && freshFacts(file, true)))
        return { kind: 'absent', replacing: false };
    } catch (error) {
      if (isErrno(error, 'ENOTDIR')) return { kind: 'absent', replacing: false };
      // The file was replaced between our look-up and our read.
      if (!isErrno(error, ...GONE) || tries >= STALE_TRIES) throw error;
      refreshFile(file);
    }
  }
}

function plainRelative(step: Step, file: string): string | undefined {
  const folder = folderOf(file);
  const isPlain = step.once(`plain ${folder}`, () => realPath(folder) === folder);
  if (!isPlain) return undefined;
  // Resolving the folder proves that the share is mounted, and that no other lies in between.
  step.once(`own ${folder}`, () => step.locator.locate(childOf(folder, STAGING_FOLDER)));
  return relativeTo(step.share.root, file);
}

function isAside(step: Step, relative: string): boolean {
  const staging = stagingFolder(childOf(step.share.root, relative));
  const key = keyOf(step.share.id, relative);
  return glanceAt(step, staging).some((name) => name.startsWith(key) && name.endsWith(ASIDE));
}
