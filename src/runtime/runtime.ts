import { ioTimeoutMs } from '../config/environment.js';
import { Database, type DatabaseOptions } from '../db/database.js';
import { LimitedFs } from '../files/fs/limits.js';
import { ShareTree } from '../files/fs/tree.js';
import { OpenShare } from '../files/open-share.js';
import { lockPaths, type PathLockOptions } from '../files/path-locks.js';
import type { HeldLocks } from '../locks/held-locks.js';
import { LockManager } from '../locks/lock-manager.js';
import type { LockObserver } from '../locks/types.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { MARKER_FILE, refuseFirstFormat } from '../share/marker.js';
import { absoluteFrom } from '../share/paths.js';
import { isInSnapshot } from '../share/snapshots.js';
import { unlessAborted } from '../support/async.js';
import { hasCode } from '../support/errors.js';
import { knownRoots, refuseSecondFolder } from './share-folders.js';

export interface ShareOptions extends DatabaseOptions {
  /** How long a filesystem call may take, in milliseconds, before the mount counts as hung. */
  ioTimeout?: number | undefined;
}

export interface RuntimeOptions {
  ioTimeout?: number | undefined;
  observer?: (LockObserver & { fenced(): void }) | undefined;
}

/** One database, the locks taken through it, and the shares bound to it. Every interface works through one of these. */
export class Runtime {
  readonly database: Database;
  readonly locks: LockManager;
  readonly #options: RuntimeOptions;
  readonly #shares = new Map<string, OpenShare>();
  /** The calls that look for each path's share, until it is found. A hung path so gets one call, and no more. */
  readonly #searching = new Map<string, LimitedFs>();
  /** The marker that each share had when it was last found to be the only live folder with its id. */
  readonly #checkedMarkers = new Map<OpenShare, string>();

  constructor(database: Database, options: RuntimeOptions = {}) {
    this.database = database;
    this.locks = new LockManager(database, options.observer);
    this.#options = options;
  }

  /** Starts a runtime for the share that a path lies in, on that share's database. `wait` is for a caller that is about to lock. */
  static async forPath(
    path: string,
    options: ShareOptions,
    wait?: WaitOptions,
  ): Promise<{ runtime: Runtime; share: OpenShare }> {
    const given = absoluteFrom(process.cwd(), path);
    const signal = wait?.signal;
    const calls = new LimitedFs(given, ioTimeoutMs(options.ioTimeout));
    let runtime: Runtime | undefined;
    try {
      const tree = await unlessAborted(ShareTree.find(calls), signal);
      runtime = new Runtime(await Database.find(options, tree.info), options);
      runtime.#searching.set(given, calls);
      await runtime.locks.connect(wait);
      return { runtime, share: await unlessAborted(runtime.#adopt(given, tree), signal) };
    } catch (error) {
      await (runtime ?? calls).close();
      throw error;
    }
  }

  /** Starts a runtime with no share open. */
  static async connect(options: ShareOptions, wait?: WaitOptions): Promise<Runtime> {
    const runtime = new Runtime(await Database.find(options), options);
    await runtime.locks.connect(wait).catch((error: unknown) => runtime.close().then(() => Promise.reject(error)));
    return runtime;
  }

  /** The share that an absolute path lies in. */
  async open(path: string): Promise<OpenShare> {
    const calls = this.#searching.get(path) ?? new LimitedFs(path, ioTimeoutMs(this.#options.ioTimeout));
    this.#searching.set(path, calls);
    return this.#adopt(path, await ShareTree.find(calls));
  }

  async #adopt(path: string, tree: ShareTree): Promise<OpenShare> {
    const { database, locks } = this;
    const { observer } = this.#options;
    const { info } = tree;
    refuseFirstFormat(info);
    await locks.connect();
    await database.assertBound(info);
    this.#searching.delete(path);
    const share =
      this.#shares.get(info.root) ??
      new OpenShare({
        tree,
        database,
        locks,
        findShare: (id) => this.#findById(id),
        onFenced: () => observer?.fenced(),
      });
    this.#shares.set(info.root, share);
    if (share.tree.fs !== tree.fs) await tree.close();
    // A volume's snapshot may hold a whole share. That copy is there to be read, and must never take over.
    if (!isInSnapshot(info.root)) await this.check(share);
    return share;
  }

  /** Locks paths, which may lie in several shares, and names. */
  lock(wanted: Parameters<typeof lockPaths>[1], options: PathLockOptions): Promise<HeldLocks> {
    return lockPaths(this.locks, wanted, { ...options, findShare: (id) => this.#findById(id) });
  }

  /** Rejects unless the share is mounted, and is the only live folder with its id. */
  async check(share: OpenShare): Promise<void> {
    using root = await share.tree.folder('');
    const marker = await root?.statOf(MARKER_FILE);
    const identity = marker && `${marker.exactIno}:${marker.ctimeMs}`;
    if (!marker || identity === this.#checkedMarkers.get(share)) return;
    await refuseSecondFolder(this.locks, share.info, marker);
    this.#checkedMarkers.set(share, identity!);
  }

  async closeShares(): Promise<void> {
    const open = [...this.#shares.values(), ...this.#searching.values()];
    this.#shares.clear();
    this.#searching.clear();
    await Promise.all(open.map((each) => each.close()));
  }

  async close(): Promise<void> {
    await this.closeShares();
    await Promise.all([this.database.close(), this.locks.close()]);
  }

  /** Looks wherever any host has found the share. A host that does not mount it there cannot read what is written in it. */
  async #findById(shareId: string): Promise<OpenShare | undefined> {
    const open = [...this.#shares.values()].find(({ info }) => info.id === shareId);
    for (const root of open ? [] : await knownRoots(this.locks, shareId)) {
      const share = await this.open(root).catch((error: unknown) => {
        if (!hasCode(error, 'NOT_A_SHARE', 'CANNOT_OPEN', 'WRONG_DATABASE')) throw error;
      });
      if (share?.info.id === shareId) return share;
    }
    return open;
  }
}
