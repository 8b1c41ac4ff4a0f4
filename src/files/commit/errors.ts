import { messageOf, PathlockError } from '../../support/errors.js';
import { isRecord } from './layout.js';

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

export function conflict(path: string, why: string): PathlockError {
  return new PathlockError('CONFLICT', `cannot update ${path}: ${why}`, {
    hint: 'Make every program that writes it use pathlock, with the same database. This update was not applied.',
    path,
  });
}

export function outcomeUnknown(path: string, cause: unknown, { id }: { id: string }): PathlockError {
  const hint = isRecord(id)
    ? 'It may be committed, and then lands once the cause is mended. Before you repeat it, look at the file under pathlock lock.'
    : 'The file is whole, in its old or its new version. Look at it before you repeat the update.';
  const message = `cannot tell whether the update of ${path} took effect: ${messageOf(cause)}`;
  return new PathlockError('OUTCOME_UNKNOWN', message, { hint, path, cause });
}
