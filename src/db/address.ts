import type { ClientConfig } from 'pg';
import { parse, toClientConfig } from 'pg-connection-string';
import { type DatabaseChoice, type DatabaseSetting, findDatabaseSetting } from '../config/database-setting.js';
import { currentUser, variable } from '../config/environment.js';
import { errnoOf, fileError } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { PrivateServer } from './private-server.js';

/** Where a database is. */
export interface Address {
  client: ClientConfig;
  /** Names it in messages, without the password. */
  label: string;
  privateServer?: PrivateServer;
}

export const HOW_TO_NAME_A_DATABASE =
  'Name the PostgreSQL server that all hosts use, with --database, PATHLOCK_DATABASE_URL or /etc/pathlock/config.yaml.';

/** The configured database or, only when none is, this user's private server. */
export async function findAddress(choice: DatabaseChoice): Promise<Address> {
  const setting = await findDatabaseSetting(choice);
  const privateServer = new PrivateServer();
  if (setting && setting.url !== privateServer.url) return addressOf(setting);
  return { ...addressOf({ from: 'the private server', url: privateServer.url }), privateServer };
}

function addressOf(setting: DatabaseSetting): Address {
  const client = setting.url === undefined ? {} : parseUrl(setting.url, setting.from);
  // pg looks only at $USER, which cron and containers leave unset.
  client.user ||= variable('PGUSER') ?? variable('USER') ?? currentUser()?.username ?? 'pathlock';
  const host = client.host || (variable('PGHOST') ?? 'localhost');
  const port = client.port || (variable('PGPORT') ?? 5432);
  const name = client.database || (variable('PGDATABASE') ?? client.user);
  return { client, label: `${client.user}@${host}:${port}/${name} (from ${setting.from})` };
}

/** No message here quotes the URL: it may hold a password. */
export function parseUrl(url: string, from: string): ClientConfig {
  const malformed = new PathlockError('BAD_CONFIG', `the database in ${from} is not a valid PostgreSQL URL`, {
    hint: 'Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? # or % in the password percent-encoded.',
  });
  // An @ after the host means that a password has spilled into the parts that messages show.
  if (!/^postgres(ql)?:\/\/[^/?#]*([/?#][^@]*)?$/i.test(url)) throw malformed;
  try {
    // pg means verify-full by these modes too, and prints a warning to say so.
    return toClientConfig(parse(url.replace(/(?<=[?&]sslmode=)(prefer|require)(?=&|$)/, 'verify-full')));
  } catch (error) {
    throw errnoOf(error) ? fileError('BAD_CONFIG', 'read', (error as { path: string }).path, error) : malformed;
  }
}
