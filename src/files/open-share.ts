import type { Database } from '../db/database.js';
import type { HeldLocks } from '../locks/held-locks.js';
import type { LockManager } from '../locks/lock-manager.js';
import { outerLocks, runInBriefScope } from '../locks/nesting.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { type Key, keyOf } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { absoluteFrom } from '../share/paths.js';
import { fileError, isErrno, vanished } from '../support/errno.js';
import { hasCode } from '../support/errors.js';
import { finishCommitted } from './protocol/finish.js';
import { RecordFolders } from './protocol/record-folders.js';
import { Recovery } from './protocol/recovery.js';
import { type Content, irregularFile } from './content.js';
import type { RewriteContext } from './edit.js';
import { refuseCount } from './edit-all.js';
import { Editor } from './editor.js';
import type { ShareTree } from './fs/tree.js';
import { lockPaths, type PathLockOptions } from './path-locks.js';
import { openWhole } from './read-whole.js';
import { Sweeper } from './sweeper.js';
import type { WriteServices } from './write-queue.js';

export type ShareServices = Pick<WriteServices, 'tree' | 'database' | 'locks' | 'findShare' | 'onFenced'>;

/** Only the first `length` bytes count. It is called again if the file is replaced while it reads. */
export type Reader<T> = (content: Content, length: number) => Promise<T>;

const STALE_READS = 5;

/** A share as this process works on it. */
export class OpenShare implements WriteServices {
  readonly info: ShareRoot;
  readonly tree: ShareTree;
  readonly database: Database;
  readonly locks: LockManager;
  readonly findShare: ShareServices['findShare'];
  readonly onFenced: (() => void) | undefined;
  readonly recovery: Recovery;
  readonly sweeper: Sweeper;
  readonly recordFolders: RecordFolders;
  readonly editor: Editor;

  constructor({ tree, database, locks, findShare, onFenced }: ShareServices) {
    [this.info, this.tree, this.database, this.locks] = [tree.info, tree, database, locks];
    [this.findShare, this.onFenced] = [findShare, onFenced];
    this.recovery = new Recovery(database, tree, (folder, id) => finishCommitted(this, folder, id));
    this.recordFolders = new RecordFolders(this);
    this.sweeper = new Sweeper(this);
    this.editor = new Editor(this);
  }

  async keyOf(path: string): Promise<Key> {
    return keyOf(this.info.id, await this.tree.locate(absoluteFrom(this.info.root, path)));
  }

  lock(paths: readonly string[], options: PathLockOptions): Promise<HeldLocks> {
    const lockable = paths.map((path) => ({ share: this, given: absoluteFrom(this.info.root, path) }));
    return lockPaths(this.locks, lockable, options);
  }

  read(path: string): Promise<Buffer | undefined> {
    return this.readWith(path, async (content, length) => (await content.whole()).subarray(0, length));
  }

  /** Lends `use` the latest version of a file, unless it is absent. It waits for no lock, unless a writer is in the way. */
  async readWith<T>(path: string, use: Reader<T>): Promise<T | undefined> {
    const given = absoluteFrom(this.info.root, path);
    const enclosingLocks = outerLocks();
    const key = enclosingLocks.length > 0 && (await this.keyOf(given));
    const outer = enclosingLocks.find((lock) => lock.key === key);
    // A write that follows under the same lock must not be based on what a displaced writer can still replace.
    if (outer && !outer.shared && !outer.rewriting) {
      try {
        return await this.#readBehindFence(given, use);
      } catch (error) {
        // Where we cannot stage, no write can follow.
        if (!hasCode(error, 'CANNOT_OPEN', 'WRITE_FAILED', 'BAD_CONFIG')) throw error;
      }
    }

    for (let tries = 1; ; tries++) {
      try {
        const opened = await openWhole(this.tree, given, { isLocked: outer !== undefined });
        if (opened.kind === 'keeps changing') {
          if (outer) throw vanished(given);
          return await this.#underSharedLock([given], {}, () => this.readWith(given, use));
        }
        if (opened.kind === 'interrupted' && !outer) return await this.#readBehindFence(given, use);
        if (opened.kind === 'absent' || opened.kind === 'interrupted') return undefined;
        if (opened.kind !== 'file') throw irregularFile(given);
        const { content } = opened;
        return await use(content, opened.length ?? Infinity).finally(() => content.close());
      } catch (error) {
        // On NFS, a file that is replaced while we read it is gone from under us.
        if (!isErrno(error, 'ESTALE') || tries === STALE_READS) throw fileError('CANNOT_OPEN', 'read', given, error);
      }
    }
  }

  /** Several files as they were at one moment. */
  async readAll(paths: readonly string[], options: WaitOptions): Promise<(Buffer | undefined)[]> {
    refuseCount(paths);
    return this.#underSharedLock(paths, options, () => Promise.all(paths.map((path) => this.read(path))));
  }

  /** Ends every attempt at a share-relative path, and puts back a file that one of them has hidden. */
  repair(relative: string): Promise<void> {
    const apply = (): Promise<boolean> => Promise.resolve(false);
    return this.editor.edit(relative, { kind: 'rewrite', apply }, { fromRule: true, readOnly: true });
  }

  async close(): Promise<void> {
    await this.sweeper.finish();
    await this.tree.close();
  }

  async #underSharedLock<T>(paths: readonly string[], options: WaitOptions, read: () => Promise<T>): Promise<T> {
    for (const enclosingLocks = outerLocks(); ;) {
      const held = await this.lock(paths, { ...options, shared: true, heldFor: 'change' });
      try {
        const result = await runInBriefScope(() => held.asOuterLocks(), enclosingLocks, read);
        await held.confirm();
        if (!held.lost) return result;
        if (held.isNested) throw held.lost;
      } finally {
        await held.release();
      }
    }
  }

  async #readBehindFence<T>(given: string, use: Reader<T>): Promise<T | undefined> {
    let seen: T | undefined;
    const apply = async ({ base }: RewriteContext): Promise<boolean> => {
      seen = base && (await use(base, Infinity));
      return false;
    };
    await this.editor.edit(given, { kind: 'rewrite', apply }, { readOnly: true });
    return seen;
  }
}
