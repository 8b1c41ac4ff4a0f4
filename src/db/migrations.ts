import { schema1 } from './schema/1.js';
import { schema2 } from './schema/2.js';
import { schema3 } from './schema/3.js';
import { schema4 } from './schema/4.js';
import { schema5 } from './schema/5.js';
import { schema6 } from './schema/6.js';
import type { Session } from './session.js';

/** The first halves of two-part advisory locks, a key space that path keys cannot reach. */
export const LOCK_CLASS = { migration: 0x706c6b31, claimant: 0x706c6b32, poolerProbe: 0x706c6b33 };

/**
 * Released entries never change. One that earlier releases cannot work with also raises `meta.oldest_client`;
 * without that, they carry on beside it while hosts are upgraded.
 */
const migrations = [schema1, schema2, schema3, schema4, schema5, schema6];

export const SCHEMA_VERSION = migrations.length;

/** Brings the schema up to date in one transaction. Of several hosts at once, one does the work. */
export async function migrate(session: Session, steps: string[] = migrations): Promise<void> {
  await session.query('begin; set local lock_timeout = 0');
  await session.block('select pg_advisory_xact_lock($1, 0)', [LOCK_CLASS.migration]);
  // These read the catalogs as tables: a cached look-up might not yet show what the lock's last holder created.
  const [found] = await session.query<{ schema: boolean; meta: boolean }>(
    `select exists (select from pg_namespace where nspname = 'pathlock') as schema,
            exists (select from pg_tables where schemaname = 'pathlock' and tablename = 'meta') as meta`,
  );
  // An administrator may have made the schema for a role that may not.
  if (!found?.schema) await session.query('create schema pathlock');
  const [meta] = found?.meta ? await session.query<{ version: number }>('select version from pathlock.meta') : [];
  for (const step of steps.slice(meta?.version ?? 0)) await session.block(step);
  await session.query('update pathlock.meta set version = $1 where version < $1', [steps.length]);
  await session.query('commit');
}
