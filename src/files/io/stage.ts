import fs from 'node:fs';
import { type FileStat, toFileStat } from '../../share/file-stat.js';
import { filesystemOf } from '../../share/filesystem.js';
import type { Key } from '../../share/key.js';
import { refuseOwnFiles } from '../../share/locate.js';
import { childOf, missingFolder } from '../../share/paths.js';
import { refreshFile, refreshNow } from '../../share/refresh.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno } from '../../support/errno.js';
import { copyAccess } from './access.js';
import { attemptsIn, evict, type Eviction } from './eviction.js';
import type { Phase, Phased } from './phases.js';
import { ASIDE, type Attempt, folderOf, stagedPath, stagingFolder } from './names.js';
import { type Opened, openContent, refuseIrregular } from './reading.js';
import { dropCachedInode, doubtAbsence } from './refresh.js';
import { inStagingFolder, makeFolderLikeParent, makeFolders, removeIfEmpty } from './staging-folder.js';

export interface StageRequest {
  /** The path as the caller gave it, made absolute. */
  given: string;
  /** What it is expected to resolve to, and so what is locked. */
  relative: string;
  key: Key;
  id: string;
  makeFolder: boolean;
  /** An earlier commit of the same change did not land. */
  isRetry?: boolean;
  /**
   * Attempts whose eviction we have recorded. On CIFS their files stay listed for as long as someone has them open, so we
   * go on past them. They are evicted again all the same: one that was caught while it started may have gone on since.
   */
  stopped: string[];
}

/** A staged file: the only one that can replace its target, until it is evicted. */
export interface Staged extends Attempt {
  descriptor: number;
  facts: FileStat;
  /** The target when it was read. */
  base: FileStat | undefined;
  viaAside: boolean;
}

export type StageResult =
  | { kind: 'staged'; staged: Staged; content: Opened | undefined }
  /** The path leads somewhere else, and so has another lock. */
  | { kind: 'moved'; relative: string }
  /** Others were in the way and have been stopped. Record the evictions, erase them all, and stage again. */
  | { kind: 'rivals'; found: { attempt: Attempt; eviction: Eviction }[] }
  | { kind: 'again' };

/** The fence: stage a file, evict every other staged file of the key, refresh our view, and only then read. */
export function* stage(phase: Phase, request: StageRequest): Phased<StageResult> {
  const { relative, stats } = phase.locator.locate(request.given);
  if (relative !== request.relative) return { kind: 'moved', relative };
  refuseOwnFiles(relative);
  const attempt = { target: childOf(phase.share.root, relative), id: request.id };
  const folder = folderOf(attempt.target);
  const staging = stagingFolder(attempt.target);
  if (stats) refuseIrregular(attempt.target, stats);
  else if (request.makeFolder) makeFolders(folder);
  else yield* doubtAbsence(phase, folder);

  if (!stats && !fs.existsSync(folder)) throw missingFolder(attempt.target, folder);

  const viaAside = filesystemOf(folder).renameCanDelete;
  const descriptor = inStagingFolder(phase, staging, () => {
    // Before the staged file, so that whoever evicts that finds this too.
    if (viaAside) ignoring(['EEXIST'], () => makeFolderLikeParent(stagedPath(attempt, ASIDE)));
    return fs.openSync(stagedPath(attempt), 'wx', stats ? 0o600 : 0o666);
  });
  let content: Opened | undefined;
  let result: StageResult = { kind: 'again' };
  try {
    yield;
    const listing = phase.once(`list ${staging}`, () => fs.readdirSync(staging));
    // A listing without our own file comes from a cache, or we have been evicted already.
    if (!listing.includes(attempt.id)) return result;
    const found = attemptsIn(listing, request.key)
      .filter((id) => id !== attempt.id)
      .map((id) => ({ ...attempt, id }))
      .map((competitor) => ({ attempt: competitor, eviction: evict(phase, competitor) }));
    if (found.some((competitor) => !request.stopped.includes(competitor.attempt.id))) return { kind: 'rivals', found };
    // The refresh has to come after these evictions.
    if (found.length > 0) yield;

    // Not shared with other kinds of refresh, which may have come before the listing.
    refreshFile(attempt.target, () => phase.once(`refresh behind the fence ${folder}`, () => refreshNow(folder)));
    if (request.isRetry && filesystemOf(folder).cachesByName) dropCachedInode(attempt);
    content = openContent(attempt.target);
    // The staged file's mode was chosen by whether the target was there.
    if (!content !== !stats) return result;
    const facts = toFileStat(fs.fstatSync(descriptor));
    if (content) copyAccess(phase, attempt.target, content.facts, stagedPath(attempt), descriptor, facts);
    return (result = {
      kind: 'staged',
      staged: { target: attempt.target, id: attempt.id, descriptor, facts, base: content?.facts, viaAside },
      content,
    });
  } catch (error) {
    // ELOOP: the refresh has shown the target to be a symlink.
    if (isErrno(error, ...GONE, 'ELOOP')) return result;
    throw error;
  } finally {
    if (result.kind !== 'staged') {
      if (content?.descriptor !== undefined) closeQuietly(content.descriptor);
      discard({ ...attempt, descriptor, viaAside });
    }
  }
}

/** Removes our own staged file. Only for one that nobody will ask about: never published, and in no recorded intent. */
export function discard(staged: Attempt & { descriptor: number | undefined; viaAside: boolean }): void {
  if (staged.descriptor !== undefined) closeQuietly(staged.descriptor);
  // What cannot be removed now, the next writer evicts.
  ignoring([...GONE, 'EIO', 'EBUSY'], () => fs.unlinkSync(stagedPath(staged)));
  if (staged.viaAside) removeIfEmpty(stagedPath(staged, ASIDE));
}
