import { hasSameRights } from '../../share/file-stat.js';
import { childOf, refuseOwnFiles, splitPath } from '../../share/paths.js';
import { ignore, together } from '../../support/async.js';
import { now } from '../../support/time.js';
import { Content } from '../content.js';
import { copyAccess } from '../fs/access.js';
import { listAttributes, NFS4_ACL } from '../fs/attributes.js';
import type { Folder } from '../fs/folder.js';
import { type OpenFile, SMALL_FILE_BYTES } from '../fs/open-file.js';
import { type ShareTree, unlessHung } from '../fs/tree.js';
import { discard } from './doubt.js';
import { renameIntoPlace } from './landing.js';
import { namesOf, newAttemptId, QUICK, STAGING_FOLDER } from './layout.js';
import { isAsRead, land, publish, type PublishOptions, type PublishResult } from './publish.js';
import { isWholeVersion } from './roll-forward.js';
import { CREATING_RANDOM, makeOwnFolder, whyUnsafe } from './staging.js';
import type { CommitRequest, CommitServices, Staged } from './types.js';

// The usual update, from top to bottom: a quick attempt. On NFS it waits for four round trips. It passes the same fence
// as any attempt, but only where it has nobody to evict. Anything unusual is left to the general path, in fence.ts.
//
// It reads the target while it lists the staging folder, where the fence would have it read afterwards. The look in round
// trip 3 makes up for that, by proving that the version read is still the target. A server reuses inode numbers, but we
// read after we have staged: a later version either existed beside the one that we read, or its writer has evicted us.

const FIRST_FORMAT = 3;
/** With this mode, the umask gives a staged file the rights that most files of this user have. */
const USUAL_MODE = 0o666;
const PRIVATE_MODE = 0o600;
const MAX_LESSONS = 10_000;
const SLOW_WRITE_MS = 10;

/** What earlier updates have shown of unusual files, by their share-relative paths. A wrong entry only costs time. */
const lessons = new WeakMap<ShareTree, Map<string, number | 'not quick'>>();

/** Round trips 1 and 2. Gives nothing, and leaves nothing, if the update has to take the general path. */
export async function stageQuickly(
  share: CommitServices,
  { relative, key, given, inMemory }: CommitRequest,
  confirmLock: () => Promise<unknown>,
): Promise<Staged | undefined> {
  const { tree } = share;
  const [place, name] = splitPath(relative);
  const lesson = lessons.get(tree)?.get(relative);
  if (lesson === 'not quick' || tree.format < FIRST_FORMAT) return undefined;
  refuseOwnFiles(relative);

  const opened: { file?: OpenFile; source?: OpenFile | undefined } = {};
  let attributeNames: Promise<string[] | void> | undefined;
  let attempt: Pick<Staged, 'id' | 'key' | 'name' | 'folder' | 'staging'> | undefined;
  using folder = await tree.cached(place).catch(unlessHung);
  if (!folder?.allowsQuick || folder.mount.fault) return undefined;
  try {
    if (given !== childOf(tree.info.root, relative) && (await tree.locate(given!)) !== relative) return undefined;
    const seen = inMemory === 'blind' ? await folder.statOf(name) : undefined;
    if (inMemory === 'blind' && !seen?.size) return undefined;
    const mode = lesson ?? (seen ? seen.mode & 0o777 : USUAL_MODE);
    using staging = await cachedStaging(tree, folder, place);
    if (!staging) return undefined;

    // Round trip 1: create the staged file, open the target, and open the listing.
    const id = newAttemptId({ key, name }) + (folder.renameOverOpenFile === 'hides' ? QUICK : '');
    attempt = { id, key, name, folder, staging: staging.retain() };
    staging.prepareListing?.();
    await together([
      staging.open(id, CREATING_RANDOM | folder.writeThrough, mode).then((file) => (opened.file = file)),
      (folder.openUncached?.(name) ?? folder.openLatest(name)).then((file) => (opened.source = file)),
    ]);
    const { file, source } = opened;
    if (!file || !source) return undefined;

    // Round trip 2: confirm the lock, list, read the target, and compare its rights with those of the staged file.
    const lockConfirmed = confirmLock();
    attributeNames = listAttributes(folder.fs, folder.at(name)).catch(ignore);
    const [listing, base, acl, stat, inherited] = await together([
      staging.list(),
      Content.of({ folder, name }, source),
      folder.fs.getAttribute(folder.at(name), folder.mount.acl),
      file.stat(),
      inheritedAcl(staging, id, mode),
    ]);
    // Another name of this file is another attempt's, a tombstone or a backup. Without ours, the listing is a cached one.
    const names = namesOf(listing, attempt);
    if (names.length !== 1 || names[0]!.name !== id) return undefined;
    // Reading an empty file sends no request, and so would not show that it still exists.
    if (!base.bytes?.length) return base.bytes ? undefined : learn(tree, relative, 'not quick');

    const hasRights = hasSameRights(stat, base.stat) && (acl ? inherited?.equals(acl) : !inherited);
    // Someone may have opened a staged file that is more open than its target, so only a private one can be mended.
    if (!hasRights && mode !== PRIVATE_MODE)
      return learn(tree, relative, mode === USUAL_MODE ? base.stat.mode & 0o777 : PRIVATE_MODE);
    if (!hasRights) await copyAccess({ folder, name, stat: base.stat }, { folder: staging, name: id, file, stat });

    // After another host's change, the rename would first have to wait for a look-up of the staging folder's name.
    const lookingUp = folder.isLocal ? undefined : folder.fs.access(folder.at(STAGING_FOLDER), 0).catch(ignore);
    const hasAllAttributes = together([attributeNames, source.closeQuietly(), lookingUp]).then(
      ([listed]) => !hasRights || (listed?.every((each) => acl && each === folder.mount.acl) ?? false),
    );
    const staged = { ...attempt, relative, file, stat, base };
    attempt = undefined;
    folder.retain();
    return { ...staged, quick: { lockConfirmed, hasAllAttributes } };
  } catch (error) {
    // The error may concern a folder that is no longer at its path. If not, the general path meets it too, and explains it.
    tree.forget(place);
    return unlessHung(error);
  } finally {
    const discarding = attempt && discard(share, { ...attempt, file: opened.file }).catch(ignore);
    // The call for the attributes names the folder's descriptor, which has to outlast it.
    if (attempt) await together([opened.source?.closeQuietly(), discarding, attributeNames]);
    attempt?.staging.release();
  }
}

