import type { Database } from '../db/database.js';
import type { HeldLocks } from '../locks/held-locks.js';
import type { AcquireOptions, LockManager } from '../locks/lock-manager.js';
import { outerLocks } from '../locks/nesting.js';
import { type Key, keyOf } from '../share/key.js';
import type { ShareRoot } from '../share/marker.js';
import { absoluteFrom } from '../share/paths.js';
import { Batcher } from '../support/batcher.js';
import { fileError, isErrno } from '../support/errno.js';
import { hasCode, PathlockError } from '../support/errors.js';
import { Content } from './content.js';
import type { IoThreadPool } from './io-thread-pool.js';
import { Editor } from './editor.js';
import { Evictions } from './evictions.js';
import type { OpenRequest, OpenResult } from './io/open-latest.js';
import { lockPaths } from './path-locks.js';
import { Sweeper } from './sweeper.js';

export interface ShareServices {
  io: IoThreadPool;
  database: Database;
  locks: LockManager;
  onFenced?: (() => void) | undefined;
}

const STALE_READS = 5;

/** A share as this process works on it. */
export class OpenShare {
  readonly info: ShareRoot;
  readonly io: IoThreadPool;
  readonly evictions: Evictions;
  readonly sweeper: Sweeper;
  readonly editor: Editor;
  readonly #locks: LockManager;

  constructor(share: ShareRoot, { io, database, locks, onFenced }: ShareServices) {
    this.info = share;
    this.io = io;
    this.evictions = new Evictions(database, io);
    this.sweeper = new Sweeper(io, locks, this.evictions, database.leaseMs);
    this.editor = new Editor(share, { io, locks, onFenced, evictions: this.evictions, sweeper: this.sweeper });
    this.#locks = locks;
  }

  /** One string crosses to a thread for a fraction of what a call for each path costs. */
  readonly #locations = new Batcher<string, string>(
    async (paths) => (await this.io.call('locateAll', paths.join('\0'))).split('\0'),
    { overlaps: true, isolates: (error) => !hasCode(error, 'SHARE_HUNG') },
  );
  readonly #locate = (given: string): Promise<string> => this.#locations.add(given);

  async keyOf(path: string): Promise<Key> {
    return keyOf(this.info.id, await this.#locate(absoluteFrom(this.info.root, path)));
  }

  lock(paths: readonly string[], options: AcquireOptions): Promise<HeldLocks> {
    const share = this.info;
    return lockPaths(
      this.#locks,
      paths.map((path) => ({ share, given: absoluteFrom(share.root, path), locate: this.#locate })),
      options,
    );
  }

  /** The caller closes the content, if it gets any. */
  openLatest(request: OpenRequest): Promise<OpenResult> {
    const onLate = (late?: OpenResult): void =>
      void (late?.kind === 'file' && new Content(this.io, request.given, late.content).close());
    return this.io.call('openLatest', request, { onLate });
  }

  /** The latest version of a file. It waits for no lock, unless a writer on CIFS has the file aside. */
  async read(path: string): Promise<Buffer | undefined> {
    const given = absoluteFrom(this.info.root, path);
    const enclosingLocks = outerLocks();
    const key = enclosingLocks.length > 0 && (await this.keyOf(given));
    const outer = enclosingLocks.find((lock) => lock.key === key);
    // A write that follows under the same lock must not be based on what a displaced writer can still replace.
    if (outer && !outer.shared && !outer.rewriting) {
      try {
        return await this.#readBehindFence(given);
      } catch (error) {
        // Where we cannot stage, no write can follow.
        if (!hasCode(error, 'CANNOT_OPEN', 'WRITE_FAILED')) throw error;
      }
    }

    for (let tries = 1; ; tries++) {
      try {
        const opened = await this.openLatest({ given });
        if (opened.kind === 'absent')
          return opened.replacing && !outer ? await this.#readBehindFence(given) : undefined;
        if (opened.kind !== 'file') {
          throw new PathlockError('CANNOT_OPEN', `${given} is not a regular file`, {
            hint: 'Give the path of one.',
            path: given,
          });
        }
        const content = new Content(this.io, given, opened.content);
        return await content.whole().finally(() => content.close());
      } catch (error) {
        // On NFS, a file that is replaced while we read it is gone from under us.
        if (!isErrno(error, 'ESTALE') || tries === STALE_READS) throw fileError('CANNOT_OPEN', 'read', given, error);
      }
    }
  }

  /** Puts back a file that a writer on CIFS had aside when it died. */
  recover(path: string): Promise<void> {
    return this.editor.edit(path, { kind: 'rewrite', apply: () => Promise.resolve(false) });
  }

  async close(): Promise<void> {
    await this.sweeper.finish();
    await this.io.close();
  }

  async #readBehindFence(given: string): Promise<Buffer | undefined> {
    let seen: Buffer | undefined;
    await this.editor.edit(given, {
      kind: 'transform',
      apply: (current) => void (seen = current && Buffer.from(current)),
    });
    return seen;
  }
}
