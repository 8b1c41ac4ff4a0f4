import type { HeldLocks } from '../../locks/held-locks.js';
import { hasSameRights, SET_ID } from '../../share/file-stat.js';
import { childOf, refuseOwnFiles, splitPath } from '../../share/paths.js';
import { ignore, together } from '../../support/async.js';
import { now } from '../../support/time.js';
import { Content } from '../content.js';
import { copyAccess } from '../fs/access.js';
import { listAttributes, NFS4_ACL } from '../fs/attributes.js';
import type { Folder } from '../fs/folder.js';
import { type OpenFile, SMALL_FILE_BYTES } from '../fs/open-file.js';
import { type ShareTree, unlessHung } from '../fs/tree.js';
import { cleanUp, discard, type OwnAttempt } from './doubt.js';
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
  held: HeldLocks | undefined,
  { relative, key, given, inMemory }: CommitRequest,
): Promise<Staged | undefined> {
  const { tree } = share;
  const [place, name] = splitPath(relative);
  const lesson = lessons.get(tree)?.get(relative);
  if (lesson === 'not quick' || tree.format < FIRST_FORMAT) return undefined;
  refuseOwnFiles(relative);
  using folder = await tree.cached(place).catch(unlessHung);
  if (!folder?.allowsQuick || folder.mount.fault) return undefined;

  let attempt: OwnAttempt | undefined;
  let source: OpenFile | undefined;
  /** Calls that the write need not wait for. They name the folder's descriptor, which has to outlast them. */
  const besides: Promise<unknown>[] = [];
  try {
    if (given !== childOf(tree.info.root, relative) && (await tree.locate(given!)) !== relative) return undefined;
    const seen = inMemory === 'blind' ? await folder.statOf(name) : undefined;
    if (inMemory === 'blind' && !seen?.size) return undefined;
    const expected = lesson ?? (seen ? seen.mode & 0o777 : USUAL_MODE);
    // Only a file that we may write can be given attributes.
    const mode = expected & 0o200 ? expected : PRIVATE_MODE;
    const staging = await cachedStaging(tree, folder, place);
    if (!staging) return undefined;
    const id = newAttemptId({ key, name }) + (folder.renameOverOpenFile === 'hides' ? QUICK : '');
    const own: OwnAttempt = (attempt = { id, key, name, folder, staging, file: undefined });

    // Round trip 1: create the staged file, open the target, and open the listing.
    const creating = staging.open(id, CREATING_RANDOM | folder.writeThrough, mode).then((file) => (own.file = file));
    const opening = (folder.openUncached?.(name) ?? folder.openLatest(name)).then((file) => (source = file));
    staging.prepareListing?.();
    if (held?.hasWaited) besides.push(catchUpWith(folder).catch(ignore));

    // Round trip 2: list, confirm the lock, read the target, and compare its rights with those of the staged file.
    let attributeNames: Promise<string[] | void> | undefined;
    const lockConfirmed = creating.then(() => held?.confirm(), ignore);
    const [[listing, stat, inherited], [base, acl]] = await together([
      creating.then((file) => together([staging.list(), file.stat(), inheritedAcl(staging, id, mode)])),
      together([creating, opening]).then(async ([, file]) => {
        if (!file) return [];
        // The stat comes first, so that any later change of an attribute shows in the last look.
        const read = await file.stat();
        besides.push((attributeNames = listAttributes(folder.fs, folder.at(name)).catch(ignore)));
        return together([
          Content.of({ folder, name }, file, read),
          folder.fs.getAttribute(folder.at(name), folder.mount.acl),
        ]);
      }),
    ]);
    // Another name of this file is another attempt's, a tombstone or a backup. Without ours, the listing is a cached one.
    const names = namesOf(listing, own);
    // Reading an empty file sends no request, and so would not show that it still exists.
    if (names.length !== 1 || names[0]!.name !== id || !base?.stat.size) return undefined;
    if (!base.bytes || base.stat.mode & SET_ID) return learn(tree, relative, 'not quick');

    const hasRights = hasSameRights(stat, base.stat) && (acl ? inherited?.equals(acl) : !inherited);
    // Someone may have opened a staged file that is more open than its target, so only a private one can be mended.
    if (!hasRights && mode !== PRIVATE_MODE)
      return learn(tree, relative, mode === USUAL_MODE ? base.stat.mode & 0o777 : PRIVATE_MODE);
    if (!hasRights)
      await copyAccess({ folder, name, stat: base.stat }, { folder: staging, name: id, file: own.file!, stat });

    const hasAllAttributes = together([attributeNames, source?.closeQuietly(), ...besides]).then(
      ([listed]) => !hasRights || (listed?.every((each) => acl && each === folder.mount.acl) ?? false),
    );
    attempt = undefined;
    return { ...own, folder: folder.retain(), relative, stat, base, quick: { lockConfirmed, hasAllAttributes } };
  } catch (error) {
    // The error may concern a folder that is no longer at its path. If not, the general path meets it too, and explains it.
    tree.forget(place);
    return unlessHung(error);
  } finally {
    const own = attempt;
    if (own) await together([source?.closeQuietly(), cleanUp(tree, own, () => discard(share, own)), ...besides]);
    own?.staging.release();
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
  // Nobody can execute a file that is open for writing. Otherwise its close can wait, where that costs a round trip.
  if (!folder.writeThrough || base!.stat.mode & 0o111) await file.close();
  // A look is too old to count if the write has taken much longer than it.
  const isRecent = look && isComplete && now() - look.at <= look.at - started + SLOW_WRITE_MS;
  if (!(isRecent ? look.isIt : await isAsRead(tree, staged))) return { kind: 'changed' };
  options.assertLocked();

  // Round trip 4.
  return land(staged, () => renameIntoPlace(staged));
}

/** After another host's change, the rename would first wait for three requests that renew this host's view of the folder. */
async function catchUpWith(folder: Folder): Promise<void> {
  if (await folder.recheck?.(folder.path)) await folder.fs.access(folder.at(STAGING_FOLDER), 0);
}

async function cachedStaging(tree: ShareTree, folder: Folder, place: string): Promise<Folder | undefined> {
  const open = (): Promise<Folder | undefined> => tree.cached(childOf(place, STAGING_FOLDER));
  using staging = (await open()) ?? (await makeOwnFolder(folder, STAGING_FOLDER).then(open));
  if (staging && !(await whyUnsafe(folder, staging))) return staging.retain();
  return void tree.forget(place);
}

/** A failed read of an ACL looks like none. On NFSv4 every file has one, so there no listing has to tell the two apart. */
async function inheritedAcl(staging: Folder, id: string, mode: number): Promise<Buffer | null> {
  const { fs, mount } = staging;
  const read = (): Promise<Buffer | null> => fs.getAttribute(staging.at(id), mount.acl);
  if (mount.acl === NFS4_ACL) return staging.shared(`inherited by ${mode}`, read);
  return (await listAttributes(fs, staging.at(id))).includes(mount.acl) ? ((await read()) ?? Buffer.alloc(0)) : null;
}

function learn(tree: ShareTree, relative: string, lesson: number | 'not quick'): undefined {
  if ((lessons.get(tree)?.size ?? MAX_LESSONS) >= MAX_LESSONS) lessons.set(tree, new Map());
  lessons.get(tree)!.set(relative, lesson);
}
