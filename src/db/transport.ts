import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { homedir } from 'node:os';
import type { ConnectionOptions, SecureVersion } from 'node:tls';
import { PathlockError } from '../support/errors.js';
import type { Server } from './address.js';
import { readIfThere, type Settings } from './settings.js';
import { systemRoots } from './system-roots.js';

// pg cannot go on without TLS when a server has none, as libpq does, so the socket is opened here and handed to it.

/** `if offered` uses TLS unless the server says that it has none. */
export type Encryption = 'required' | 'if offered' | 'none';

const SSL_REQUEST = Buffer.from([0, 0, 0, 8, 4, 210, 22, 47]);
const KEEPALIVE_SECONDS = 10;

/** What to try, in order. The second is for a server whose TLS fails, or whose pg_hba.conf turns down the first. */
export function encryptionsFor({ host, ip }: Server, { sslmode }: Settings): Encryption[] {
  if (sslmode === 'disable' || (host.startsWith('/') && !ip)) return ['none'];
  if (sslmode === undefined) return ['if offered', 'none'];
  return sslmode === 'allow' ? ['none', 'required'] : ['required'];
}

/** Connects `socket`, and resolves to whether the server has agreed to TLS. Destroying it with an error ends the wait. */
export async function connectSocket(
  socket: net.Socket,
  { host, ip, port }: Server,
  settings: Settings,
  encryption: Encryption,
): Promise<boolean> {
  const place = host.startsWith('/') && !ip ? { path: `${host}/.s.PGSQL.${port}` } : { host: ip ?? host, port };
  await once(socket.setNoDelay().connect(place), 'connect');
  socket.setKeepAlive(settings.keepalives !== '0', 1000 * Number(settings.keepalives_idle ?? KEEPALIVE_SECONDS));
  if (encryption === 'none') return false;

  socket.write(SSL_REQUEST);
  await once(socket, 'readable');
  // Bytes that follow the one letter are not protected by TLS, and must not be taken for the server's.
  const answer = String(socket.read());
  if (answer === 'S') return true;
  if (answer !== 'N') throw new Error('the server hung up, or is not PostgreSQL');
  if (encryption === 'required') throw new Error('the server does not support SSL connections');
  return false;
}

export async function startTls(socket: net.Socket, server: Server, settings: Settings): Promise<net.Socket> {
  const secure = (await import('node:tls')).connect({ ...tlsOptions(server, settings), socket });
  // The socket reports its own errors, and pg listens for those of the stream that it is given.
  secure.on('error', () => socket.destroy());
  await once(secure, 'secureConnect');
  return secure;
}

function tlsOptions({ host }: Server, settings: Settings): ConnectionOptions {
  const { sslmode, sslrootcert } = settings;
  const usesSystemRoots = sslrootcert === 'system';
  const ca = usesSystemRoots ? systemRoots() : readCredential(sslrootcert, 'root.crt');
  if (sslmode === 'verify-ca' && !ca) {
    throw new PathlockError('BAD_CONFIG', 'sslmode=verify-ca needs the certificate of your own CA', {
      hint: 'Name it in sslrootcert or PGSSLROOTCERT, or use verify-full.',
    });
  }
  const checksName = usesSystemRoots || ['prefer', 'require', 'verify-full'].includes(sslmode ?? '');
  const cert = readCredential(settings.sslcert, 'postgresql.crt');
  return {
    host,
    ...(settings.sslsni !== '0' && !net.isIP(host) && { servername: host }),
    ca,
    crl: readCredential(settings.sslcrl, 'root.crl'),
    cert,
    key: cert && readCredential(settings.sslkey, 'postgresql.key'),
    passphrase: settings.sslpassword,
    rejectUnauthorized: checksName || (ca !== undefined && sslmode !== 'no-verify'),
    ...(!checksName && { checkServerIdentity: () => undefined }),
    minVersion: settings.ssl_min_protocol_version as SecureVersion | undefined,
    maxVersion: settings.ssl_max_protocol_version as SecureVersion | undefined,
  };
}

/** A file that is named has to be there. libpq's usual one need not be. */
function readCredential(named: string | undefined, usual: string): Buffer | undefined {
  const file = named ?? `${homedir()}/.postgresql/${usual}`;
  if (named === undefined && !fs.existsSync(file)) return undefined;
  const content = readIfThere(file);
  if (content) return content;
  throw new PathlockError('BAD_CONFIG', `there is no file ${file}`, {
    hint: "Correct the path in the database's TLS settings.",
    path: file,
  });
}
