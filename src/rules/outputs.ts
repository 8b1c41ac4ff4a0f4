import type { Disposal } from '../config/config.js';
import type { Database } from '../db/database.js';
import { hashKey, keyNumber, keyOf } from '../share/key.js';

// Which source each output was made from. This file owns the table `outputs`.

/** A yearly delivery still finds its record, and that of where its last source went. */
export const KEEP_OUTPUTS_DAYS = 400;

/** Paths are share-relative. */
export interface Origin {
  shareId: string;
  source: string;
  /** The output's path as the rule names it. */
  wanted: string;
}

export interface Made {
  lineage: string;
  sourceDigest: string;
  /** What the rule does with its sources. */
  sourceFate: Disposal['kind'];
}

export interface Claims {
  /** What this source has last published at the path. */
  own: (Made & { digests: string[]; at: Date }) | undefined;
  /** Whether another source has published there. */
  hasOthers: boolean;
}

/** A source is told by its exact name. Outputs whose names differ only in case may be one file. */
function keysOf({ shareId, source }: Origin, path: string): unknown[] {
  return [shareId, keyNumber(keyOf(shareId, path)), keyNumber(hashKey(source))];
}

/** With `digest`, only the sources that have published that content count as others. */
export async function readClaims(database: Database, origin: Origin, path: string, digest?: string): Promise<Claims> {
  const text = `
    select lineage, source_digest as "sourceDigest", source_fate as "sourceFate", to_json(digests) as digests, at,
      exists (select from pathlock.outputs where share_id = $1 and path_key = $2 and source_key <> $3
              and ($4::text is null or $4 = any(digests))) as "hasOthers"
    from (select) as always left join pathlock.outputs on share_id = $1 and path_key = $2 and source_key = $3`;
  const values = [...keysOf(origin, path), digest];
  const [row] = await database.query<NonNullable<Claims['own']> & { hasOthers: boolean }>(
    { name: 'read claims', text },
    values,
  );
  return { own: row!.lineage ? row : undefined, hasOthers: row!.hasOthers };
}

/** The numbered path that a source's latest output got, if any. */
export async function findOtherPlace(
  database: Database,
  { shareId, source, wanted }: Origin,
): Promise<string | undefined> {
  const text = `
    select path from pathlock.outputs where share_id = $1 and source_key = $2 and wanted = $3 and path <> wanted
    order by at desc limit 1`;
  return (await database.query<{ path: string }>(text, [shareId, keyNumber(hashKey(source)), wanted]))[0]?.path;
}

/** Call before the commit's intent is recorded, which waits for the disk. */
export async function recordOutput(
  database: Database,
  origin: Origin,
  path: string,
  made: Made,
  digest: string,
): Promise<void> {
  const text = `
    insert into pathlock.outputs as old values ($1, $2, $3, $4, $5, $6, $7, $8, array[$9])
    on conflict (share_id, path_key, source_key) do update
    set path = $4, wanted = $5, lineage = $6, source_digest = $7, source_fate = $8, at = now(),
        digests = case when old.digests[1] = $9 then old.digests else array[$9, old.digests[1]] end
    returning set_config('synchronous_commit', 'off', true)`;
  const values = [
    ...keysOf(origin, path),
    path,
    origin.wanted,
    made.lineage,
    made.sourceDigest,
    made.sourceFate,
    digest,
  ];
  await database.query({ name: 'record output', text }, values);
}

export async function pruneOutputs(database: Database): Promise<void> {
  await database.query(`delete from pathlock.outputs where at < now() - interval '${KEEP_OUTPUTS_DAYS} days'`);
}
