import { refreshName, refreshNow } from '../../share/filesystem.js';
import { childOf } from '../../share/paths.js';
import { GONE, ignoring } from '../../support/errno.js';
import type { Step, Stepped } from './lockstep.js';

/** One refresh serves all the operations of a step. */
export function refresh(step: Step, folder: string): void {
  step.once(`refresh ${folder}`, () => refreshNow(folder));
}

/** Refreshes each folder from the share's root down to a file's own, since any of them may be cached as absent. */
export function* refreshDownTo(step: Step, folder: string): Stepped<void> {
  yield;
  let current = step.share.root;
  for (const name of [
    '',
    ...folder
      .slice(current.length + 1)
      .split('/')
      .filter(Boolean),
  ]) {
    current = childOf(current, name);
    refreshName(current);
    ignoring([...GONE, 'ENOTDIR'], () => refresh(step, current));
  }
}
