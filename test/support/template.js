// Copying a database that has the schema costs less than making an empty one and migrating it.
import { randomUUID } from 'node:crypto';
import pg from 'pg';
import { Database } from '../../dist/db/database.js';
import { ignore } from '../../dist/support/async.js';
import { appUrl, createDatabase, MEMORY_FOLDER, sql } from './cluster.js';

const TEMPLATE = 'with_schema';

/** Resolves to the options of CREATE DATABASE that copy it. */
export async function createTemplate(adminUrl) {
  const database = await Database.find({ database: await createDatabase(adminUrl, TEMPLATE) });
  await database.id().finally(() => database.close());
  const [{ server_version_num: version }] = await sql(adminUrl, 'show server_version_num');
  // From PostgreSQL 15 on, the default is to pass every page through the WAL, which is quicker only on a disk.
  return `template ${TEMPLATE} ${MEMORY_FOLDER && Number(version) >= 150_000 ? 'strategy file_copy' : ''}`;
}

/** Copies the template for one worker's tests, on connections that it keeps between them. */
export class TemplateCopier {
  #adminUrl;
  #options;
  #pool;

  constructor(adminUrl, options) {
    this.#adminUrl = adminUrl;
    this.#options = options;
    this.#pool = new pg.Pool({ connectionString: adminUrl, allowExitOnIdle: true }).on('error', ignore);
  }

  /** Resolves to the URL of a copy, the new id that it has been given, and the way to drop it. */
  async copy(name) {
    const [url, id] = [appUrl(this.#adminUrl, name), randomUUID()];
    await this.#pool.query(`create database ${name} owner app ${this.#options}`);
    await sql(url, 'update pathlock.meta set id = $1', [id]);
    // Nobody waits for the drop: it waits for every backend of the server, even one that another test has blocked.
    const drop = () => void this.#pool.query(`drop database ${name} with (force)`).catch(ignore);
    return { url, id, drop };
  }
}
