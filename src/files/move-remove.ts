import path from 'node:path';
import { outerLocks } from '../locks/nesting.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { absoluteFrom, childOf } from '../share/paths.js';
import { PathlockError } from '../support/errors.js';
import { Absent, type EditOptions, refuseAfterLock } from './edit.js';
import { type ChangeOfAll, editAll } from './edit-all.js';
import { findStaleView } from './guarded-paths.js';
import type { OpenShare } from './open-share.js';

/** Gives a file another name, in the place of any file that has it. */
export async function moveFile(share: OpenShare, from: string, to: string, options: WaitOptions): Promise<void> {
  refuseAfterLock(to);
  await refuseSymlink(share, from);
  await refuseStaleTarget(share, to);
  const change: ChangeOfAll = {
    movesFirst: true,
    apply: ([source]) => (source!.base ? Promise.resolve(['remove', 'replace']) : Promise.reject(absent(share, from))),
  };
  await editAll(share, [from, to], change, options);
}

/** Resolves to whether there was a file to remove. */
export async function removeFile(share: OpenShare, file: string, options: EditOptions): Promise<boolean> {
  await refuseSymlink(share, file);
  try {
    await share.editor.edit(file, { kind: 'remove' }, { ...options, mustExist: true });
    return true;
  } catch (error) {
    if (error instanceof Absent) return false;
    throw error;
  }
}

export function absent({ info }: OpenShare, file: string): PathlockError {
  const given = absoluteFrom(info.root, file);
  return new PathlockError('CANNOT_OPEN', `${given} does not exist`, { hint: 'Check the path.', path: given });
}

/** Locking the target refreshes this host's view of it, so this comes first. */
async function refuseStaleTarget(share: OpenShare, to: string): Promise<void> {
  const enclosingLocks = outerLocks();
  if (enclosingLocks.length === 0) return;
  const relative = await share.tree.locate(absoluteFrom(share.info.root, to));
  const refusal = await findStaleView(share, relative, enclosingLocks);
  if (refusal) throw refusal;
}

/** A link's lock is that of the file that it points to, and whoever names a link does not mean to remove that file. */
async function refuseSymlink({ info, tree }: OpenShare, file: string): Promise<void> {
  const given = absoluteFrom(info.root, file);
  const [real, folder] = await Promise.all([tree.locate(given), tree.locate(path.dirname(given))]);
  if (real === childOf(folder, path.basename(given))) return;
  throw new PathlockError('CANNOT_OPEN', `${given} is a symbolic link, or a folder`, {
    hint: 'Give the path of a regular file. Plain rm and mv can change a link.',
    path: given,
  });
}
