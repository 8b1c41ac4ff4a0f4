import { reattach } from '../files/protocol/detach.js';
import { keyOfAttempt, RECOVERED } from '../files/protocol/layout.js';
import { fittingName } from '../files/protocol/move.js';
import type { OpenShare } from '../files/open-share.js';
import { childOf, splitPath } from '../share/paths.js';
import { isIntended, pathOfKey } from './history/queries.js';

/**
 * Puts a detached file back in its folder if no intent names it, since no job will then finish its move or deletion.
 * An intent is recorded before a file is detached and cleared after it has left, so a job at work is never mistaken for
 * that. Resolves to the file's path, if it was put back.
 */
export async function restoreStranded(share: OpenShare, folder: string, id: string): Promise<string | undefined> {
  const { database, info, tree } = share;
  if (await isIntended(database, id)) return undefined;
  const key = keyOfAttempt(id);
  const origin = await pathOfKey(database, info.id, key);
  // Its action has most likely been done. No rule takes a name that ends in a tilde, so that is not repeated.
  const name = fittingName(origin === undefined ? key : splitPath(origin)[1], RECOVERED);
  const restored = await reattach(tree, { id, place: folder, name });
  return restored && childOf(info.root, childOf(folder, restored));
}
