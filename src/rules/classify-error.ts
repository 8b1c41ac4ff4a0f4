import type { RuleConfig } from '../config/config.js';
import { GiveUp, Postpone } from '../queue/job.js';
import { MARKER_FILE } from '../share/marker.js';
import { childOf } from '../share/paths.js';
import { CommandFailed } from '../support/command/command.js';
import { fileError, rootErrno } from '../support/errno.js';
import { explain, hasCode, messageOf, PathlockError } from '../support/errors.js';
import { hidePasswords, storable } from '../support/text.js';
import type { RuleContext } from './context.js';
import { AttemptFailed, Cancelled, UnfitFile, Displaced, WAITING } from './jobs.js';
import { Obstructed } from './obstruction.js';

const BUSY_RETRY_MS = 500;
const OUTAGE_RETRY_MS = 1000;
const MAX_ERROR_CHARACTERS = 6000;
const LACKS: Record<string, string> = {
  ENOSPC: 'space',
  EDQUOT: 'space within its quota',
  EROFS: 'a writable share',
  EMFILE: 'file descriptors',
  ENFILE: 'file descriptors',
};

/** Trouble that is not the file's fault, and so uses up no attempt. */
export function asPostponement({ shutdown, share: { info } }: RuleContext, error: unknown): Postpone | undefined {
  if (error instanceof Postpone) return error;
  if (error instanceof Cancelled) return undefined;
  if (shutdown.aborted) return new Postpone('its agent was stopped', 0);
  const lack = LACKS[rootErrno(error) ?? ''];
  if (lack) return new Obstructed(lack, `${WAITING} it has ${lack}: ${messageOf(error)}`);
  if (error instanceof Displaced) return new Postpone(error.message, Math.random() * BUSY_RETRY_MS);
  if (hasCode(error, 'TIMEOUT', 'CONFLICT')) return new Postpone(error.message, BUSY_RETRY_MS);
  const outages = [
    'DATABASE_UNREACHABLE',
    'UNSAFE_DATABASE',
    'WRONG_DATABASE',
    'LOCK_LOST',
    'SHARE_HUNG',
    'OUTCOME_UNKNOWN',
    'CLOSED',
  ] as const;
  // A path that leaves the share, or enters another, is no outage.
  const isUnmounted =
    hasCode(error, 'NOT_A_SHARE') && [info.root, childOf(info.root, MARKER_FILE)].includes(error.path ?? '');
  return isUnmounted || hasCode(error, ...outages) ? new Postpone(error.message, OUTAGE_RETRY_MS) : undefined;
}

/** Runs a job. Any trouble outside the rule's action is reported here. `onLast` is given if there will be no further attempt. */
export async function reportingTrouble<T>(
  context: RuleContext,
  path: string,
  { attempt, onLast }: { attempt: number; onLast?: ((failure: string) => Promise<void>) | undefined },
  job: () => Promise<T>,
): Promise<T> {
  try {
    const result = await job();
    context.obstruction.clear(path);
    return result;
  } catch (error) {
    if (error instanceof AttemptFailed || error instanceof GiveUp) throw error;
    const cause = asPostponement(context, error);
    const postponement = cause instanceof Obstructed ? context.obstruction.note(path, cause) : cause;
    if (postponement) {
      context.report({ kind: 'postponed', path, reason: postponement.message });
      throw postponement;
    }
    const failure = explain(fileError('WRITE_FAILED', 'handle', path, error));
    context.report({ kind: onLast ? 'failed' : 'retrying', path, attempt, error: failure });
    await onLast?.(failure);
    throw new AttemptFailed(failure);
  }
}

/** Whether another attempt would be wasted or unwanted. */
export function isHopeless({ giveUpOn }: RuleConfig, error: unknown): boolean {
  const status = error instanceof CommandFailed ? error.status : (error as { exitCode?: number } | undefined)?.exitCode;
  return (
    error instanceof UnfitFile || error instanceof Cancelled || (status !== undefined && giveUpOn.includes(status))
  );
}

/** A failure, with the end of what the command printed. */
export function describeFailure(error: unknown, printed: string): string {
  const isHandlersOwn = error instanceof Error && !(error instanceof PathlockError) && error.name !== 'Error';
  const cause = error instanceof CommandFailed ? error.message : isHandlersOwn ? String(error) : explain(error);
  return storable(hidePasswords(printed ? `${cause}\n${printed}` : cause), MAX_ERROR_CHARACTERS).replace(
    /\p{Cs}/gu,
    '\ufffd',
  );
}
