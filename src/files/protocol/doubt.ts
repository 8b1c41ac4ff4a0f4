import type { HeldLocks } from '../../locks/held-locks.js';
import { isSameContent, isSameFile } from '../../share/file-stat.js';
import { ignore } from '../../support/async.js';
import { allowing, GONE, isErrno } from '../../support/errno.js';
import type { ShareTree } from '../fs/tree.js';
import { backupsIn, tidyBackups } from './backups.js';
import { OutcomeUnknown } from './errors.js';
import { unstage } from './landing.js';
import { namesOf, purposeOf, QUICK, TOMBSTONE } from './layout.js';
import { syncFile } from './recovery.js';
import { latestStaging, removeEntry } from './staging.js';
import type { CommitServices, Staged } from './types.js';

// How a writer ends its own attempt when that has not plainly succeeded.

export type OwnAttempt = Pick<Staged, 'id' | 'key' | 'name' | 'folder' | 'staging' | 'file'>;

export interface Doubt {
  error: unknown;
  byLink: boolean;
  /** Whether the writer has called rename. If not, only an evictor can have published the attempt, and has recorded that. */
  wasTried: boolean;
  held: HeldLocks | undefined;
  /** Puts back a target that the failed rename has hidden. */
  repair: () => Promise<void>;
}

/** Resolves to whether `work` has succeeded. What a hung share refuses follows later, or the attempt would get a tombstone. */
export async function cleanUp(
  tree: ShareTree,
  { folder, staging }: OwnAttempt,
  work: () => Promise<unknown>,
): Promise<boolean> {
  if (await work().then(() => true, ignore)) return true;
  const { recovery } = tree.fs;
  const kept = recovery ? [folder.retain(), staging.retain()] : [];
  void recovery
    ?.then(work)
    .catch(ignore)
    .finally(() => kept.forEach((each) => each.release()));
  return false;
}

/** For an attempt that nobody will ask about: it never came to its rename, or its outcome is on record. */
export async function discard({ recovery }: CommitServices, own: OwnAttempt, { wasEnded = false } = {}): Promise<void> {
  await own.file?.closeQuietly();
  if ((await unstage(own.staging, own.id)) || !own.id.endsWith(QUICK) || wasEnded) return;
  // Its evictor could not know that it would never rename, and has left a tombstone.
  await recovery.end(own);
  await dropOwnTombstone(own, { mayHaveHidden: false });
}

/** After an error that does not prove that the attempt has failed. Throws if there is no proof either way. */
export async function hasLanded(
  { recovery }: CommitServices,
  staged: Staged,
  { error, byLink, wasTried, held, repair }: Doubt,
): Promise<boolean> {
  const { id, folder, name, stat, base } = staged;
  try {
    await staged.file?.closeQuietly();
    let verdict = await recovery.end(staged);
    // A call that timed out may yet reach the server, so its tombstone has to stay.
    const mayStillCome = isErrno(error, 'EIO', 'ETIMEDOUT');
    if (mayStillCome && verdict === 'linked' && id.endsWith(QUICK)) await repair();
    if (!mayStillCome && !(await dropOwnTombstone(staged))) await repair().then(() => dropOwnTombstone(staged));
    if (verdict === 'gone' && wasTried) {
      // No record could also mean one lost in a failover, so only the target itself, under our lock, is proof.
      const current = await allowing(GONE, folder.lookUp(name));
      const isAsRead = base && current && isSameContent(base.stat, current);
      const isAsMeant = purposeOf(id) === 'remove' ? !current : isSameFile(stat, current);
      if (held?.lost || !(isAsRead || isAsMeant)) throw error;
      verdict = isAsRead ? 'evicted' : 'published';
      if (isAsRead) await recovery.record(folder, { id, verdict });
    }
    const landed = verdict === 'published' || (verdict === 'linked' && (byLink || id.endsWith(QUICK)));
    if (landed) await syncFile(staged);
    return landed;
  } catch (cause) {
    throw new OutcomeUnknown(staged, cause);
  }
}

/**
 * For a writer that will call rename no more. Gives false if its failed rename has hidden the target, which then has to be
 * put back first. Otherwise its tombstone has no more use.
 */
async function dropOwnTombstone(own: OwnAttempt, { mayHaveHidden = true } = {}): Promise<boolean> {
  using found = await latestStaging(own.folder);
  if (!found) return true;
  const names = namesOf(found.listing, own);
  const tombstone = own.id + TOMBSTONE;
  const { tombstones, usable } = backupsIn(names);
  const mayBeHidden = tombstones.includes(own.id) && (usable.length > 0 || names.some(({ suffix }) => suffix === ''));
  if (mayHaveHidden && mayBeHidden && !(await allowing(GONE, own.folder.lookUp(own.name)))) return false;
  await removeEntry(found.staging, tombstone);
  const others = names.filter(({ name }) => name !== tombstone);
  await tidyBackups(own.folder, found.staging, others);
  return true;
}
