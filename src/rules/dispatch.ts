import type { Job } from '../queue/job.js';
import { childOf } from '../share/paths.js';
import { runBatchJob } from './batch-job.js';
import { alertOfFailedJob } from './chores/chores.js';
import { reportingTrouble } from './classify-error.js';
import type { RuleContext } from './context.js';
import { runFileJob } from './file-job.js';
import { type RuleMessage, SPARE_ATTEMPTS } from './jobs.js';
import { runLineJob } from './order/line-job.js';
import { bringBack } from './set-aside.js';

/** The handler of a rule's queue. */
export async function dispatch(context: RuleContext, job: Job<RuleMessage>): Promise<void> {
  const { message, attempt } = job;
  const relative = 'path' in message ? message.path : undefined;
  const path = relative === undefined ? context.rule.dir : childOf(context.share.info.root, relative);
  const isLast = attempt >= context.rule.config.retry.attempts + SPARE_ATTEMPTS;
  const onLast = (failure: string): Promise<void> => alertOfFailedJob(context, job.id, failure, relative);
  await reportingTrouble(context, path, { attempt, onLast: isLast ? onLast : undefined }, (): Promise<unknown> => {
    if ('path' in message) return runFileJob(context, { ...job, message });
    if ('line' in message) return runLineJob(context, { ...job, message });
    return 'burst' in message ? runBatchJob(context, { ...job, message }) : bringBack(context, message);
  });
}
