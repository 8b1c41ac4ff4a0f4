import { childOf } from '../../share/paths.js';
import type { Effect } from '../context.js';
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
  /** Missing if all that it has done is to run the program. */
  effect: Effect | undefined;
  /** What a person has to mend, although the action is done. */
  flaw: string | undefined;
}

/** Does what the rule says to one version. */
export async function act(work: Work): Promise<ActionResult> {
  const { root } = work.context.share.info;
  const { digest = work.digest, effect } = await perform(work, (relative) => childOf(root, relative));
  const flaw =
    work.fragmentStaysIn &&
    `it is merged, but its upload had paused within a line, whose start was then merged into ${childOf(root, work.fragmentStaysIn)} as a record and cannot be found there for certain. Remove that line, which may be in a rotated file, and then retry this file. Nothing is merged again.`;
  return { digest, isRecorded: work.isRecorded ?? false, merged: work.merged, effect, flaw };
}

async function perform(
  work: Work,
  absolute: (relative: string) => string,
): Promise<{ digest?: string; effect?: Effect }> {
  const { action } = work.context.rule.config;
  switch (action.kind) {
    case 'update': {
      const digest = await update(work);
      return { digest, effect: { did: digest === work.digest ? 'left it as it was' : 'rewrote it' } };
    }
    case 'merge':
      await merge(work, action);
      return { effect: { did: 'merged it into', to: absolute(work.merged!.target!) } };
    case 'output':
      return { effect: { did: 'made', to: absolute(await produce(work, action)) } };
    case 'run':
    case 'batch':
      await work.invocation.perform();
      return {};
  }
}
