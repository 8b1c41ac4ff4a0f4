import { childOf, splitPath } from '../share/paths.js';
import { failureAlert } from './chores/chores.js';
import type { RuleContext } from './context.js';
import { resumeDisposal } from './disposal.js';
import type { HistoryEntry } from './history/entry.js';

/**
 * Finds out what became of a file operation that was not seen through. Resolves to whether that has finished the version.
 * `digestNow` reads the file that is at the entry's path.
 */
export async function resolveIntent(
  context: RuleContext,
  entry: HistoryEntry,
  { attempt, digestNow }: { attempt: number; digestNow: () => Promise<string | undefined> },
): Promise<boolean> {
  const { intent } = entry.row;
  if (!intent) return false;
  if (intent.kind === 'take') return resumeDisposal(context, entry, intent).then(() => false);

  const { share, rule, report } = context;
  const { digest, bytes, ending, target } = intent;
  const path = childOf(share.info.root, entry.path);
  const outcome = await share.recovery.outcomeOf(intent);
  share.sweeper.usedFor(splitPath(target)[0]);
  if (outcome === 'landed' || (outcome === 'unknown' && target === entry.path && (await digestNow()) === digest)) {
    await entry.succeed(digest, bytes === undefined ? undefined : { bytes, target, ending });
    const to = childOf(share.info.root, target);
    report({ kind: 'succeeded', path, durationMs: 0, did: 'an attempt that was cut short had written', to });
    return true;
  }
  if (outcome !== 'unknown' || rule.config.action.isRepeatable) return entry.save({ intent: null }).then(() => false);
  const error = `cannot tell whether it was merged into ${target}: the attempt was cut short, and its evidence has been moved or removed. Look there, and then dismiss this file or retry it.`;
  await entry.fail(digest, error, failureAlert(rule.config, error, entry.path));
  report({ kind: 'failed', path, attempt, error });
  return true;
}
