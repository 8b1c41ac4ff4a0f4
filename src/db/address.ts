import fs from 'node:fs';
import { type DatabaseChoice, type DatabaseSetting, findDatabaseSetting } from '../config/database-setting.js';
import { currentUser, variable } from '../config/environment.js';
import { PathlockError } from '../support/errors.js';
import { PrivateServer } from './private-server.js';
import { type Settings, withEnvironment } from './settings.js';
import { parseUrl } from './url.js';

export interface Server {
  /** A host's name, or the folder of a Unix socket. */
  host: string;
  /** Where to connect in place of `host`, which then only names the server for its certificate and password. */
  ip?: string | undefined;
  port: number;
}

/** Where a database is. */
export interface Address {
  /** To be tried in turn. */
  servers: Server[];
  settings: Settings & { user: string; dbname: string };
  /** Names it in messages, without the password. */
  label: string;
  /** False where it may only be what is left when a variable is missing, as under cron or sudo. */
  isFirstChoice?: boolean;
  privateServer?: PrivateServer;
}

export const HOW_TO_NAME_A_DATABASE =
  'Name the PostgreSQL server that all hosts use, with --database, PATHLOCK_DATABASE_URL or /etc/pathlock/config.yaml.';
/** Where the usual builds of libpq look for a server when no host is named. */
export const USUAL_SOCKET_FOLDER = '/var/run/postgresql';

/** The configured database or, only when none is, this user's private server. */
export async function findAddress(choice: DatabaseChoice): Promise<Address> {
  const setting = await findDatabaseSetting(choice);
  const privateServer = new PrivateServer();
  if (setting && setting.url !== privateServer.url) return addressOf(setting);
  return { ...privateAddress(privateServer), privateServer };
}

export function addressOf({ url, from, isFirstChoice }: DatabaseSetting): Address {
  return { ...addressFrom(withEnvironment(url === undefined ? {} : parseUrl(url, from)), from), isFirstChoice };
}

/** The PG* variables are meant for other servers. */
export function privateAddress({ url }: PrivateServer): Address {
  return addressFrom(parseUrl(url, 'the private server'), 'the private server');
}

function addressFrom(settings: Settings, from: string): Address {
  // A container's uid may have no account.
  const user = settings.user ?? currentUser()?.username ?? variable('USER') ?? 'pathlock';
  const dbname = settings.dbname ?? user;
  const servers = serversOf(settings, from);
  const places = servers.map(({ host, port }) => `${host}:${port}`).join();
  return { servers, settings: { ...settings, user, dbname }, label: `${user}@${places}/${dbname} (from ${from})` };
}

function serversOf({ host, hostaddr, port = '' }: Settings, from: string): Server[] {
  const [ips, ports] = [hostaddr?.split(','), port.split(',')];
  const hosts = host?.split(',') ?? ips ?? [''];
  if (![1, hosts.length].includes(ports.length) || (ips && ips.length !== hosts.length)) {
    throw new PathlockError('BAD_CONFIG', `the hosts, addresses and ports in ${from} do not pair up`, {
      hint: 'Give one port for all hosts, or one for each.',
    });
  }
  if (ports.some((each) => Number(each) > 65535))
    throw new PathlockError('BAD_CONFIG', `the port in ${from} is not valid`, { hint: 'A port goes up to 65535.' });
  return hosts.flatMap((name, index): Server[] => {
    const [ip, port] = [ips?.[index] || undefined, Number((ports[index] ?? ports[0]) || 5432)];
    if (name || ip) return [{ host: name || ip!, ip, port }];
    const sockets = fs.existsSync(`${USUAL_SOCKET_FOLDER}/.s.PGSQL.${port}`) ? [USUAL_SOCKET_FOLDER] : [];
    return [...sockets, 'localhost'].map((usual) => ({ host: usual, port }));
  });
}
