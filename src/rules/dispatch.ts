import { GiveUp, type Job } from '../queue/job.js';
import { childOf } from '../share/paths.js';
import { fileError } from '../support/errno.js';
import { explain } from '../support/errors.js';
import { runBatchJob } from './batch-job.js';
import { asPostponement } from './classify-error.js';
import type { RuleContext } from './context.js';
import { runFileJob } from './file-job.js';
import { AttemptFailed, type RuleMessage } from './jobs.js';
import { Obstructed } from './obstruction.js';
import { bringBack } from './set-aside.js';

/** Attempts beyond a rule's own, for crashes of agents and for trouble in moving a finished file. */
export const SPARE_ATTEMPTS = 5;

/** The handler of a rule's queue. */
export async function dispatch(context: RuleContext, job: Job<RuleMessage>): Promise<void> {
  const { message, attempt } = job;
  const path = 'path' in message ? childOf(context.share.info.root, message.path) : context.rule.dir;
  try {
    if ('path' in message) await runFileJob(context, { ...job, message });
    else if ('burst' in message) await runBatchJob(context, { ...job, message });
    else await bringBack(context, message);
    context.obstruction.clear(path);
  } catch (error) {
    if (error instanceof AttemptFailed || error instanceof GiveUp) throw error;
    const cause = asPostponement(context, error);
    const postponement = cause instanceof Obstructed ? context.obstruction.note(path, cause) : cause;
    if (postponement) {
      context.report({ kind: 'postponed', path, reason: postponement.message });
      throw postponement;
    }
    const failure = explain(fileError('WRITE_FAILED', 'handle', path, error));
    const isLast = attempt >= context.rule.config.retry.attempts + SPARE_ATTEMPTS;
    context.report({ kind: isLast ? 'failed' : 'retrying', path, attempt, error: failure });
    throw new AttemptFailed(failure);
  }
}
