import { NOT_EMPTY } from '../../files/fs/open-folder.js';
import type { ShareTree } from '../../files/fs/tree.js';
import { statItself } from '../../files/lookups.js';
import { hashKey } from '../../share/key.js';
import { relativeTo, splitPath } from '../../share/paths.js';
import { GONE, MAY_NOT, succeeds } from '../../support/errno.js';
import type { RuleContext } from '../context.js';
import { WAITING } from '../jobs.js';
import { knownRules } from '../registry.js';
import { type Chore, queueChore } from './chores.js';

// An empty folder may have been made a moment ago, for an upload that is about to begin. So a folder is removed only if
// the rule has taken a file out of that very inode, and two looks some time apart have found it empty and unchanged.

type Tidy = Chore & { kind: 'tidy' };

const MIN_QUIET_MS = 1000;
/** For a folder that has only pathlock's own folders in it, which go once no late write can come. */
const MAX_LOOKS = 100;

/** Call it once something has left a folder. A folder that any rule watches always stays. */
export function tidyLater(context: RuleContext, path: string, inode: string): Promise<void> | undefined {
  const { rule } = context;
  if (!rule.config.removeEmptyFolders || !relativeTo(rule.published.watch, path)) return undefined;
  return lookAgain(context, { kind: 'tidy', path, inode, looks: 0 }, 100);
}

export async function tidy(context: RuleContext, chore: Tidy): Promise<void> {
  const { share, rule } = context;
  const { path } = chore;
  if (!rule.config.removeEmptyFolders || !relativeTo(rule.published.watch, path)) return;
  const rules = await knownRules(context.database, share.info.id);
  if (rules.some(({ selection }) => selection.watch === path)) return;
  const found = await removeIfStillEmpty(share.tree, chore);
  if (found.kind === 'removed') await tidyLater(context, splitPath(path)[0], found.parentInode);
  if (found.kind === 'empty')
    await lookAgain(context, { ...chore, ctimeMs: found.ctimeMs }, Math.max(rule.config.stableForMs, MIN_QUIET_MS));
  if (found.kind === 'only ours' && chore.looks < MAX_LOOKS) {
    const inMs = Math.max(rule.config.lateWritesMs / 20, MIN_QUIET_MS);
    await lookAgain(context, chore, inMs, `${WAITING} no late write can come`);
  }
}

type TidyResult =
  | { kind: 'removed'; parentInode: string }
  | { kind: 'empty'; ctimeMs: number }
  /** `only ours`: it has nothing but pathlock's own folders in it. */
  | { kind: 'only ours' | 'left' };

/** Removes a folder if it is that inode, is empty, and has the ctime of an earlier look. */
async function removeIfStillEmpty(tree: ShareTree, { path, inode, ctimeMs }: Tidy): Promise<TidyResult> {
  using place = await tree.place(path);
  using folder = await tree.folder(path);
  const { folder: parent, name } = place;
  const latest = folder?.stat.exactIno === inode ? await statItself(folder) : undefined;
  if (!parent || !folder || !latest) return { kind: 'left' };
  const names = await folder.list();
  if (names.length > 0) return { kind: names.every((each) => each.startsWith('.pathlock-')) ? 'only ours' : 'left' };
  if (latest.ctimeMs !== ctimeMs) return { kind: 'empty', ctimeMs: latest.ctimeMs };
  const isRemoved = await succeeds([...GONE, ...NOT_EMPTY, ...MAY_NOT, 'EBUSY'], parent.fs.rmdir(parent.at(name)));
  return isRemoved ? { kind: 'removed', parentInode: parent.stat.exactIno } : { kind: 'left' };
}

function lookAgain({ database, id }: RuleContext, chore: Tidy, inMs: number, reason?: string): Promise<void> {
  const key = hashKey(`${chore.inode}:${chore.path}`);
  return queueChore(database, id, { ...chore, looks: chore.looks + 1 }, { key, inMs, reason });
}
