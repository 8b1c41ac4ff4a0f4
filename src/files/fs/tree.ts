import { assertMounted, findShare, nestedShares } from '../../share/find.js';
import { hasSameRights, isSameFile, isSymlink, type LiveStat, toLiveStat } from '../../share/file-stat.js';
import { hasMarker, settledFormat, type ShareRoot } from '../../share/marker.js';
import { childOf, realPath, relativeTo, splitPath } from '../../share/paths.js';
import { isInSnapshot } from '../../share/snapshots.js';
import { ignore, together } from '../../support/async.js';
import { allowing, fileError, MISSING } from '../../support/errno.js';
import { hasCode, PathlockError } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { Drivers } from './drivers.js';
import type { Folder } from './folder.js';
import type { LimitedFs } from './limits.js';
import { makeFolderLikeParent } from './make-folder.js';

/** A share-relative path, with its folder open if that exists. */
export interface Place extends Disposable {
  relative: string;
  name: string;
  folder: Folder | undefined;
}

const MAX_KEPT = 128;
/** Folders are let go this soon after their last use, so that an idle process does not keep a mount busy. */
const [LOCAL_IDLE_MS, REMOTE_IDLE_MS] = [500, 3000];
/** Opening them again notices a share that has been made inside this one. On a server, each look is a request. */
const [LOCAL_LIFE_MS, REMOTE_LIFE_MS] = [1000, 30_000];
/** `pathlock upgrade` waits for this, on top of the time for which a network client caches the marker. */
export const REMOTE_MARKER_MS = 5000;
const NOT_PLAIN = /(^|\/)\.{0,2}(\/|$)|\ufffd/;

/**
 * The folders of one share, opened from its root without following a symlink. They stay open while the share is busy.
 * Whoever gets a folder from here releases it.
 */