/** Round trips 3 and 4. The caller closes the staged file, after it has answered. */
export async function publishQuickly(
  tree: ShareTree,
  staged: Staged,
  content: Uint8Array,
  options: PublishOptions,
): Promise<PublishResult> {
  const { folder, staging, name, id, base, stat } = staged;
  const [file, { hasAllAttributes }] = [staged.file!, staged.quick!];
  if (content.length > SMALL_FILE_BYTES) learn(tree, staged.relative, 'not quick');

  // Round trip 3: write, prove that the version read is still the target, and check each folder on the path.
  const started = now();
  const writing = file.write(content).then(() => (folder.writeThrough ? undefined : file.sync()));
  const looking = folder.writeThrough ? isAsRead(tree, staged).then((isIt) => ({ isIt, at: now() })) : undefined;
  const [, look, isComplete] = await together([writing, looking, hasAllAttributes, options.lockConfirmed]);
  if (!isComplete) await copyAccess({ folder, name, stat: base!.stat }, { folder: staging, name: id, file, stat });
  // Without a backup of the target, the staged file has to be one that an evictor can tell to be whole.
  if (id.endsWith(QUICK) && !isWholeVersion(content.length)) return publish(tree, staged, new Uint8Array(), options);
  // A look is too old to count if the write has taken much longer than it.
  const isRecent = look && isComplete && now() - look.at <= look.at - started + SLOW_WRITE_MS;
  if (!(isRecent ? look.isIt : await isAsRead(tree, staged))) return { kind: 'changed' };
  options.assertLocked();

  // Round trip 4.
  return land(staged, () => renameIntoPlace(staged));
}

async function cachedStaging(tree: ShareTree, folder: Folder, place: string): Promise<Folder | undefined> {
  const open = (): Promise<Folder | undefined> => tree.cached(childOf(place, STAGING_FOLDER));
  using staging = (await open()) ?? (await makeOwnFolder(folder, STAGING_FOLDER).then(open));
  if (staging && !(await whyUnsafe(folder, staging))) return staging.retain();
  return void tree.forget(place);
}

/** On NFSv4 every file has an ACL, so a failed read cannot pass for none, and one read can serve a batch. */
function inheritedAcl(staging: Folder, id: string, mode: number): Promise<Buffer | null> {
  const read = (): Promise<Buffer | null> => staging.fs.getAttribute(staging.at(id), staging.mount.acl);
  return staging.mount.acl === NFS4_ACL ? staging.shared(`inherited by ${mode}`, read) : read();
}

function learn(tree: ShareTree, relative: string, lesson: number | 'not quick'): undefined {
  if ((lessons.get(tree)?.size ?? MAX_LESSONS) >= MAX_LESSONS) lessons.set(tree, new Map());
  lessons.get(tree)!.set(relative, lesson);
}
