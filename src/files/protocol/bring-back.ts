import { isSameFile } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';
import type { ShareTree } from '../fs/tree.js';
import { statAtPath } from '../lookups.js';
import { moveWithoutReplacing } from './move.js';

/** How a failed file returns from where it was set aside. Paths are share-relative. */
export interface RestorePlan {
  file: [from: string, to: string];
  readyMarker: [from: string, to: string] | undefined;
  note: string | undefined;
}

/**
 * Gives whether the file is still set aside. Refuses while another file has its name: that may be half uploaded, and our
 * marker would declare it ready.
 */
export async function checkRestore(tree: ShareTree, { file }: RestorePlan): Promise<boolean> {
  const [source, occupant] = await Promise.all(file.map((path) => statAtPath(tree, path)));
  if (!source || !occupant || isSameFile(source, occupant)) return source !== undefined;
  const [from, to] = file.map((relative) => childOf(tree.info.root, relative));
  throw new PathlockError('WRITE_FAILED', `cannot bring back ${from}: another file is at ${to}`, {
    hint: 'Retry when that one has gone, or move this one back under another name.',
    path: to,
  });
}

/** It can be repeated after a crash. */
export async function restoreFile(tree: ShareTree, { file, readyMarker, note }: RestorePlan): Promise<void> {
  const [path, name] = splitPath(file[1]);
  using folder = await tree.makeFolder(path);
  const moveBack = async ([from, to]: [string, string]): Promise<void> => {
    using source = await tree.place(from);
    if (source.folder)
      await moveWithoutReplacing({ folder: source.folder, name: source.name }, { folder, name: splitPath(to)[1] });
  };
  await moveBack(file);
  if (readyMarker && (await folder.statOf(name))) {
    const [, markerName] = splitPath(readyMarker[1]);
    if (!(await folder.statOf(markerName))) await moveBack(readyMarker);
    // It may have left with another file that it stood for too.
    await folder.createEmpty(markerName);
  }
  using noteFile = note === undefined ? undefined : await tree.place(note);
  await noteFile?.folder?.unlinkIfThere(noteFile.name);
}