export class ShareTree {
  readonly info: ShareRoot;
  readonly fs: LimitedFs;
  /** The share may be upgraded while this process runs. */
  format: number;
  /** False until the root has been opened. */
  isLocal = false;
  readonly #drivers: Drivers;
  readonly #kept = new Map<string, Folder>();
  /** Folders that have lately been seen to be no share of their own. */
  #plain = { since: 0, folders: new Set<string>() };
  #markerSeenAt = 0;
  #keptSince = 0;
  #usedAt = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(info: ShareRoot, fs: LimitedFs) {
    [this.info, this.fs, this.format] = [info, fs, settledFormat(info)];
    this.#drivers = new Drivers(fs);
    fs.path = info.root;
  }

  /** The share that `fs.path` lies in. */
  static async find(fs: LimitedFs): Promise<ShareTree> {
    return new ShareTree(await findShare(fs.pooled, fs.path), fs);
  }

  /** The folder that the server has at a share-relative path. Throws unless the share is mounted. */
  async folder(relative: string): Promise<Folder | undefined> {
    this.#usedAt = now();
    using cached = this.#kept.get(relative)?.retain() ?? (await this.cached(relative).catch(unlessHung));
    if (cached && (await this.#isInPlace(cached, relative))) return cached.retain();
    this.forget(relative);
    if (relative === '') return await this.cached('');
    const [above, name] = splitPath(relative);
    using parent = await this.folder(above);
    using latest = await parent?.latestSubfolder(name);
    return latest && (await this.#keep(relative, latest.at()))?.retain();
  }

  /** The same as this host has the path cached, which costs no request. The caller has to check the path later. */
  async cached(relative: string): Promise<Folder | undefined> {
    this.#usedAt = now();
    const open = async (): Promise<Folder | undefined> => {
      if (relative === '') return this.#keep('', this.info.root);
      const [above, name] = splitPath(relative);
      using parent = await this.cached(above);
      return parent && (await this.#keep(relative, parent.at(name)));
    };
    while (!this.#kept.has(relative))
      if (!(await this.#drivers.runs.join(`open ${relative}`, async () => this.#kept.get(relative) ?? open())))
        return undefined;
    return this.#kept.get(relative)!.retain();
  }

  /** Like `folder`, but makes whatever is missing, durably. The folder itself is made no more open than `limit`. */
  async makeFolder(relative: string, limit?: Folder): Promise<Folder> {
    const existing = await this.folder(relative);
    if (existing) return existing;
    const [above, name] = splitPath(relative);
    using parent = await this.makeFolder(above);
    await allowing(['EEXIST', 'ENOENT'], makeFolderLikeParent(parent, name, limit));
    await parent.sync();
    const made = await this.folder(relative);
    if (made) return made;
    const path = childOf(parent.path, name);
    if (await parent.statOf(name)) {
      const hint = 'Put a folder there. Below the folders that a rule names, a symbolic link is not followed.';
      throw new PathlockError('CANNOT_OPEN', `${path} is not a folder`, { hint, path });
    }
    throw new PathlockError('CONFLICT', `${path} was moved away as soon as it was made`, { hint: 'Try again.', path });
  }

  /** Opens the folder of a share-relative path. */
  async place(relative: string): Promise<Place> {
    const [above, name] = splitPath(relative);
    const folder = await this.folder(above);
    return { relative, name, folder, [Symbol.dispose]: () => folder?.release() };
  }

  /** The same for an absolute path, whose symlinks are followed. Most paths have none, which opening their folder shows. */
  async resolve(given: string): Promise<Place> {
    const plain = relativeTo(this.info.root, given);
    const place = plain === undefined || NOT_PLAIN.test(plain) ? undefined : await this.place(plain).catch(unlessHung);
    const isReal = (stat: LiveStat | undefined): boolean => !stat || !isSymlink(stat);
    if (await place?.folder?.statOf(place.name).then(isReal, ignore)) return place!;
    place?.[Symbol.dispose]();
    return this.place(await this.locate(given));
  }

  /** The one name that an absolute path has within the share. */
  async locate(given: string): Promise<string> {
    const { root } = this.info;
    (await this.folder(''))?.release();
    const real = await realPath(this.fs.pooled, given);
    const cannotReach = (error: unknown): Promise<never> =>
      Promise.reject(fileError('CANNOT_OPEN', 'reach', real, error));
    if (real.includes('\ufffd') && !(await allowing(MISSING, this.fs.pooled.lstat(real)).catch(cannotReach))) {
      const hint = 'Rename the file, for instance with convmv.';
      throw new PathlockError('CANNOT_OPEN', `${real} stands for a name that is not UTF-8`, { hint, path: given });
    }
    const relative = relativeTo(root, real);
    if (relative === undefined) {
      const hint = 'Use a path inside the share. A symbolic link counts as the path that it points to.';
      throw new PathlockError('NOT_A_SHARE', `${real} is outside the share ${root}`, { hint, path: given });
    }
    // Opening its folder refuses a share inside this one.
    (await this.cached(splitPath(relative)[0]).catch(cannotReach))?.release();
    return relative;
  }

  /** Whether a folder that was opened earlier is still the one at its path, and has the rights that it had. */
  async stillHas(relative: string, folder: Folder): Promise<boolean> {
    using current = await this.folder(relative);
    return current?.id === folder.id && hasSameRights(current.stat, folder.stat);
  }

  close(): Promise<void> {
    this.forget('');
    return this.fs.close();
  }

  #isInPlace(folder: Folder, relative: string): Promise<boolean> {
    const { runs } = this.#drivers;
    const { fs, path } = folder;
    const check = async (): Promise<boolean> => {
      const steps: Promise<unknown>[] = [];
      for (let each = relative; each !== '' && folder.recheck; [each] = splitPath(each)) {
        const step = childOf(this.info.root, each);
        steps.push(runs.join(`recheck ${step}`, () => folder.recheck!(step)));
      }
      if (this.isLocal || now() - this.#markerSeenAt > REMOTE_MARKER_MS) steps.push(this.#readFormat());
      await together(steps);
      const stats = await fs.lstat(path);
      const stat = stats && toLiveStat(stats);
      if (!isSameFile(folder.stat, stat) || !hasSameRights(folder.stat, stat!)) return false;
      folder.stat = stat!;
      // A server can give the inode number of a removed folder to a new one. The kernel's path of ours then says so.
      return (await this.fs.blocking.readlink(`/proc/self/fd/${folder.descriptor}`)) === path;
    };
    return runs.join(`check ${folder.descriptor}`, check).catch((error: unknown) => unlessHung(error) ?? false);
  }

  /** Opens a folder for the cache, which is its only user. */
  async #keep(relative: string, location: string): Promise<Folder | undefined> {
    const path = childOf(this.info.root, relative);
    const missing = relative === '' ? [...MISSING, 'ENOTCONN', 'EIO'] : MISSING;
    using folder = await allowing(missing, this.#drivers.open(location, path));
    // The marker is checked through the open folder, so no later step can reach a bare mount point.
    if (relative === '') await this.#readFormat(this.fs.pooled, folder?.at());
    else if (folder) await this.#refuseInnerShare(relative, folder);
    if (!folder) return undefined;

    if (relative === '') this.isLocal = folder.isLocal;
    if (this.#kept.size >= MAX_KEPT) this.forget('');
    if (this.#kept.size === 0) this.#keptSince = now();
    this.#kept.get(relative)?.release();
    this.#kept.set(relative, folder.retain());
    this.#timer ??= setInterval(() => this.#forgetIfDue(), LOCAL_IDLE_MS).unref();
    return folder;
  }

  async #refuseInnerShare(relative: string, folder: Folder): Promise<void> {
    if (now() - this.#plain.since > this.#lifeMs) this.#plain = { since: now(), folders: new Set() };
    if (this.#plain.folders.has(relative) || isInSnapshot(relative) || relative.includes('.pathlock-')) return;
    if (await hasMarker(folder.fs, folder.at())) throw nestedShares(folder.path, this.info.root);
    this.#plain.folders.add(relative);
  }

  get #lifeMs(): number {
    return this.isLocal ? LOCAL_LIFE_MS : REMOTE_LIFE_MS;
  }

  async #readFormat(fs = this.isLocal ? this.fs.blocking : this.fs.pooled, location?: string): Promise<void> {
    this.format = settledFormat(await assertMounted(fs, this.info, location));
    this.#markerSeenAt = now();
  }

  #forgetIfDue(): void {
    const isIdle = now() - Math.max(this.#usedAt, this.fs.answeredAt) > (this.isLocal ? LOCAL_IDLE_MS : REMOTE_IDLE_MS);
    if (isIdle || now() - this.#keptSince > this.#lifeMs) this.forget('');
  }

  /** Lets go of a folder and those below it. */
  forget(top: string): void {
    for (const [relative, folder] of this.#kept)
      if (relativeTo(top, relative) !== undefined && this.#kept.delete(relative)) folder.release();
    if (this.#kept.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

/** Any other error of a short cut is met again on the long way, unless it came from a folder that is no longer there. */
export function unlessHung(error: unknown): undefined {
  if (hasCode(error, 'SHARE_HUNG', 'CLOSED')) throw error;
  return undefined;
}
