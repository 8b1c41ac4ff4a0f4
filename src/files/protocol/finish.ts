import { isSameContent, isSameFile, isSameInode } from '../../share/file-stat.js';
import { keyOf } from '../../share/key.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import { hasCode } from '../../support/errors.js';
import { pause } from '../../support/time.js';
import type { Folder } from '../fs/folder.js';
import { finishAppend } from './append.js';
import { Commit } from './commit.js';
import type { CommitServices } from './types.js';
import { RetryCommit } from './errors.js';
import type { FinalVerdict } from './evict.js';
import { purposeOf } from './layout.js';
import { dropPlan, findPlan, findUnfinished, type Member, type Plan, retireMember } from './members.js';
import { latestStaging } from './staging.js';
import { recordVerdict } from './verdicts.js';

// Whoever meets a committed attempt finishes it. That needs no lock, and any number of processes may do it at once.

const MAX_TRIES = 20;

/** Resolves once the attempt's own target is as its writer meant it. */
export async function finishCommitted(services: CommitServices, folder: Folder, id: string): Promise<FinalVerdict> {
  if (purposeOf(id) === 'append') return finishAppend(folder, id);
  using found = await latestStaging(folder);
  const plan = found && (await findPlan(services.tree, folder, found.staging, id));
  if (!plan) return 'gone';
  // Its writer may still ask, after the plan has been dropped.
  await recordVerdict(services.database, plan.first.id, 'published');
  const failures = await finishPlan(services, plan, { isOwn: false });
  // Only this member's failure is thrown. Another's is reported to whoever next uses that file.
  if (failures.has(id)) throw failures.get(id);
  return 'gone';
}

/** Gives the errors of the members that could not be finished, by their ids. */
export async function finishPlan(
  services: CommitServices,
  { first, members }: Plan,
  { isOwn }: { isOwn: boolean },
): Promise<Map<string, unknown>> {
  const failures = new Map<string, unknown>();
  const finishAll = (due: Member[]): Promise<unknown> =>
    Promise.all(
      due.map((member) =>
        finishMember(services, member, isOwn).catch((error: unknown) => failures.set(member.id, error)),
      ),
    );
  const removals = members.filter(({ effect }) => effect === 'remove');
  await finishAll(members.filter((member) => !removals.includes(member)));
  // A moved file keeps its old name until it has its new one.
  const [failure] = failures.values();
  if (failures.size === 0) await finishAll(removals);
  else for (const { id } of removals) failures.set(id, failure);
  if (failures.size === 0) await dropPlan(services.tree, first);
  return failures;
}

async function finishMember(services: CommitServices, member: Member, isOwn: boolean): Promise<void> {
  const { tree, info } = services;
  for (let tries = 1; ; tries++) {
    const folder = await findUnfinished(tree, member, { checks: !isOwn });
    if (folder === undefined) return;
    try {
      if (member.effect !== 'keep') await changeTarget(services, member, relativeTo(info.root, folder)!);
      return await retireMember(tree, member);
    } catch (error) {
      // Doing it again is harmless, whatever has become of this try.
      if (tries === MAX_TRIES || !(error instanceof RetryCommit || hasCode(error, 'OUTCOME_UNKNOWN', 'CONFLICT')))
        throw error instanceof RetryCommit ? error.reason : error;
    }
    await pause(Math.random() * 2 ** Math.min(tries, 8));
  }
}

/** This commit is fenced like any other, so a finisher that wakes late cannot undo a later update. */
async function changeTarget(
  services: CommitServices,
  { id, effect, base, ...member }: Member,
  folder: string,
): Promise<void> {
  const relative = childOf(folder, splitPath(member.relative)[1]);
  const how = effect === 'remove' ? { purpose: 'remove' as const } : { source: { staged: id } };
  const request = { relative, key: keyOf(services.info.id, relative), finishes: id, ...how };
  const commit = await Commit.stage(services, undefined, request);
  if (typeof commit === 'string') return;
  try {
    const current = commit.base?.stat;
    // A file that a program without the lock has put there since is not the one that was to be removed.
    const isPlanned =
      current && base && (isSameContent(base, current) || (current.nlink > 1 && isSameInode(base, current)));
    const isDone = effect === 'remove' ? !isPlanned : isSameFile(commit.staged.stat, current);
    await (isDone ? commit.confirmUnchanged({ sync: true }) : commit.publish(new Uint8Array()));
  } catch (error) {
    throw commit.explain(error);
  } finally {
    await commit.close();
  }
}
