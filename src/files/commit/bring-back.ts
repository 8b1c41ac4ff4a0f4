import { isSameFile } from '../../share/file-stat.js';
import { childOf, splitPath } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';
import { createEmpty, type Entry, statAt, unlinkIfThere } from '../fs/folder.js';
import type { Phase } from '../io/phases.js';
import { moveWithoutReplacing } from './move.js';
import { statLatest } from './recovery-steps.js';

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
export function checkRestore(phase: Phase, { file }: RestorePlan): boolean {
  const [source, occupant] = file.map(splitPath).map(([place, name]) => statLatest(phase, { place, name }));
  if (!source || !occupant || isSameFile(source, occupant)) return source !== undefined;
  const [from, to] = file.map((relative) => childOf(phase.share.root, relative));
  throw new PathlockError('WRITE_FAILED', `cannot bring back ${from}: another file is at ${to}`, {
    hint: 'Retry when that one has gone, or move this one back under another name.',
    path: to,
  });
}

/** It can be repeated after a crash. */
export function bringBack(phase: Phase, { file, readyMarker, note }: RestorePlan): void {
  const existing = (relative: string): Entry | undefined => {
    const [path, name] = splitPath(relative);
    const folder = phase.folder(path);
    return folder && { folder, name };
  };
  const [path, name] = splitPath(file[1]);
  const folder = phase.makeFolder(path);
  const source = existing(file[0]);
  if (source) moveWithoutReplacing(phase, source, { folder, name });
  if (readyMarker && statAt(folder, name)) {
    const [from, to] = [existing(readyMarker[0]), { folder, name: splitPath(readyMarker[1])[1] }];
    if (from && !statAt(folder, to.name)) moveWithoutReplacing(phase, from, to);
    // It may have left with another file that it stood for too.
    createEmpty(folder, to.name);
  }
  const noteFile = note === undefined ? undefined : existing(note);
  if (noteFile) unlinkIfThere(noteFile.folder, noteFile.name);
}
