import { isUnchanged } from '../../share/file-stat.js';
import { childOf, missingFolder, refuseOwnFiles, splitPath, STAMP_FILE } from '../../share/paths.js';
import { ignore, together } from '../../support/async.js';
import { allowing, GONE, isErrno, NO_HARD_LINKS, succeeds, vanished } from '../../support/errno.js';
import { Content, refuseIrregular } from '../content.js';
import { copyAccess } from '../fs/access.js';
import { readAttributes } from '../fs/attributes.js';
import { copyFile } from '../fs/copy-file.js';
import { type Entry, type Folder, pathOf } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';
import { refuseUnfitMount } from '../fs/mounts.js';
import type { OpenFile } from '../fs/open-file.js';
import { CREATING } from '../fs/open-folder.js';
import type { ShareTree } from '../fs/tree.js';
import { mayAppend } from './append-checks.js';
import { openForAppend, writeHeader } from './append.js';
import { backupsIn, haveWritersEnded, removeBackups, removeTombstones, restoreHidden } from './backups.js';
import { type EndedAttempt, evictAll, hasNewVerdict } from './evict.js';
import { unstage, usesAside } from './landing.js';
import * as layout from './layout.js';
import { writePointer } from './members.js';
import { createInOwnFolder, CREATING_RANDOM } from './staging.js';
import type { CommitRequest, CommitServices, Staged } from './types.js';

// The general path, up to where the new content can be worked out. publish.ts has the rest. No step relies on the lock:
// each writer stages before it lists, so of any two, the later to list sees the other.

export type StageResult =
  | { kind: 'staged'; staged: Staged }
  /** The path leads somewhere else, and so has another lock. */
  | { kind: 'moved'; relative: string }
  /** Its source, or the member that it was to finish, has gone. */
  | { kind: 'needless' }
  /** The target cannot be appended to in place. */
  | { kind: 'must copy' }
  | { kind: 'again' };

/**
 * The fence: stage a file, evict every other attempt at the target, refresh our view, and only then read. `ended` gathers
 * the attempts whose verdicts we have recorded. On CIFS their files stay listed for as long as someone has them open, so a
 * later try goes on past them. It evicts them again all the same: one that was caught while it started may have gone on.
 */
export async function stage(
  { tree, recovery }: CommitServices,
  request: CommitRequest,
  ended: EndedAttempt[],
): Promise<StageResult> {
  const { key, given, relative, finishes } = request;
  const [folderPath, name] = splitPath(relative);
  using place = await (given === undefined ? tree.place(relative) : tree.resolve(given));
  if (place.relative !== relative) return { kind: 'moved', relative: place.relative };
  if (request.given !== undefined || relative !== STAMP_FILE) refuseOwnFiles(relative);
  using folder = place.folder?.retain() ?? (request.makeFolder ? await tree.makeFolder(folderPath) : undefined);
  if (!folder) throw missingFolder(childOf(tree.info.root, relative), childOf(tree.info.root, folderPath));
  refuseUnfitMount(folder);
  const target = { folder, name };
  const seen = await folder.statOf(name);
  if (seen) refuseIrregular(pathOf(target), seen);

  const purpose = request.purpose === 'append' && !seen ? 'replace' : (request.purpose ?? 'replace');
  const id = layout.newAttemptId({ key, name }) + layout.ID_ENDINGS[purpose];
  const created = await createAttempt(tree, folder, id, request, seen ? 0o600 : 0o666);
  // A caller with a source starts again, and finds out for itself whether that is still there.
  if (!created) return { kind: request.source ? 'needless' : 'again' };
  using staging = created.staging;
  const { file } = created;
  let base: Content | undefined;
  let attempts: EndedAttempt[] = [];
  let result: StageResult = { kind: 'again' };
  try {
    let listing = await staging.list();
    // A listing without our own file comes from a cache, or we have been evicted already.
    if (!listing.includes(id)) return result;
    attempts = await evictAll({ tree, folder, staging, key, name }, listing, [id, finishes]);
    if (hasNewVerdict(attempts, ended)) return result;
    if (attempts.splice(0).length > 0) listing = await staging.listLatest();
    if (!listing.includes(id)) return result;
    // A member's staged file goes before any later update comes, so finding it now shows that none has.
    if (finishes !== undefined && !(await staging.lookUp(finishes))) return { kind: 'needless' };
    const backups = backupsIn(layout.namesOf(listing, { key, name }));
    const mayBeHidden = !(await haveWritersEnded(staging, backups));

    await folder.refreshFile?.(name);
    if (request.isRetry) await folder.dropCachedInode?.(name, { folder: staging, name: id + layout.SPARE });
    if (purpose === 'append' && mayBeHidden) return { kind: 'must copy' };
    const reading = purpose === 'append' ? openForAppend(target) : Content.open(target, seen);
    const getsRights = seen && file && purpose !== 'remove';
    const [stat, attributes] = await together([
      file ? file.stat() : staging.statOf(id),
      // If this fails, copying the rights reads them again, and explains the error.
      getsRights ? readAttributes(folder.fs, folder.at(name)).catch(ignore) : undefined,
      reading.then((content) => (base = content)),
    ]);
    if (purpose === 'append' && !base) return { kind: 'must copy' };
    if (!stat || (!base && (await restoreHidden(target, staging, id, backups)))) return result;
    if (!mayBeHidden) await removeBackups(staging, backups).then(() => removeTombstones(staging, backups));

    // The staged file's mode was chosen by whether the target was there.
    if ((base === undefined) !== (seen === undefined)) return result;
    if (base && getsRights) {
      // Attributes that were read beside the content are its own only if the file was there unchanged before both.
      const old = { ...target, stat: base.stat, attributes: (isUnchanged(seen, base.stat) && attributes) || undefined };
      await copyAccess(old, { folder: staging, name: id, file, stat });
    }
    if (purpose === 'append') {
      if (!(await mayAppend(await file!.stat(), target, base!.stat))) return { kind: 'must copy' };
      await writeHeader(file!, target, base!);
    }
    const staged = { id, key, relative, name, folder: folder.retain(), file, stat, base, staging: staging.retain() };
    return (result = { kind: 'staged', staged: { ...staged, backups: mayBeHidden ? backups : undefined } });
  } catch (error) {
    // ELOOP: the refresh has shown the target to be a symlink.
    if (isErrno(error, ...GONE, 'ELOOP')) return result;
    throw error;
  } finally {
    if (result.kind !== 'staged')
      await together([base?.close(), file?.closeQuietly()]).then(() => unstage(staging, id));
    // Finishing a committed attempt stages the file again, so our own attempt has to be out of the way by now.
    for (const attempt of attempts) await recovery.record(folder, attempt).then(() => ended.push(attempt));
  }
}

