import fs from 'node:fs';
import path from 'node:path';
import { PathlockError } from '../support/errors.js';
import { DEFAULT_CONFIG_FILE, variable } from './environment.js';
import { expandVariables } from './variables.js';

export interface DatabaseChoice {
  /** A connection URL. */
  database?: string | undefined;
  /** A config file whose `database` or `databaseFile` gives one. */
  config?: string | undefined;
}

export interface DatabaseSetting {
  from: string;
  /** Missing for the PG* variables. */
  url?: string;
  isFirstChoice?: true;
}
type Source = () => DatabaseSetting | undefined | Promise<DatabaseSetting | undefined>;

/** The name under which systemd's `LoadCredential=` or `LoadCredentialEncrypted=` can supply the URL. */
const CREDENTIAL = 'pathlock.database';
const NAMING_VARIABLES = ['PGHOST', 'PGHOSTADDR', 'PGPORT', 'PGDATABASE', 'PGUSER', 'PGSERVICE'];

/** The database that the user has named, if any. The first source that names one wins. */
export async function findDatabaseSetting(choice: DatabaseChoice): Promise<DatabaseSetting | undefined> {
  for (const source of databaseSources(choice)) {
    const setting = await source();
    if (setting) return setting;
  }
  return undefined;
}

/** Every place where a database can be named, in order of precedence. */
export function databaseSources({ database, config }: DatabaseChoice): Source[] {
  const url = variable('PATHLOCK_DATABASE_URL');
  const usualConfig = variable('PATHLOCK_CONFIG') ?? (fs.existsSync(DEFAULT_CONFIG_FILE) && DEFAULT_CONFIG_FILE);
  return [
    () =>
      database === undefined ? undefined : { from: 'the database option', url: database.trim(), isFirstChoice: true },
    () => (url ? { from: 'PATHLOCK_DATABASE_URL', url, isFirstChoice: true } : undefined),
    fromCredential,
    ...[config, usualConfig].map((file) => () => (file ? fromConfigFile(file) : undefined)),
    () => (NAMING_VARIABLES.some(variable) ? { from: 'the PG* variables' } : undefined),
  ];
}

async function fromCredential(): Promise<DatabaseSetting | undefined> {
  const credentials = variable('CREDENTIALS_DIRECTORY');
  const credential = credentials && path.join(credentials, CREDENTIAL);
  const supplied = credential && fs.existsSync(credential) ? await fromUrlFile(credential) : undefined;
  // The systemd unit supplies a blank credential when there is no file, and that names no database.
  return supplied?.url ? supplied : undefined;
}

/** Reads these two keys only, so that a mistake in a rule does not stop every cron job on the host. */
async function fromConfigFile(file: string): Promise<DatabaseSetting | undefined> {
  const yaml = (await import('./yaml-file.js')).readYamlFile(file);
  const { database, databaseFile } = (yaml.value ?? {}) as Record<string, unknown>;
  if (!database && !databaseFile) return undefined;
  const expanded = (key: string, text: string): string => {
    const result = expandVariables(text.trim());
    if (typeof result === 'string') return result;
    const hint = 'Cron, sudo and systemd do not pass on the variables of your shell.';
    throw new PathlockError('BAD_CONFIG', `${yaml.locate([key])}: ${key}: ${result.mistake}`, { hint, path: file });
  };
  if (typeof database === 'string' && !databaseFile) return { from: file, url: expanded('database', database) };
  if (typeof databaseFile === 'string' && !database) {
    return fromUrlFile(path.resolve(path.dirname(file), expanded('databaseFile', databaseFile)));
  }
  throw new PathlockError('BAD_CONFIG', `${yaml.locate(['database'])}: the database is not given as one text`, {
    hint: 'Set either database to a URL, or databaseFile to a file that holds one.',
    path: file,
  });
}

async function fromUrlFile(file: string): Promise<DatabaseSetting> {
  return { from: file, url: (await import('./yaml-file.js')).readText(file).trim() };
}
