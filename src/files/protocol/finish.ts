import { isSameFile } from '../../share/file-stat.js';
import { keyOf } from '../../share/key.js';
import { childOf, relativeTo, splitPath } from '../../share/paths.js';
import { hasCode } from '../../support/errors.js';
import { pause } from '../../support/time.js';
import { Content } from '../content.js';
import type { Folder } from '../fs/folder.js';
import { finishAppend } from './append.js';
import { assertStaged } from './backups.js';
import { Commit } from './commit.js';
import type { CommitServices } from './types.js';
import { RetryCommit } from './errors.js';
import type { FinalVerdict } from './evict.js';
import { purposeOf, RECOVERED } from './layout.js';
import {
  dropPlan,
  findPlan,
  findUnfinished,
  isOnBase,
  isToBeRemoved,
  type Member,
  type Plan,
  retireMember,
} from './members.js';
import { beginMove, fittingName } from './move.js';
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
  const { failures } = await finishPlan(services, plan, { isOwn: false });
  // Only this member's failure is thrown. Another's is reported to whoever next uses that file.
  if (failures.has(id)) throw failures.get(id);
  return 'gone';
}

export interface Finished {
  /** The errors of the members that could not be finished, by their ids. */
  failures: Map<string, unknown>;
  /** The paths of the new contents whose targets are no longer the versions that were read. */
  keptApart: string[];
}

export async function finishPlan(
  services: CommitServices,
  { first, members }: Plan,
  { isOwn }: { isOwn: boolean },
): Promise<Finished> {
  const [failures, keptApart] = [new Map<string, unknown>(), [] as string[]];
  const finish = (member: Member): Promise<unknown> =>
    finishMember(services, member, isOwn).then(
      (path) => path !== undefined && keptApart.push(path),
      (error: unknown) => failures.set(member.id, error),
    );
  const finishAll = (due: Member[]): Promise<unknown> => Promise.all(due.map(finish));
  const removals = members.filter(({ effect }) => effect === 'remove');
  await finishAll(members.filter((member) => !removals.includes(member)));
  // A moved file keeps its old name until it has its new one.
  const [failure] = failures.values();
  if (failures.size === 0) await finishAll(removals);
  else for (const { id } of removals) failures.set(id, failure);
  if (failures.size === 0) await dropPlan(services.tree, first);
  return { failures, keptApart };
}

async function finishMember(services: CommitServices, member: Member, isOwn: boolean): Promise<string | undefined> {
  const { tree, info } = services;
  for (let tries = 1; ; tries++) {
    const folder = await findUnfinished(tree, member, { checks: !isOwn });
    if (folder === undefined) return undefined;
    try {
      const keptApart =
        member.effect === 'keep' ? undefined : await changeTarget(services, member, relativeTo(info.root, folder)!);
      await retireMember(tree, member);
      return keptApart;
    } catch (error) {
      // Doing it again is harmless, whatever has become of this try.
      if (tries === MAX_TRIES || !(error instanceof RetryCommit || hasCode(error, 'OUTCOME_UNKNOWN', 'CONFLICT')))
        throw error instanceof RetryCommit ? error.reason : error;
    }
    await pause(Math.random() * 2 ** Math.min(tries, 8));
  }
}

/** This commit is fenced like any other, so a finisher that wakes late cannot undo a later update. */
async function changeTarget(services: CommitServices, member: Member, folder: string): Promise<string | undefined> {
  const { id, effect } = member;
  const relative = childOf(folder, splitPath(member.relative)[1]);
  const how = effect === 'remove' ? { purpose: 'remove' as const } : { source: { staged: id } };
  const request = { relative, key: keyOf(services.info.id, relative), finishes: id, ...how };
  const commit = await Commit.stage(services, undefined, request);
  if (typeof commit === 'string') return undefined;
  try {
    const isDue = effect === 'remove' ? isToBeRemoved(member, commit.base?.stat) : await isToBeReplaced(member, commit);
    if (isDue) return await commit.publish(new Uint8Array()).then(() => undefined);
    const keptApart = effect === 'remove' || (await hasNewContent(commit)) ? undefined : await keepApart(id, commit);
    await commit.confirmUnchanged({ sync: true });
    return keptApart;
  } catch (error) {
    throw commit.explain(error);
  } finally {
    await commit.close();
  }
}

async function isToBeReplaced(member: Member, { staged, base }: Commit): Promise<boolean> {
  return !isSameFile(staged.stat, base?.stat) && (await isOnBase(member, staged.staging, base?.stat));
}

/** Where a member was put in place as a copy, or both have been restored since, only the bytes tell. */
async function hasNewContent({ staged, base }: Commit): Promise<boolean> {
  if (isSameFile(staged.stat, base?.stat)) return true;
  const planned = base && (await Content.open({ folder: staged.staging, name: staged.id }));
  return planned ? planned.equals(base).finally(() => planned.close()) : false;
}

/** The new content may be all that is left of a moved file, so it gets a name beside its target. Gives its path. */
async function keepApart(id: string, { staged }: Commit): Promise<string | undefined> {
  const { folder, staging, name } = staged;
  // If we have been evicted, the target may be a later version that was built on this very content.
  await assertStaged(staging, staged.id);
  const kept = await beginMove({ folder: staging, name: id }, { folder, name: fittingName(name, RECOVERED) });
  if (kept) await folder.sync(kept.name);
  return kept && childOf(folder.path, kept.name);
}