/**
 * Creates an attempt's names. The staged file comes last, so that whoever evicts it finds the others too. Gives nothing
 * if the source has gone, or the attempt has been evicted already.
 */
async function createAttempt(
  tree: ShareTree,
  folder: Folder,
  id: string,
  { relative, first, source, isRetry }: CommitRequest,
  mode: number,
): Promise<{ staging: Folder; file: OpenFile | undefined } | undefined> {
  const isRecord = layout.isRecord(id);
  // The attempt's other names give its own away. And only an exclusive create is sure to outdate a cached listing.
  const flags = isRetry || isRecord || usesAside(folder, id) ? CREATING : CREATING_RANDOM;
  const createStaged = async (staging: Folder): Promise<OpenFile | undefined> => {
    staging.prepareListing?.();
    return source ? undefined : staging.open(id, flags, mode);
  };
  // This step is repeated if the staging folder goes. A `.pending` file that an evictor has removed must never come back.
  const created = await createInOwnFolder(folder, layout.STAGING_FOLDER, async (staging) => {
    if (usesAside(folder, id)) await allowing(['EEXIST'], makeFolderLikeParent(staging, id + layout.ASIDE));
    if (isRecord) await staging.createEmpty(id + (first ? layout.PARTIAL : layout.PENDING));
    return { file: isRecord ? undefined : await createStaged(staging), staging: staging.retain() };
  });
  if (created.file) return created;

  using staging = created.staging;
  try {
    if (layout.purposeOf(id) === 'member')
      await writePointer(staging, id, first ?? { id, relative, folderIno: folder.stat.exactIno });
    if (source) await stageSource(tree, source, { folder: staging, name: id });
    return { file: await createStaged(staging), staging: staging.retain() };
  } catch (error) {
    await unstage(staging, id);
    if (isErrno(error, ...GONE, 'EEXIST')) return undefined;
    throw error;
  }
}

async function stageSource(tree: ShareTree, source: NonNullable<CommitRequest['source']>, to: Entry): Promise<void> {
  using place = 'relative' in source ? await tree.place(source.relative) : undefined;
  const { folder, name } = 'staged' in source ? { folder: to.folder, name: source.staged } : place!;
  if (folder && (await succeeds(['EXDEV', ...NO_HARD_LINKS], folder.link(name, to)))) return;
  if (!folder || !(await copyFile({ folder, name }, to))) throw vanished(name);
}
