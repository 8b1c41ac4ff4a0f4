import { isRegular, isSameContent } from '../share/file-stat.js';
import { keyOf } from '../share/key.js';
import { refuseOwnFiles, splitPath } from '../share/paths.js';
import { allowing, GONE, isErrno, vanished } from '../support/errno.js';
import { Content } from './content.js';
import type { Entry, Folder } from './fs/folder.js';
import type { ShareTree } from './fs/tree.js';
import { readAppend, wholeLength } from './protocol/append.js';
import { COMMITTED, namesOf, purposeOf } from './protocol/layout.js';
import { findPlan, isOnBase, isToBeRemoved } from './protocol/members.js';
import { latestStaging } from './protocol/staging.js';
import { openLatest, type OpenResult } from './read.js';

// Reading without a lock while appends or commits of several files may be unfinished. A reader finishes nothing, and so
// needs no right to write.

/** Only the first `length` bytes of the content count. */
export type WholeResult = (OpenResult & { length?: number }) | { kind: 'keeps changing' };

const TRIES = 20;

/** Opens a file as the latest commit has it: with no half of an append, and with its part of a commit of several files. */
export async function openWhole(
  tree: ShareTree,
  given: string,
  { isLocked }: { isLocked: boolean },
): Promise<WholeResult> {
  using place = await tree.resolve(given);
  const { relative, folder, name } = place;
  refuseOwnFiles(relative);
  if (!folder) return { kind: 'absent' };
  for (let tries = 0; tries < TRIES; tries++) {
    try {
      const before = await folder.lookUp(name);
      using found = await allowing(['EACCES'], latestStaging(folder));
      const names = namesOf(found?.listing ?? [], { key: keyOf(tree.info.id, relative), name });
      let length: number | undefined;
      for (const { id } of names.filter(({ suffix }) => suffix === '')) {
        // A commit is acknowledged only once it is in place, so a reader who may not see its plan misses nothing.
        const planned =
          purposeOf(id) === 'member' &&
          (await allowing(['EACCES'], openPlanned(tree, { folder, name }, found!.staging, id)));
        if (planned) return planned;
        if (purposeOf(id) === 'append' && found!.listing.includes(id + COMMITTED))
          length ??= await lengthWith({ folder, name }, found!.staging, id, before?.exactIno);
      }

      const opened = await openLatest(tree, place);
      if (opened.kind !== 'file') return opened;
      const { stat } = opened.content;
      // Under the lock no append begins, so only a program that takes no lock can be changing the file.
      if (isLocked && length === undefined) return opened;
      // With no record listed, an append that was under way at the first look has since ended, and made the file longer.
      const isWhole = before && (length === undefined ? isSameContent(before, stat) : length <= stat.size);
      if (isWhole && before.exactIno === stat.exactIno) return { ...opened, length: length ?? stat.size };
      await opened.content.close();
    } catch (error) {
      if (!isErrno(error, ...GONE)) throw error;
    }
  }
  return { kind: 'keeps changing' };
}

/** A committed member is the file's content, even before it has been put in place. Gives nothing if the file itself is. */
async function openPlanned(
  tree: ShareTree,
  { folder, name }: Entry,
  staging: Folder,
  id: string,
): Promise<OpenResult | undefined> {
  const plan = await findPlan(tree, folder, staging, id);
  const member = plan?.members.find((each) => each.id === id && splitPath(each.relative)[1] === name);
  if (!member || member.effect === 'keep') return undefined;
  const target = await folder.lookUp(name);
  if (member.effect === 'remove') return isToBeRemoved(member, target) ? { kind: 'absent' } : undefined;
  if (!(await isOnBase(member, staging, target))) return undefined;
  const content = await Content.open({ folder: staging, name: id });
  if (!content) throw vanished(id);
  return { kind: 'file', content };
}

async function lengthWith(
  { folder, name }: Entry,
  staging: Folder,
  id: string,
  inode: string | undefined,
): Promise<number | undefined> {
  const record = await readAppend(staging, id);
  if (!record && !(await staging.statLatest(id))) throw vanished(id);
  await using file = record?.name === name ? await folder.openLatest(name) : undefined;
  const stat = await file?.stat();
  if (stat && stat.exactIno !== inode) throw vanished(name);
  return stat && isRegular(stat) ? await wholeLength(staging, record!, { folder, file: file!, stat }) : undefined;
}
