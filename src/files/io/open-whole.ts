import { isRegular, isSameContent } from '../../share/file-stat.js';
import { keyOf } from '../../share/key.js';
import { refuseOwnFiles } from '../../share/locate.js';
import { splitPath } from '../../share/paths.js';
import { withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno, vanished } from '../../support/errno.js';
import { readAppend, wholeLength } from '../commit/append.js';
import { COMMITTED, namesOf, purposeOf } from '../commit/layout.js';
import { findPlan } from '../commit/members.js';
import { latestStaging } from '../commit/staging.js';
import { closeContent, openContent } from '../fs/content-io.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import { type Entry, type Folder, statOpen } from '../fs/folder.js';
import { openLatest, type OpenResult } from './open-latest.js';
import type { Phase, Phased } from './phases.js';

// Reading without a lock while appends or commits of several files may be unfinished. A reader finishes nothing, and so
// needs no right to write.

/** Only the first `length` bytes of the content count. */
export type WholeResult = (OpenResult & { length?: number }) | { kind: 'keeps changing' };

const TRIES = 20;

/** Opens a file as the latest commit has it: with no half of an append, and with its part of a commit of several files. */
export function* openWhole(
  phase: Phase,
  { given, isLocked }: { given: string; isLocked: boolean },
): Phased<WholeResult> {
  const relative = phase.locator.locate(given);
  refuseOwnFiles(relative);
  const [place, name] = splitPath(relative);
  const folder = phase.folder(place);
  if (!folder) return { kind: 'absent' };
  for (let tries = 0; tries < TRIES; tries++) {
    try {
      const before = refreshAndStat(folder, name, () => phase.refresh(folder));
      const found = ignoring(['EACCES'], () => latestStaging(phase, folder));
      const names = namesOf(found?.listing ?? [], { key: keyOf(phase.share.id, relative), name });
      let length: number | undefined;
      for (const { id } of names.filter(({ suffix }) => suffix === '')) {
        // A commit is acknowledged only once it is in place, so a reader who may not see its plan misses nothing.
        const planned =
          purposeOf(id) === 'member' &&
          ignoring(['EACCES'], () => openPlanned(phase, { folder, name }, found!.staging, id));
        if (planned) return planned;
        if (purposeOf(id) === 'append' && found!.listing.includes(id + COMMITTED))
          length ??= lengthWith({ folder, name }, found!.staging, id, before?.exactIno);
      }

      const opened = yield* openLatest(phase, { path: relative });
      if (opened.kind !== 'file') return opened;
      const { stat } = opened.content;
      // Under the lock no append begins, so only a program that takes no lock can be changing the file.
      if (isLocked && length === undefined) return opened;
      // With no record listed, an append that was under way at the first look has since ended, and made the file longer.
      if (
        before?.exactIno === stat.exactIno &&
        (length === undefined ? isSameContent(before, stat) : length <= stat.size)
      )
        return { ...opened, length: length ?? stat.size };
      closeContent(opened.content);
    } catch (error) {
      if (!isErrno(error, ...GONE)) throw error;
    }
    yield;
  }
  return { kind: 'keeps changing' };
}

/** A committed member is the file's content, even before it has been put in place. */
function openPlanned(phase: Phase, { folder, name }: Entry, staging: Folder, id: string): OpenResult | undefined {
  const plan = findPlan(phase, folder, staging, id, { aborts: false });
  const member = plan?.members.find((each) => each.id === id && splitPath(each.relative)[1] === name);
  if (!member || member.effect === 'keep') return undefined;
  if (member.effect === 'remove') return { kind: 'absent' };
  const content = openContent({ folder: staging, name: id });
  if (!content) throw vanished(id);
  return { kind: 'file', content, companion: undefined, folder: undefined };
}

function lengthWith(
  { folder, name }: Entry,
  staging: Folder,
  id: string,
  inode: string | undefined,
): number | undefined {
  const record = readAppend(staging, id);
  if (!record && !driverOf(staging).statLatest(staging, id)) throw vanished(id);
  const opened = record?.name === name ? driverOf(folder).openLatest(folder, name) : undefined;
  return withDescriptor(opened, (descriptor) => {
    const stat = statOpen(descriptor);
    if (stat.exactIno !== inode) throw vanished(name);
    return isRegular(stat) ? wholeLength(staging, record!, descriptor) : undefined;
  });
}
