import fs from 'node:fs';
import path from 'node:path';
import { PathlockError } from '../support/errors.js';
import { DEFAULT_CONFIG_FILE, variable } from './environment.js';

export interface DatabaseChoice {
  /** A connection URL. */
  database?: string | undefined;
  /** A config file whose `database` or `databaseFile` gives one. */
  config?: string | undefined;
}

export type DatabaseSetting = { from: string; url: string } | { from: 'the PG* variables'; url?: undefined };

/** The name under which systemd's `LoadCredential=` or `LoadCredentialEncrypted=` can supply the URL. */
const CREDENTIAL = 'pathlock.database';

/** The database that the user has named, if any. The first source that names one wins. */
export async function findDatabaseSetting({ database, config }: DatabaseChoice): Promise<DatabaseSetting | undefined> {
  if (database !== undefined) return { from: 'the database option', url: database.trim() };
  const url = variable('PATHLOCK_DATABASE_URL');
  if (url) return { from: 'PATHLOCK_DATABASE_URL', url };

  const credentials = variable('CREDENTIALS_DIRECTORY');
  const credential = credentials && path.join(credentials, CREDENTIAL);
  const supplied = credential && fs.existsSync(credential) ? await fromUrlFile(credential) : undefined;
  // The unit falls back to a blank one.
  if (supplied?.url) return supplied;

  const named = [config, variable('PATHLOCK_CONFIG') ?? (fs.existsSync(DEFAULT_CONFIG_FILE) && DEFAULT_CONFIG_FILE)];
  for (const file of named) {
    const setting = file && (await fromConfigFile(file));
    if (setting) return setting;
  }
  return ['PGHOST', 'PGPORT', 'PGDATABASE', 'PGUSER'].some(variable) ? { from: 'the PG* variables' } : undefined;
}

/** Reads these two keys only, so that a mistake in a rule does not stop every cron job on the host. */
async function fromConfigFile(file: string): Promise<DatabaseSetting | undefined> {
  const yaml = (await import('./yaml-file.js')).readYamlFile(file);
  const { database, databaseFile } = (yaml.value ?? {}) as Record<string, unknown>;
  if (!database && !databaseFile) return undefined;
  if (typeof database === 'string' && !databaseFile) return { from: file, url: database.trim() };
  if (typeof databaseFile === 'string' && !database) {
    return fromUrlFile(path.resolve(path.dirname(file), databaseFile.trim()));
  }
  throw new PathlockError('BAD_CONFIG', `${yaml.locate(['database'])}: the database is not given as one text`, {
    hint: 'Set either database to a URL, or databaseFile to a file that holds one.',
    path: file,
  });
}

async function fromUrlFile(file: string): Promise<DatabaseSetting> {
  return { from: file, url: (await import('./yaml-file.js')).readText(file).trim() };
}
