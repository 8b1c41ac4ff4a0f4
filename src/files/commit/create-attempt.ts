import fs from 'node:fs';
import { splitPath } from '../../share/paths.js';
import { GONE, ignoring, isErrno, NO_HARD_LINKS, vanished } from '../../support/errno.js';
import { copyFile } from '../fs/copy-file.js';
import { at, createEmpty, type Entry, type Folder } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import type { Phase } from '../io/phases.js';
import { unstage, usesAside } from './landing.js';
import { ASIDE, isRecord, PARTIAL, PENDING, type Purpose, purposeOf } from './layout.js';
import { type AttemptPlace, writePointer } from './members.js';
import { createInStaging } from './staging.js';

export interface AttemptShape {
  /** An append becomes a `replace` where it cannot be done in place. */
  purpose?: Purpose | undefined;
  /** For each member of a commit but its first. */
  first?: AttemptPlace | undefined;
  /** The new content is a file that exists: another attempt's staged file, or one at a share-relative path. */
  source?: { staged: string } | { relative: string } | undefined;
}

interface NewAttempt extends AttemptShape {
  id: string;
  relative: string;
  isPrivate: boolean;
  /** On NFS an exclusive create costs a second request, but only it is sure to outdate a cached listing. */
  isExclusive: boolean;
}

const { O_CREAT, O_NOFOLLOW, O_WRONLY } = fs.constants;

/**
 * Creates an attempt's names. The staged file comes last, so that whoever evicts it finds the others too. Gives nothing
 * if the source has gone, or the attempt has been evicted already.
 */
export function createAttempt(
  phase: Phase,
  folder: Folder,
  { id, relative, first, source, isPrivate, isExclusive }: NewAttempt,
): { staging: Folder; descriptor: number | undefined } | undefined {
  const purpose = purposeOf(id);
  // Nobody can have taken a random name, unless the attempt's other names have given it away.
  const flags = isExclusive || isRecord(id) || usesAside(folder, id) ? 'wx' : O_WRONLY | O_CREAT | O_NOFOLLOW;
  const createStaged = (staging: Folder): number | undefined =>
    source ? undefined : fs.openSync(at(staging, id), flags, isPrivate ? 0o600 : 0o666);
  // This step is repeated if the staging folder goes. A `.pending` file that an evictor has removed must never come back.
  const created = createInStaging(phase, folder, (staging) => {
    if (usesAside(folder, id)) ignoring(['EEXIST'], () => makeFolderLikeParent(staging, id + ASIDE));
    if (isRecord(id)) createEmpty(staging, id + (first ? PARTIAL : PENDING));
    return { staging, descriptor: isRecord(id) ? undefined : createStaged(staging) };
  });
  if (created.descriptor !== undefined) return created;

  const { staging } = created;
  try {
    if (purpose === 'member') writePointer(staging, id, first ?? { id, relative, folderIno: folder.stat.exactIno });
    if (source) stageSource(phase, source, { folder: staging, name: id });
    return { staging, descriptor: createStaged(staging) };
  } catch (error) {
    unstage(staging, id);
    if (isErrno(error, ...GONE, 'EEXIST')) return undefined;
    throw error;
  }
}

function stageSource(phase: Phase, source: NonNullable<AttemptShape['source']>, to: Entry): void {
  const [place, name] = 'staged' in source ? [undefined, source.staged] : splitPath(source.relative);
  const folder = place === undefined ? to.folder : phase.folder(place);
  if (!folder) throw vanished(name);
  try {
    fs.linkSync(at(folder, name), at(to.folder, to.name));
  } catch (error) {
    if (!isErrno(error, 'EXDEV', ...NO_HARD_LINKS)) throw error;
    if (!copyFile({ folder, name }, to)) throw vanished(name);
  }
}
