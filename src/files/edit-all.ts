import type { HeldLocks } from '../locks/held-locks.js';
import { type OuterLock, outerLocks, runInBriefScope } from '../locks/nesting.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { keyOf } from '../share/key.js';
import { absoluteFrom, childOf, splitPath } from '../share/paths.js';
import { linkedController, together } from '../support/async.js';
import { fileError } from '../support/errno.js';
import { invalidArgument, messageOf, PathlockError } from '../support/errors.js';
import { pause } from '../support/time.js';
import { Commit } from './protocol/commit.js';
import type { CommitRequest } from './protocol/types.js';
import { conflict, OutcomeUnknown, placeOf, RetryCommit } from './protocol/errors.js';
import { finishPlan } from './protocol/finish.js';
import { commitPlan, type Effect, type Member, refuseUnfinishable } from './protocol/members.js';
import { isAsRead } from './protocol/publish.js';
import type { Content } from './content.js';
import { nestedWrite, refuseFolderPath } from './edit.js';
import type { OpenShare } from './open-share.js';

/** One file of a commit. What is written becomes its content, if its effect is `replace`. */
export interface EditedFile {
  base: Content | undefined;
  write: (bytes: Uint8Array) => Promise<void>;
}

export interface ChangeOfAll {
  /** It may be run more than once. `signal` aborts when the caller does, or a lock is lost. */
  apply(files: EditedFile[], signal: AbortSignal): Promise<Effect[]>;
  /** The second file's new content is the first file itself. */
  movesFirst?: true;
}

/** Each takes a lock and three descriptors. */
export const MAX_FILES = 100;
const MAX_RETRIES = 10;

/** Changes several files as one commit, and resolves once all are on disk. */
export async function editAll(
  share: OpenShare,
  paths: readonly string[],
  change: ChangeOfAll,
  options: WaitOptions,
): Promise<void> {
  refuseCount(paths);
  const enclosingLocks = outerLocks();
  for (let retries = 0; ; await pause(Math.random() * 2 ** retries)) {
    const held = await share.lock(paths, { ...options, heldFor: 'change', needsFolder: true });
    const commit = new CommitOfAll(share, held, enclosingLocks);
    try {
      return await commit.run(paths, change, options.signal);
    } catch (error) {
      if (!(error instanceof RetryCommit)) throw error;
      if (++retries > MAX_RETRIES) throw error.reason;
    } finally {
      await commit.close();
      await held.release();
    }
  }
}

export function refuseCount(paths: readonly string[]): void {
  if (Array.isArray(paths) && paths.length > 0 && paths.length <= MAX_FILES) return;
  throw invalidArgument(
    `one commit or read takes a list of 1 to ${MAX_FILES} files`,
    'Split the work, or keep the data in fewer files.',
  );
}

/** One try: stage and fence each file, write them, commit the plan, and finish it. */
class CommitOfAll {
  readonly #share: OpenShare;
  readonly #held: HeldLocks;
  readonly #enclosingLocks: OuterLock[];
  readonly #commits: Commit[] = [];

  constructor(share: OpenShare, held: HeldLocks, enclosingLocks: OuterLock[]) {
    this.#share = share;
    this.#held = held;
    this.#enclosingLocks = enclosingLocks;
  }

  async run(paths: readonly string[], change: ChangeOfAll, signal: AbortSignal | undefined): Promise<void> {
    const [first, ...others] = await this.#requestsFor(paths);
    await this.#stage(first!, 0);
    const { staged, base } = this.#commits[0]!;
    const more = { first: placeOf(staged), source: change.movesFirst && base && { relative: staged.relative } };
    await together(others.map((request, index) => this.#stage({ ...request, ...more }, index + 1)));

    const effects = await this.#apply(change, signal);
    const members = this.#commits.map(({ staged }, index): Member => ({
      ...placeOf(staged),
      base: staged.base?.stat,
      effect: effects[index]!,
    }));
    await together(this.#commits.map((commit) => this.#explaining(commit, commit.prepare())));
    await this.#commitPlan(members);

    const [failure] = await finishPlan(this.#share, { first: members[0]!, members }, { isOwn: true }).catch(
      (error: unknown) => new Map([['', error]]),
    );
    if (!failure) return;
    const message = `the change is committed, but not all of its files have it yet: ${messageOf(failure[1])}`;
    const hint = 'Do not repeat it. Once the cause is mended, an agent or the next use of those files finishes it.';
    throw new PathlockError('OUTCOME_UNKNOWN', message, { hint, cause: failure[1] });
  }

