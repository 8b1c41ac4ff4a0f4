import type { Database } from '../../db/database.js';
import type { RetiredFile } from '../../files/protocol/retire.js';
import { Batcher } from '../../support/batcher.js';
import type { HistorySnapshot } from '../history/row.js';
import type { Outline } from '../version.js';

// This file owns the table `retired_files`.

/** This is a format. */
export interface RetiredDetails extends Omit<RetiredFile, 'path'> {
  /** Of the content that was handled. */
  digest: string;
  outline?: Outline | undefined;
  /** Whether it had another name then. */
  wasLinked: boolean;
  /** Where it was moved to, and its ready marker. */
  archivedAs?: string | undefined;
  archivedMarker?: string | undefined;
  /** The note beside it, if it was set aside as a failure. */
  note?: string | undefined;
  /** What the rules knew of it, so that they do only what its late writes call for. */
  memories?: HistorySnapshot[] | undefined;
  /** For a file that was replaced: how long it is looked at after each change. */
  windowMs?: number;
  /** Why the last look after its time was up could not delete it. */
  failure?: string;
}

export interface Retirement {
  id: string;
  path: string;
  file: RetiredDetails;
  /** How much longer it is looked at. */
  forMs: number;
  /** For a file that a rule replaces: the digests of its content and of what takes its place. */
  rewrite?: [from: string, to: string];
}

export interface RetiredRow extends Pick<Retirement, 'id' | 'path' | 'file'> {
  ruleId: number;
  inode: string;
  retiredAt: Date;
  rewrites: string[];
  isExpired: boolean;
  /** Another row stands for the same inode, and sees to its late writes. */
  isPassive: boolean;
}

const FIRST_LOOK = `interval '1 s'`;
const LONGEST_GAP = `interval '2 min'`;
export const LOOKS_AT_ONCE = 500;

// The statement that follows this one, in the history, waits for the disk.
const NOTE = {
  name: 'note retired',
  text: `
    with given as (
      select *, now() + "forMs" * interval '1 ms' as until
      from json_to_recordset($3) as given (id text, path text, file jsonb, "forMs" float8, rewrite text[])
    ), rewritten as (
      update pathlock.retired_files as old set rewrites = old.rewrites || rewrite[2] from given
      where rewrite is not null and share_id = $1 and old.path = given.path collate "C" and rewrites <> '{}' and rewrite[1] = any(rewrites))
    insert into pathlock.retired_files (id, share_id, rule_id, path, inode, file, rewrites, until, look_at)
    select id, $1, $2, path, coalesce(file->'stat'->>'exactIno', file->'stat'->>'ino'), file, coalesce(rewrite[2:], '{}'), until,
      least(now() + ${FIRST_LOOK}, until) from given
    on conflict (id) do nothing returning set_config('synchronous_commit', 'off', true)`,
};

/** Notes the files that one rule retires. */
export function retirementsOf(database: Database, shareId: string, ruleId: number): Batcher<Retirement> {
  return new Batcher(async (batch) => void (await database.query(NOTE, [shareId, ruleId, JSON.stringify(batch)])));
}

const COLUMNS = `id, rule_id as "ruleId", path, inode, retired_at as "retiredAt", file, to_json(rewrites) as rewrites, until <= now() as "isExpired", is_passive as "isPassive"`;

/** Takes the files that are due for a look. Most late writes come soon, so the gap grows with a file's age. */
export function takeDue(database: Database, shareId: string): Promise<RetiredRow[]> {
  const text = `
    update pathlock.retired_files
    set look_at = least(now() + least(greatest((now() - retired_at) * 2, ${FIRST_LOOK}), ${LONGEST_GAP}), case when until > now() then until end)
    where ctid = any(array(
      select ctid from pathlock.retired_files where share_id = $1 and look_at <= now()
      order by look_at limit ${LOOKS_AT_ONCE} for update skip locked))
    returning ${COLUMNS}, set_config('synchronous_commit', 'off', true)`;
  return database.query({ name: 'take due retired', text }, [shareId]);
}

export async function makeAllDue(database: Database, shareId: string): Promise<void> {
  await database.query('update pathlock.retired_files set look_at = now() where share_id = $1', [shareId]);
}

export async function readRetired(database: Database, id: string): Promise<RetiredRow | undefined> {
  return (await database.query<RetiredRow>(`select ${COLUMNS} from pathlock.retired_files where id = $1`, [id]))[0];
}

