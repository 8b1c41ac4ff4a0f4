import type { Database } from '../../db/database.js';
import { type FileStat, isSameContent } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import type { Folder } from '../fs/folder.js';
import type { Place } from '../io/phases.js';
import type { IoThreadPool } from '../io/pool.js';
import type { EndedAttempt, FinalVerdict } from './evict.js';
import type { FolderSearch } from './find-folder.js';
import type { Attempt } from './recovery-steps.js';
import { recallVerdict, recordVerdict } from './verdicts.js';

/** What is recorded before a commit's rename, to find out later whether it happened. This is a format. */
export interface CommitIntent {
  id: string;
  /** Share-relative. */
  target: string;
  /** The target before the commit, if no later version could look the same. */
  base?: FileStat | undefined;
  /** The file that was to be published, and the inode of its folder. An earlier release recorded neither. */
  staged?: FileStat | undefined;
  folderIno?: string | undefined;
}

export type CommitOutcome = 'landed' | 'did not land' | 'unknown';

type Finisher = (place: Place, attempt: EndedAttempt) => Promise<FinalVerdict>;

/** Ends attempts that their writers did not see through, and finds out what became of them. */
export class Recovery {
  readonly #database: Database;
  readonly #io: IoThreadPool;
  readonly #finish: Finisher;

  constructor(database: Database, io: IoThreadPool, finish: Finisher) {
    this.#database = database;
    this.#io = io;
    this.#finish = finish;
  }

  /** Finishes an attempt that is committed. The evidence goes only after its verdict is safe. */
  async record(place: Place, attempt: EndedAttempt): Promise<FinalVerdict> {
    const { id } = attempt;
    const verdict = attempt.verdict === 'committed' ? await this.#finish(place, attempt) : attempt.verdict;
    if (verdict === 'gone') return verdict;
    await recordVerdict(this.#database, id, verdict);
    await this.#io.call('eraseAttempt', { id, place });
    return verdict;
  }

  /** Evicts or finishes an attempt, whoever made it, and gives its verdict, whoever reached that. */
  async end(attempt: Attempt): Promise<FinalVerdict> {
    const verdict = await this.record(attempt.place, await this.#io.call('evictAttempt', attempt));
    // An earlier release evicts and leaves the receipt, which a later file can match by reusing the inode. Its record wins.
    // So does the record of an evictor that saw a second link, which has gone once the target has been replaced.
    return verdict === 'linked' ? verdict : recallVerdict(this.#database, attempt.id);
  }

  /** Lends `use` the folder in which an attempt was made, even if that has been renamed. */
  async inFolderOf<T>(search: FolderSearch, use: (folder: Folder | undefined) => Promise<T>): Promise<T> {
    const close = (found?: Folder): void =>
      void (found && this.#io.call('closeFolder', found, { mustRun: true }).catch(ignore));
    const found = await this.#io.call('findFolder', search, { onLate: close });
    try {
      return await use(found);
    } finally {
      close(found);
    }
  }

  /** Ends an attempt wherever its folder is now, and gives its verdict. */
  verdictOn(search: FolderSearch): Promise<FinalVerdict> {
    return this.inFolderOf(search, (place) => this.#endIn(place, search));
  }

  /** A commit has landed only on proof: a verdict that says so, or its own file at the target. */
  outcomeOf({ id, target, base, staged, folderIno }: CommitIntent): Promise<CommitOutcome> {
    const [, name] = splitPath(target);
    return this.inFolderOf({ id, relative: target, folderIno }, async (place) => {
      const verdict = await this.#endIn(place, { id, relative: target });
      if (verdict !== 'gone') return verdict === 'published' ? 'landed' : 'did not land';
      const current = place && (await this.#io.call('statLatest', { place, name }));
      if (!current) return 'unknown';
      if (base && isSameContent(base, current)) return 'did not land';
      // An earlier release left no receipt. The best evidence there is a changed target with no eviction on record.
      if (staged && !isSameContent(staged, current)) return 'unknown';
      await this.#io.call('syncFile', { folder: place, name });
      return 'landed';
    });
  }

  #endIn(place: Folder | undefined, { id, relative }: { id: string; relative: string }): Promise<FinalVerdict> {
    return place ? this.end({ id, place, name: splitPath(relative)[1] }) : recallVerdict(this.#database, id);
  }
}
