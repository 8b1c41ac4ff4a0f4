import net from 'node:net';
import { hostname } from 'node:os';
import pg from 'pg';
import { ignore, onAbort } from '../support/async.js';
import { missingInternal, PathlockError } from '../support/errors.js';
import { type Address, type Server, USUAL_SOCKET_FOLDER } from './address.js';
import { connectError, sqlState } from './errors.js';
import { passwordFromFile } from './password-file.js';
import { connectSocket, type Encryption, encryptionsFor, startTls } from './transport.js';

/** A pg client that has logged in, and the socket beneath it and any TLS. */
export interface Link {
  client: pg.Client;
  socket: net.Socket;
}

export const CONNECT_TIMEOUT_MS = 8000;
const NOT_IN_PG_HBA = '28000';

const { BOOL, INT2, INT4, OID, FLOAT4, FLOAT8, JSON: JSON_TEXT, JSONB, TIMESTAMPTZ } = pg.types.builtins;
/** pg's own parsers are global, and an application may have changed them. Any other type stays text. */
const PARSERS = new Map<number, (text: string) => unknown>([
  [BOOL, (text) => text === 't'],
  ...[INT2, INT4, OID, FLOAT4, FLOAT8].map((type) => [type, Number] as const),
  ...[JSON_TEXT, JSONB].map((type) => [type, JSON.parse] as const),
  [TIMESTAMPTZ, (text) => new Date(text)],
]);

export async function openLink(address: Address, server: Server, signal?: AbortSignal): Promise<Link> {
  const { settings, label } = address;
  const timeoutMs = settings.connect_timeout ? 1000 * Number(settings.connect_timeout) : CONNECT_TIMEOUT_MS;
  let firstFailure: unknown;
  for (const encryption of encryptionsFor(server, settings)) {
    signal?.throwIfAborted();
    const socket = new net.Socket().on('error', ignore);
    const timer = timeoutMs > 0 ? setTimeout(() => socket.destroy(new Error('timeout expired')), timeoutMs) : undefined;
    const stopListening = onAbort(signal, () => socket.destroy(signal?.reason as Error));
    let otherWayMayWork = false;
    try {
      const isEncrypted = await connectSocket(socket, server, settings, encryption);
      otherWayMayWork = isEncrypted;
      const stream = isEncrypted ? await startTls(socket, server, settings) : socket;
      const client = await logIn(address, server, stream, isEncrypted).catch((error: unknown) => {
        otherWayMayWork = sqlState(error) === NOT_IN_PG_HBA && wasFirstChoice(encryption, isEncrypted);
        throw error;
      });
      return { client, socket };
    } catch (error) {
      socket.destroy();
      // A second try that gets past pg_hba.conf has the more telling error.
      if (firstFailure === undefined || sqlState(error) !== NOT_IN_PG_HBA) firstFailure = error;
      if (!otherWayMayWork || error instanceof PathlockError) break;
    } finally {
      clearTimeout(timer);
      stopListening();
    }
  }
  throw connectError(label, firstFailure);
}

function wasFirstChoice(encryption: Encryption, isEncrypted: boolean): boolean {
  return isEncrypted || encryption === 'none';
}

async function logIn(address: Address, server: Server, stream: net.Socket, isEncrypted: boolean): Promise<pg.Client> {
  const { settings, label } = address;
  const binding = { isOffered: false, isProved: false };
  const assertBinding = (holds: boolean): void => {
    if (holds || settings.channel_binding !== 'require') return;
    throw new PathlockError('BAD_CONFIG', `the database ${label} did not use channel binding, which is required`, {
      hint: 'That needs TLS, and scram-sha-256 in pg_hba.conf.',
    });
  };
  const client = new pg.Client({
    user: settings.user,
    database: settings.dbname,
    // Given nothing, pg would read PGOPTIONS itself.
    options: settings.options ?? (process.env.PGOPTIONS && ' '),
    // `status` reads the pid and the host from this.
    application_name: [`pathlock:${process.pid}:${hostname()}`, settings.application_name].filter(Boolean).join(' '),
    password: () => (assertBinding(binding.isOffered), settings.password ?? findPassword(address, server)),
    enableChannelBinding: isEncrypted && settings.channel_binding !== 'disable',
    types: { getTypeParser: (type: number) => PARSERS.get(type) ?? String },
    pipeline: true,
    ssl: false,
    // pg asks its stream to connect, and this one has.
    stream: () => Object.assign(stream, { connect: () => process.nextTick(() => stream.emit('connect')) }),
  }).on('error', ignore);
  if (!client.pipeline) throw missingInternal("pg's pipeline mode");
  // If pg stops sending these events, a connection that requires binding is refused.
  client.connection
    .once('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
      binding.isOffered = isEncrypted && mechanisms.includes('SCRAM-SHA-256-PLUS');
    })
    .once('authenticationSASLFinal', () => (binding.isProved = binding.isOffered));
  await client.connect();
  assertBinding(binding.isProved);
  return client;
}

function findPassword({ settings: { dbname, user, passfile }, label }: Address, { host, port }: Server): string {
  const name = host === USUAL_SOCKET_FOLDER ? 'localhost' : host;
  const password = passwordFromFile([name, String(port), dbname, user], passfile);
  if (password !== undefined) return password;
  throw new PathlockError('BAD_CONFIG', `the database ${label} asks for a password, and none is given`, {
    hint: 'Put it in the URL, in PGPASSWORD or in ~/.pgpass.',
  });
}
