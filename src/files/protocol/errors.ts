import { messageOf, PathlockError } from '../../support/errors.js';
import { pathOf } from '../fs/folder.js';
import { type AttemptPlace, isRecord } from './layout.js';
import type { Staged } from './types.js';

/** The commit certainly did not land, and a fresh one may. `reason` is for when the caller stops trying. */
export class RetryCommit extends Error {
  readonly reason: PathlockError;

  constructor(reason: PathlockError) {
    super(reason.message);
    this.reason = reason;
  }
}

/** The commit did not land, because its base could not be given a second name. */
export class CannotRetire extends Error {}

/** The reason is a conflict, should it keep happening. */
export function retry(path: string, why: string): RetryCommit {
  const hint = 'Make every program that writes it use pathlock, with the same database. This update was not applied.';
  return new RetryCommit(new PathlockError('CONFLICT', `cannot update ${path}: ${why}`, { hint, path }));
}

/** It says enough about its attempt for the caller to find out later. */
export class OutcomeUnknown extends PathlockError {
  readonly attempt: AttemptPlace;
  /** The target's size before, which is where an append would be. */
  readonly baseSize: number;

  constructor(staged: Staged, cause: unknown) {
    const path = pathOf(staged);
    const hint = isRecord(staged.id)
      ? 'It may be committed, and then lands once the cause is mended. Before you repeat it, look at the file under pathlock lock.'
      : 'The file is whole, in its old or its new version. Look at it before you repeat the update.';
    const message = `cannot tell whether the update of ${path} took effect: ${messageOf(cause)}`;
    super('OUTCOME_UNKNOWN', message, { hint, path, cause });
    this.attempt = placeOf(staged);
    this.baseSize = staged.base?.stat.size ?? 0;
  }
}

export function placeOf({ id, relative, folder }: Staged): AttemptPlace {
  return { id, relative, folderIno: folder.stat.exactIno };
}