export function readSameInode(database: Database, shareId: string, inode: string): Promise<RetiredRow[]> {
  const text = `select ${COLUMNS} from pathlock.retired_files where share_id = $1 and inode = $2`;
  return database.query(text, [shareId, inode]);
}

/** For a file that a rule has replaced: the row of what took its place, if that has been removed since. */
export async function findReplacement(
  database: Database,
  shareId: string,
  row: RetiredRow,
): Promise<RetiredRow | undefined> {
  const text = `
    select ${COLUMNS} from pathlock.retired_files
    where share_id = $1 and path = $2 and retired_at > $3 and rewrites = '{}' and file->>'digest' = any($4)
    order by retired_at limit 1`;
  return (await database.query<RetiredRow>(text, [shareId, row.path, row.retiredAt, row.rewrites]))[0];
}

/** A condition that holds while the row with a certain id exists. */
export const isRetiredSql = (id: string): string => `exists (select from pathlock.retired_files where id = ${id})`;

export async function forgetRetired(database: Database, ids: string[]): Promise<void> {
  if (ids.length > 0) await database.query('delete from pathlock.retired_files where id = any($1)', [ids]);
}

export async function noteUndeletable(database: Database, id: string, failure: string): Promise<void> {
  const text = `update pathlock.retired_files set file = file || jsonb_build_object('failure', $2::text) where id = $1`;
  await database.query(text, [id, failure]);
}

/** For each rule that has retired files which outlast their time: their number, and one of them. */
export function listUndeletable(
  database: Database,
): Promise<{ ruleId: number; count: number; place: string; failure: string }[]> {
  return database.query(`
    select distinct on (rule_id) rule_id as "ruleId", (count(*) over (partition by rule_id))::int as count,
      file->>'place' as place, file->>'failure' as failure
    from pathlock.retired_files where file ? 'failure' order by rule_id, retired_at`);
}

export async function updateRetired(database: Database, row: RetiredRow, forMs = 0): Promise<void> {
  await database.query(
    `update pathlock.retired_files
     set path = $2, file = $3, rewrites = array(select distinct unnest(rewrites || $4::text[])),
         until = greatest(until, now() + $5 * interval '1 ms'), look_at = now() + ${FIRST_LOOK}
     where id = $1`,
    [row.id, row.path, row.file, row.rewrites, forMs],
  );
}

// One inode has several rows if a rule has had it twice, or has moved it into the folder of another rule.
const SAME_INODE = '(other.share_id, other.inode) = (own.share_id, own.inode) and other.id <> own.id';
const CAME_FROM_ANOTHER_RULE = `exists (select from pathlock.retired_files as other where ${SAME_INODE} and other.file->>'archivedAs' = own.path)`;

/**
 * - `outdated`: the rule has had a later version of the inode.
 * - `downstream`: another rule moved it here, and will do so again once it has handled the late writes itself.
 */
export async function findRole(database: Database, id: string): Promise<'own' | 'outdated' | 'downstream'> {
  const [row] = await database.query<{ role: 'own' | 'outdated' | 'downstream' }>(
    `select case
       when exists (select from pathlock.retired_files as other where ${SAME_INODE} and other.rule_id = own.rule_id
                    and other.file->'folderIno' = own.file->'folderIno' and other.retired_at > own.retired_at) then 'outdated'
       when is_passive or ${CAME_FROM_ANOTHER_RULE} then 'downstream' else 'own' end as role
     from pathlock.retired_files as own where id = $1`,
    [id],
  );
  return row?.role ?? 'own';
}

/** Tells the rules downstream of a file that it will come to them again. */
export async function makeDownstreamPassive(database: Database, shareId: string, inode: string): Promise<void> {
  await database.query(
    `update pathlock.retired_files as own set is_passive = true where share_id = $1 and inode = $2 and ${CAME_FROM_ANOTHER_RULE}`,
    [shareId, inode],
  );
}

/** The row of a file that is due to come to a rule again. If a rule on the way rewrites it, only its path is the same. */
export async function findPassive(
  database: Database,
  { ruleId, inode, path }: { ruleId: number; inode: string; path: string },
): Promise<RetiredRow | undefined> {
  const text = `
    select ${COLUMNS} from pathlock.retired_files
    where rule_id = $1 and is_passive and (inode = $2 or path = $3) and file ? 'memories' order by retired_at desc limit 1`;
  return (await database.query<RetiredRow>({ name: 'find passive', text }, [ruleId, inode, path]))[0];
}