  async close(): Promise<void> {
    // Closing the first member aborts the commit, so it is closed before the others.
    for (const commit of this.#commits.filter(Boolean)) {
      await commit.close();
      this.#share.sweeper.usedFor(splitPath(commit.staged.relative)[0]);
    }
  }

  async #requestsFor(paths: readonly string[]): Promise<CommitRequest[]> {
    const { info, tree } = this.#share;
    const located = await Promise.all(
      paths.map(async (path) => {
        const given = absoluteFrom(info.root, path);
        refuseFolderPath(given);
        const relative = await tree.locate(given).catch(cannotWrite(given));
        return { given, relative, key: keyOf(info.id, relative) };
      }),
    );
    const guards = this.#enclosingLocks.filter((lock) => !located.some(({ key }) => key === lock.key));
    return located.map((file) => {
      const twin = located.find(({ key }) => key === file.key)!;
      if (twin !== file) {
        const hint = 'Name each file once. Names that differ only in letter case count as one.';
        throw invalidArgument(`${twin.given} and ${file.given} are the same file to pathlock`, hint);
      }
      if (this.#held.isInsideRewriteOf(file.key)) throw nestedWrite(childOf(info.root, file.relative));
      return { ...file, purpose: 'member', guards };
    });
  }

  async #stage(request: CommitRequest, index: number): Promise<void> {
    const { recordFolders } = this.#share;
    await recordFolders.note(splitPath(request.relative)[0]);
    const commit = await Commit.stage(this.#share, this.#held, request).catch(cannotWrite(request.given!));
    if (typeof commit === 'string') throw new RetryCommit(conflict(request.given!, 'its path keeps leading elsewhere'));
    this.#commits[index] = commit;
  }

  async #apply(change: ChangeOfAll, signal: AbortSignal | undefined): Promise<Effect[]> {
    const files = this.#commits.map(({ base, writer }) => ({
      base,
      write: (bytes: Uint8Array) => writer.write(bytes),
    }));
    const stop = linkedController(signal, this.#held.signal);
    const locks = (): OuterLock[] => this.#held.asOuterLocks({ rewriting: true });
    const [outcome] = await Promise.allSettled([
      runInBriefScope(locks, this.#enclosingLocks, () => change.apply(files, stop.signal)),
    ]);
    stop.unlink();
    signal?.throwIfAborted();
    if (this.#held.lost) throw new RetryCommit(this.#held.lost);
    for (const commit of this.#commits) if (commit.ioFailure) throw commit.explain(commit.ioFailure);
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  }

  async #commitPlan(members: Member[]): Promise<void> {
    const { tree, recovery } = this.#share;
    const first = this.#commits[0]!;
    const path = childOf(this.#share.info.root, first.staged.relative);
    const all = this.#commits.map((commit) => commit.staged);
    const changed = all.filter((_, index) => members[index]!.effect !== 'keep');
    await this.#explaining(first, together(changed.map((staged) => refuseUnfinishable(tree, staged))));
    if ((await this.#explaining(first, together(all.map((staged) => isAsRead(tree, staged))))).includes(false))
      throw new RetryCommit(conflict(path, 'a program that takes no lock keeps changing or moving one of the files'));
    if (this.#held.lost) throw new RetryCommit(this.#held.lost);

    for (const commit of this.#commits) commit.leave('to a verdict');
    try {
      await commitPlan(first.staged, members);
    } catch (error) {
      const verdict = await recovery
        .end(first.staged)
        .catch((cause: unknown) => Promise.reject(new OutcomeUnknown(first.staged, cause)));
      if (verdict === 'gone') throw new OutcomeUnknown(first.staged, error);
      if (verdict !== 'published') throw first.explain(error);
    }
    for (const commit of this.#commits) commit.leave('committed');
  }

  #explaining<T>(commit: Commit, work: Promise<T>): Promise<T> {
    return work.catch((error: unknown) => Promise.reject(commit.explain(error) as Error));
  }
}

function cannotWrite(path: string): (error: unknown) => never {
  return (error) => {
    throw fileError('WRITE_FAILED', 'write', path, error);
  };
}
