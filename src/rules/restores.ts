import type { Database } from '../db/database.js';
import type { Content } from '../files/content.js';
import type { RewriteContext } from '../files/edit.js';
import type { OpenShare } from '../files/open-share.js';
import { openLatest } from '../files/read.js';
import { STAMP_FILE } from '../share/paths.js';
import { pauseForRestoreSql } from './registry.js';

// This file owns the table `stamps`. A rule's history is in the database and its effects are in the share, so if either
// goes back to a backup, rules would repeat or skip work. To notice that, agents count up a stamp in three steps: first
// `begun` in the database, then a file in the share, and then `written`. So written ≤ file ≤ begun, until a restore.

const MAX_STAMP_BYTES = 100;
const LOCK_TIMEOUT_MS = 10_000;

/** Which of the two has gone back. */
export type Restored = 'share' | 'database';

/** Pauses the share's rules if the share or the database has been restored. Gives false if it could not tell. */
export async function checkStamp(share: OpenShare): Promise<boolean> {
  const written = await readWritten(share);
  using place = await share.tree.place(STAMP_FILE);
  const opened = await openLatest(share.tree, place);
  if (opened.kind === 'interrupted') return false;
  const content = opened.kind === 'file' ? opened.content : undefined;
  await compare(share, written, await parseStamp(share, content).finally(() => content?.close()), { begins: false });
  return true;
}

/** Makes every backup that has been taken until now recognisable as an earlier state. It checks the stamp first. */
export async function advanceStamp(share: OpenShare): Promise<void> {
  const { database, info, editor } = share;
  const written = await readWritten(share);
  let next = 0;
  const apply = async ({ base, write }: RewriteContext): Promise<boolean> => {
    next = await compare(share, written, await parseStamp(share, base), { begins: true });
    await write(Buffer.from(`${info.databaseId} ${next}\n`));
    return true;
  };
  const options = { fromRule: true, makeFolder: true, timeout: LOCK_TIMEOUT_MS };
  await editor.edit(STAMP_FILE, { kind: 'rewrite', apply }, options);
  await database.query('update pathlock.stamps set written = greatest(written, $2) where share_id = $1', [
    info.id,
    next,
  ]);
}

/** This has to be read before the file, and `begun` after it, or another agent's advance would look like a restore. */
async function readWritten({ database, info }: OpenShare): Promise<number> {
  const text = 'select written::float8 from pathlock.stamps where share_id = $1';
  return (await database.query<{ written: number }>(text, [info.id]))[0]?.written ?? (await addRow(database, info.id));
}

async function addRow(database: Database, shareId: string): Promise<0> {
  await database.query('insert into pathlock.stamps (share_id) values ($1) on conflict do nothing', [shareId]);
  return 0;
}

/** A stamp from before `pathlock init --rebind` says nothing about this database. */
async function parseStamp({ info }: OpenShare, content: Content | undefined): Promise<number> {
  const text = content ? String(await content.slice(0, Math.min(content.stat.size, MAX_STAMP_BYTES))) : '';
  const [, databaseId, stamp] = /^(\S+) (\d{1,15})\n$/.exec(text) ?? [];
  return databaseId === info.databaseId ? Number(stamp) : 0;
}

/** The statement that pauses the rules also accepts the file's stamp, so that a restore pauses them once. Gives `begun`. */
async function compare(
  { database, info }: OpenShare,
  written: number,
  stamp: number,
  { begins }: { begins: boolean },
): Promise<number> {
  const text = `
    with verdict as (
      select case when $3 > begun then 'database' when $3 < least($2::bigint, written) then 'share' end as restored
      from pathlock.stamps where share_id = $1 for update
    ), paused as (${pauseForRestoreSql('$1', '(table verdict)')})
    update pathlock.stamps
    set begun = greatest(begun, $3) + $4::int, written = case when restored is null then written else $3 end
    from verdict where share_id = $1 and (restored is not null or $4 > 0) returning begun::float8`;
  const [row] = await database.query<{ begun: number }>(text, [info.id, written, stamp, Number(begins)]);
  return row?.begun ?? stamp;
}
