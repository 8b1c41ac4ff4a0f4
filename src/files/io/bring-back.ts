import fs from 'node:fs';
import path from 'node:path';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { refreshNow } from '../../share/refresh.js';
import { GONE, ignoring } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { moveWithoutReplacing } from './free-name.js';
import type { Phase } from './phases.js';
import { folderOf } from './names.js';
import { makeFolders } from './staging-folder.js';

/** Paths are share-relative. */
export interface RestorePlan {
  file: [from: string, to: string];
  marker: [from: string, to: string] | undefined;
  note: string | undefined;
}

/** Refuses while another file has the name: it may be half uploaded, and our marker would declare it ready. */
export function checkRestore(phase: Phase, { file }: RestorePlan): void {
  const [from, to] = file.map((relative) => inShare(phase, relative)) as RestorePlan['file'];
  for (const folder of [from, to].map(folderOf)) ignoring(GONE, () => refreshNow(folder));
  const [source, occupant] = [from, to].map(statIfThere);
  if (!source || !occupant || source.ino === occupant.ino) return;
  throw new PathlockError('WRITE_FAILED', `cannot bring back ${from}: another file is at ${to}`, {
    hint: 'Retry when that one has gone, or move this one back under another name.',
    path: to,
  });
}

/** Moves a file back from where it was set aside. It can be repeated after a crash. */
export function bringBack(phase: Phase, { file, marker, note }: RestorePlan): void {
  const to = inShare(phase, file[1]);
  makeFolders(folderOf(to));
  moveWithoutReplacing(inShare(phase, file[0]), to);
  if (marker && statIfThere(to)) {
    const [from, home] = marker.map((relative) => inShare(phase, relative)) as RestorePlan['file'];
    if (!statIfThere(home)) moveWithoutReplacing(from, home);
    // It may have left with another file that it stood for too.
    ignoring(['EEXIST'], () => fs.closeSync(fs.openSync(home, 'wx')));
  }
  if (note !== undefined) ignoring(GONE, () => fs.unlinkSync(inShare(phase, note)));
}

/** Only the folders are resolved: whatever stands at a name itself is moved or left, never followed. */
function inShare(phase: Phase, relative: string): string {
  return childOf(phase.realFolder(path.dirname(relative)), path.basename(relative));
}
