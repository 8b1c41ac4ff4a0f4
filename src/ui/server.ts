import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { detailsOf } from '../api/problems.js';
import type { Database } from '../db/database.js';
import { endsWithin, ignore } from '../support/async.js';
import { invalidArgument, messageOf, PathlockError } from '../support/errors.js';
import { withoutPasswords } from '../support/text.js';
import { whyRefused } from './access.js';
import { buildDocument } from './document.js';
import { type Request, type Services, verbs, views } from './requests.js';
import { SharedReadings } from './shared-readings.js';

export interface PageOptions extends Services {
  port: number;
  logError: (message: string) => void;
}

const OUTAGE_CHECK_MS = 300;
/** The page sends these back to name what a verb is for, and shows none of them. */
const IDENTIFIERS = new Set(['sharePath', 'shareId']);

/** Serves the page on loopback. Resolves to its address, which has the token in it. */
export async function startPage(options: PageOptions): Promise<{ url: string; close: () => void }> {
  const token = randomBytes(24).toString('hex');
  const { html, policy } = buildDocument();
  const readings = new SharedReadings();

  const server = http.createServer((request, response) => {
    const send = (status: number, type: string, body: string): void =>
      void response
        .writeHead(status, {
          'content-type': `${type}; charset=utf-8`,
          'content-security-policy': policy,
          'cache-control': 'no-store',
          'referrer-policy': 'no-referrer',
          'x-content-type-options': 'nosniff',
        })
        .end(body);
    const url = URL.parse(request.url ?? '', 'http://localhost');
    if (!url) return send(400, 'text/plain', 'That is no address.\n');
    const refusal = whyRefused(request, url, token);
    if (refusal) return send(refusal.status, 'text/plain', `${refusal.text}\n`);
    if (url.pathname === '/') return send(200, 'text/html', html);
    answer(options, readings, request.method, url).then(
      (result) => send(200, 'application/json', JSON.stringify(result, withoutShownPasswords)),
      (error: unknown) => {
        const details = detailsOf(asPathlockError(error, options));
        send(details.status, 'application/problem+json', JSON.stringify(details));
      },
    );
  });
  await once(server.listen(options.port, '127.0.0.1'), 'listening').catch((cause: unknown) => {
    const hint = 'Choose another --port, or leave it out.';
    throw new PathlockError('BAD_CONFIG', `cannot serve the page: ${messageOf(cause)}`, { hint, cause });
  });
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}/?token=${token}`, close: () => server.close().closeAllConnections() };
}

/** A view is `GET /api/NAME`, and a verb is `POST /api/NAME`. Either has its input as JSON in the parameter `input`. */
async function answer(
  services: Services,
  readings: SharedReadings,
  method: string | undefined,
  url: URL,
): Promise<unknown> {
  const requests: Record<string, Request<unknown, unknown>> = { GET: views, POST: verbs }[method ?? ''] ?? {};
  const found = Object.entries(requests).find(([name]) => url.pathname === `/api/${name}`)?.[1];
  if (!found) throw invalidArgument(`there is no request ${method} ${url.pathname}`, 'Reload the page.');
  const run = (): Promise<unknown> => found.answer(services, parseInput(url.searchParams.get('input') ?? '{}'));
  if (method === 'GET') return unlessAway(services.database, readings.get(url.href, run));
  // A verb would wait for the database, and might then take effect long after its button was pressed.
  await unlessAway(services.database, services.database.session());
  return run().finally(() => readings.clear());
}

function parseInput(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw invalidArgument('the input is not JSON', 'Reload the page.');
  }
}

/** A statement waits a whole lease for a database that has gone. The page is told as soon as one try at connecting has failed. */
async function unlessAway<T>(database: Database, work: Promise<T>): Promise<T> {
  while (!(await endsWithin(OUTAGE_CHECK_MS, work.catch(ignore)))) if (database.outage) throw database.outage;
  return work;
}

function asPathlockError(error: unknown, { logError }: PageOptions): PathlockError {
  if (error instanceof PathlockError) return error;
  logError(`internal error: ${error instanceof Error ? error.stack : String(error)}`);
  return new PathlockError('OUTCOME_UNKNOWN', `internal error: ${messageOf(error)}`, {
    hint: 'This is a fault in pathlock.',
  });
}

function withoutShownPasswords(key: string, value: unknown): unknown {
  return IDENTIFIERS.has(key) ? value : withoutPasswords(key, value);
}
