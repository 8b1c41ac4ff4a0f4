import { inspectionTimeoutMs } from '../../config/environment.js';
import type { Database } from '../../db/database.js';
import { LimitedFs } from '../../files/fs/limits.js';
import { ShareTree } from '../../files/fs/tree.js';
import { isAbsent } from '../../files/lookups.js';
import { cancel as cancelJobs } from '../../operate/cancel.js';
import * as failures from '../../operate/failures.js';
import { retryMessages } from '../../operate/queues.js';
import { forgetRule, pauseRule, resumeRule } from '../../operate/rules.js';
import { absoluteFrom } from '../../share/paths.js';
import { invalidArgument } from '../../support/errors.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';

interface Flags extends DatabaseFlags {
  rule?: string;
  share?: string;
  force?: boolean;
}

export async function retry(path: string | undefined, flags: Flags & { queue?: string; id?: number }): Promise<void> {
  const { rule, queue, id } = flags;
  if ((queue === undefined) === (path === undefined && rule === undefined) || (id !== undefined && queue === undefined))
    throw invalidArgument('say what to retry', 'Give a PATH, --rule NAME, or --queue NAME with or without --id.');
  if (queue !== undefined) return tell(flags, (database) => retryMessages(database, queue, id));
  return tellAt(path, flags, (database, target) => failures.retry(database, target, flags));
}

export async function dismiss(path: string | undefined, flags: Flags): Promise<void> {
  if (path === undefined && flags.rule === undefined)
    throw invalidArgument('say what to dismiss', 'Give a PATH, or --rule NAME.');
  return tellAt(path, flags, failures.dismiss);
}

export const cancel = (path: string, flags: Flags): Promise<void> => tellAt(path, flags, cancelJobs);

export const pause = (rule: string, flags: Flags): Promise<void> =>
  tell(flags, (database) => pauseRule(database, { rule, shareId: flags.share }));

export const resume = (rule: string, flags: Flags): Promise<void> =>
  tell(flags, (database) => resumeRule(database, { rule, shareId: flags.share }));

export const forget = (rule: string, flags: Flags): Promise<void> =>
  tell(flags, (database) => forgetRule(database, { rule, shareId: flags.share }, flags));

async function tell(flags: Flags, verb: (database: Database) => Promise<string[]>): Promise<void> {
  await say(...(await withDatabase(flags, verb)));
}

/** Runs a verb at a path, on the database of that path's share. */
async function tellAt(
  path: string | undefined,
  flags: Flags,
  verb: (database: Database, target: failures.Target & { path: string }) => Promise<string[]>,
): Promise<void> {
  const { rule } = flags;
  if (path === undefined) return tell(flags, (database) => verb(database, { rule, path: '' }));
  const given = absoluteFrom(process.cwd(), path);
  const tree = await ShareTree.find(new LimitedFs(given, inspectionTimeoutMs()));
  const share = tree.info;
  try {
    const relative = await tree.locate(given);
    const isGone = relative !== '' && (await isAbsent(tree, relative));
    const target = { rule, shareId: share.id, path: relative, isAbsent: isGone };
    await say(...(await withDatabase(flags, (database) => verb(database, target), share)));
  } finally {
    await tree.close();
  }
}
