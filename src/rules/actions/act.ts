import type { Merged } from '../history/row.js';
import { merge } from './merge.js';
import { produce } from './output.js';
import { update } from './update.js';
import type { Work } from './work.js';

export interface ActionResult {
  /** The digest that the file has afterwards. */
  digest: string;
  /** Whether the history already says that the version has succeeded. */
  isRecorded: boolean;
  merged: Merged | undefined;
}

/** Does what the rule says to one version. */
export async function act(work: Work): Promise<ActionResult> {
  const { action } = work.context.rule.config;
  let { digest } = work;
  if (action.kind === 'update') digest = await update(work);
  else if (action.kind === 'merge') await merge(work, action);
  else if (action.kind === 'run' && action.output !== undefined) await produce(work, action.output, action.ifExists);
  else await work.invocation.perform();
  return { digest, isRecorded: work.isRecorded ?? false, merged: work.merged };
}
