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
import { OutcomeUnknown, placeOf, retry, RetryCommit } from './protocol/errors.js';
import { finishPlan } from './protocol/finish.js';
import { commitPlan, type Effect, type Member, refuseUnfinishable } from './protocol/members.js';
import { isAsRead } from './protocol/publish.js';
import type { Content } from './content.js';
import { nestedWrite, refuseFolderPath } from './edit.js';
import { pathOf } from './fs/folder.js';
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

/** Changes several files as one commit: it stages and fences each, writes them, commits a plan, and finishes that. */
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
    const commits: Commit[] = [];
    const stage = async (request: CommitRequest, index: number): Promise<void> => {
      await share.recordFolders.note(splitPath(request.relative)[0]);
      const commit = await Commit.stage(share, held, request).catch(cannotWrite(request.given!));
      if (commit instanceof Commit) commits[index] = commit;
      else throw retry(request.given!, 'its path keeps leading elsewhere');
    };
    try {
      const [first, ...others] = await requestsFor(share, held, paths, enclosingLocks);
      await stage(first!, 0);
      const { staged, base } = commits[0]!;
      const more = { first: placeOf(staged), source: change.movesFirst && base && { relative: staged.relative } };
      await together(others.map((request, index) => stage({ ...request, ...more }, index + 1)));

      const files = commits.map(({ base, writer }) => ({ base, write: writer.write }));
      const stop = linkedController(options.signal, held.signal);
      const locks = (): OuterLock[] => held.asOuterLocks({ rewriting: true });
      // These failures count for more than whatever the caller's function has made of them.
      const effects = await runInBriefScope(locks, enclosingLocks, () => change.apply(files, stop.signal)).finally(
        () => {
          stop.unlink();
          options.signal?.throwIfAborted();
          if (held.lost) throw new RetryCommit(held.lost);
          for (const commit of commits) if (commit.ioFailure) throw commit.explain(commit.ioFailure);
        },
      );
      const members = commits.map(({ staged, base }, at) => ({
        ...placeOf(staged),
        base: base?.stat,
        effect: effects[at]!,
      }));
      await commitAll(share, held, commits, members);
      return await finishAll(share, members);
    } catch (error) {
      if (!(error instanceof RetryCommit)) throw error;
      if (++retries > MAX_RETRIES) throw error.reason;
    } finally {
      // Closing the first member aborts the commit, so it is closed before the others.
      for (const commit of commits.filter(Boolean)) {
        await commit.close();
        share.sweeper.usedFor(splitPath(commit.staged.relative)[0]);
      }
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

async function requestsFor(
  { info, tree }: OpenShare,
  held: HeldLocks,
  paths: readonly string[],
  enclosingLocks: OuterLock[],
): Promise<CommitRequest[]> {
  const located = await Promise.all(
    paths.map(async (path) => {
      const given = absoluteFrom(info.root, path);
      refuseFolderPath(given);
      const relative = await tree.locate(given).catch(cannotWrite(given));
      return { given, relative, key: keyOf(info.id, relative) };
    }),
  );
  const guards = enclosingLocks.filter((lock) => !located.some(({ key }) => key === lock.key));
  return located.map((file) => {
    const twin = located.find(({ key }) => key === file.key)!;
    const hint = 'Name each file once. Names that differ only in letter case count as one.';
    if (twin !== file) throw invalidArgument(`${twin.given} and ${file.given} are the same file to pathlock`, hint);
    if (held.isInsideRewriteOf(file.key)) throw nestedWrite(childOf(info.root, file.relative));
    return { ...file, purpose: 'member', guards };
  });
}

async function commitAll(share: OpenShare, held: HeldLocks, commits: Commit[], members: Member[]): Promise<void> {
  const { tree, recovery } = share;
  const first = commits[0]!;
  const onEach = <T>(step: (commit: Commit, member: Member) => Promise<T>): Promise<T[]> =>
    together(commits.map((each, at) => step(each, members[at]!).catch((error) => Promise.reject(each.explain(error)))));
  await onEach((commit) => commit.prepare());
  await onEach(async ({ staged }, member) => {
    if (member.effect !== 'keep') member.pointerCtimeMs = (await refuseUnfinishable(tree, staged)).ctimeMs;
  });
  if ((await onEach(({ staged }) => isAsRead(tree, staged))).includes(false))
    throw retry(pathOf(first.staged), 'a program that takes no lock keeps changing or moving one of the files');
  if (held.lost) throw new RetryCommit(held.lost);

  for (const commit of commits) commit.leave('to a verdict');
  await commitPlan(first.staged, members).catch(async (error: unknown) => {
    const unknown = (cause: unknown): Promise<never> => Promise.reject(new OutcomeUnknown(first.staged, cause));
    const verdict = await recovery.end(first.staged).catch(unknown);
    if (verdict === 'gone') await unknown(error);
    if (verdict !== 'published') throw first.explain(error);
  });
  for (const commit of commits) commit.leave('committed');
}

async function finishAll(share: OpenShare, members: Member[]): Promise<void> {
  const finishing = finishPlan(share, { first: members[0]!, members }, { isOwn: true });
  const { failures, keptApart } = await finishing.catch((error: unknown) => Promise.reject(unfinished(error)));
  if (failures.size > 0) throw unfinished([...failures.values()][0]);
  if (keptApart.length === 0) return;
  const message = `the change is committed, but a program that takes no lock has changed a file since, whose new content is in ${keptApart.join(' and ')}`;
  throw new PathlockError('OUTCOME_UNKNOWN', message, { hint: 'Do not repeat it. Merge the two versions by hand.' });
}

function unfinished(cause: unknown): PathlockError {
  const message = `the change is committed, but not all of its files have it yet: ${messageOf(cause)}`;
  const hint = 'Do not repeat it. Once the cause is mended, an agent or the next use of those files finishes it.';
  return new PathlockError('OUTCOME_UNKNOWN', message, { hint, cause });
}

function cannotWrite(path: string): (error: unknown) => Promise<never> {
  return (error) => Promise.reject(fileError('WRITE_FAILED', 'write', path, error));
}
