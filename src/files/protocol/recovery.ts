import type { Database } from '../../db/database.js';
import { type FileStat, isSameContent } from '../../share/file-stat.js';
import { splitPath } from '../../share/paths.js';
import { allowing, GONE } from '../../support/errno.js';
import type { Entry, Folder } from '../fs/folder.js';
import type { ShareTree } from '../fs/tree.js';
import { type EndedAttempt, erase, evict, type FinalVerdict } from './evict.js';
import { findFolder, type FolderSearch } from './find-folder.js';
import { isRecord, STAGING_FOLDER } from './layout.js';
import { cannotEvict, latestStaging } from './staging.js';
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
  /** The target's inode afterwards. */
  inode?: string | undefined;
}

export type CommitOutcome = 'landed' | 'did not land' | 'unknown';

type Finisher = (folder: Folder, id: string) => Promise<FinalVerdict>;

/** Ends attempts that their writers did not see through, and finds out what became of them. */
export class Recovery {
  readonly #database: Database;
  readonly #tree: ShareTree;
  readonly #finish: Finisher;

  constructor(database: Database, tree: ShareTree, finish: Finisher) {
    this.#database = database;
    this.#tree = tree;
    this.#finish = finish;
  }

  /** Finishes an attempt that is committed. The evidence goes only after its verdict is safe. */
  async record(folder: Folder, { id, ...ended }: EndedAttempt): Promise<FinalVerdict> {
    const verdict = ended.verdict === 'committed' ? await this.#finish(folder, id) : ended.verdict;
    if (verdict === 'gone') return verdict;
    await recordVerdict(this.#database, id, verdict);
    using staging = await folder.subfolder(STAGING_FOLDER);
    if (staging) await allowing(GONE, erase(staging, id));
    return verdict;
  }

  /** Evicts or finishes an attempt, whoever made it, and gives its verdict, whoever reached that. */
  async end({ id, folder, name }: { id: string; folder: Folder; name?: string }): Promise<FinalVerdict> {
    using found = await latestStaging(folder);
    const ended =
      found && (await allowing(GONE, evict({ tree: this.#tree, folder, staging: found.staging, name }, id)));
    // A record that is still there can still land, so a stale handle must not pass for its absence.
    using again = found && !ended && isRecord(id) ? await latestStaging(folder) : undefined;
    if (again?.listing.includes(id)) throw cannotEvict(again.staging, id);
    const verdict = ended && (await this.record(folder, ended));
    // An earlier release evicts and leaves the receipt, which a later file can match by reusing the inode. Its record wins.
    // So does the record of an evictor that saw a second link, which has gone once the target has been replaced.
    return verdict === 'linked' ? verdict : await recallVerdict(this.#database, id);
  }

  /** Ends an attempt wherever its folder is now, and gives its verdict. */
  async verdictOn(search: FolderSearch): Promise<FinalVerdict> {
    using folder = await findFolder(this.#tree, search);
    return await this.#endIn(folder, search.id, search.relative);
  }

  /** A commit has landed only on proof: a verdict that says so, or its own file at the target. */
  async outcomeOf({ id, target, base, staged, folderIno }: CommitIntent): Promise<CommitOutcome> {
    const [, name] = splitPath(target);
    using folder = await findFolder(this.#tree, { id, relative: target, folderIno });
    const verdict = await this.#endIn(folder, id, target);
    if (verdict !== 'gone') return verdict === 'published' ? 'landed' : 'did not land';
    const current = folder && (await allowing(GONE, folder.lookUp(name)));
    if (!current) return 'unknown';
    if (base && isSameContent(base, current)) return 'did not land';
    // An earlier release left no receipt. The best evidence there is a changed target with no eviction on record.
    if (staged && !isSameContent(staged, current)) return 'unknown';
    await syncFile({ folder, name }, current.size);
    return 'landed';
  }

  #endIn(folder: Folder | undefined, id: string, relative: string): Promise<FinalVerdict> {
    return folder ? this.end({ id, folder, name: splitPath(relative)[1] }) : recallVerdict(this.#database, id);
  }
}

/** Makes a file durable that another writer or program may have left unsynced. */
export async function syncFile({ folder, name }: Entry, size = 0): Promise<void> {
  await using file = await allowing([...GONE, 'EACCES'], folder.openLatest(name));
  if (file) await allowing(['EINVAL', ...GONE], file.sync(size));
  await folder.sync(name);
}
