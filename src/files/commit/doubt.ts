import type { HeldLocks } from '../../locks/held-locks.js';
import { isSameContent, isSameFile } from '../../share/file-stat.js';
import { isErrno } from '../../support/errno.js';
import { pathOf } from '../fs/folder.js';
import type { CommitServices } from './types.js';
import { OutcomeUnknown } from './errors.js';
import { purposeOf } from './layout.js';
import type { Staged } from './steps.js';

interface Doubt {
  error: Error;
  byLink: boolean;
  held: HeldLocks | undefined;
  /** Puts back a target that the failed rename has hidden. */
  repair: () => Promise<void>;
}

/** Ends our own attempt after an error that does not prove that it failed, and finds out. Throws if there is no proof. */
export async function hasLanded(
  { io, recovery }: CommitServices,
  staged: Staged,
  { error, byLink, held, repair }: Doubt,
): Promise<boolean> {
  const { id, folder, name, stat, base } = staged;
  try {
    let verdict = await recovery.end({ id, place: folder, name });
    // A call that timed out may yet reach the server, so its tombstone has to stay.
    if (!isErrno(error, 'EIO', 'ETIMEDOUT') && !(await io.call('dropOwnTombstone', staged))) {
      await repair();
      await io.call('dropOwnTombstone', staged);
    }
    if (verdict === 'gone') {
      // No record could also mean one lost in a failover, so only the target itself, under our lock, is proof.
      const current = await io.call('statLatest', { place: folder, name });
      const isAsRead = base && current && isSameContent(base, current);
      const isAsMeant = purposeOf(id) === 'remove' ? !current : isSameFile(stat, current);
      if (held?.lost || !(isAsRead || isAsMeant)) throw error;
      verdict = isAsRead ? 'evicted' : 'published';
      if (isAsRead) await recovery.record(folder, { id, verdict });
    }
    const landed = verdict === 'published' || (verdict === 'linked' && byLink);
    if (landed) await io.call('syncFile', { folder, name });
    return landed;
  } catch (cause) {
    throw new OutcomeUnknown(pathOf(staged), cause, staged);
  }
}
