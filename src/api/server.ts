import http from 'node:http';
import type { Duplex } from 'node:stream';
import createRouter, { type HTTPMethod } from 'find-my-way';
import { Spool } from '../files/spool.js';
import type { Claimants } from '../queue/claimant.js';
import type { Runtime } from '../runtime/runtime.js';
import { endsWithin, ignore, InFlight, sharedController, unlessAborted } from '../support/async.js';
import { invalidArgument, messageOf, PathlockError } from '../support/errors.js';
import { Connection } from './connection.js';
import { Exchange, type Reply } from './exchange.js';
import { refuseUnheededHeaders } from './headers.js';
import { Holds } from './holds.js';
import { LIMITS, overLimit } from './limits.js';
import { detailsOf, Problem } from './problems.js';
import type { ApiServices, Route } from './route.js';
import { routes } from './routes/index.js';
import { ServedQueues } from './served-queues.js';
import { ServedShares } from './served-shares.js';
import { listenOn } from './socket.js';

export interface ApiOptions {
  socket: string;
  mode: number;
  /** The absolute paths of the shares' top folders. */
  shares: string[];
  /** Refuse to start unless every share can be opened. */
  needsShares?: boolean;
  runtime: Runtime;
  claimants: Claimants;
  log: { error(message: string): unknown };
}

/** Connections past the limit are accepted so that they can be told why they are refused, and so that holds can be renewed. */
const SPARE_CONNECTIONS = 256;
const GOODBYE_MS = 2000;

/** Serves one runtime's files, locks and queues to the programs on this host. */
export class ApiServer {
  readonly #services: ApiServices;
  readonly #log: ApiOptions['log'];
  readonly #router = createRouter({ maxParamLength: 4096 });
  // Leases decide when a silent client loses what it holds, so no connection and no upload has a time limit.
  readonly #server = http.createServer({ keepAliveTimeout: 0, requestTimeout: 0, requireHostHeader: false });
  readonly #connections = new Map<Duplex, Connection>();
  readonly #requests = new InFlight();
  readonly #stopping = sharedController();

  private constructor({ runtime, claimants, shares, log }: ApiOptions) {
    const { database } = runtime;
    this.#log = log;
    this.#services = {
      runtime,
      shares: new ServedShares(runtime, shares),
      queues: new ServedQueues(database, claimants),
      holds: new Holds(database.leaseMs),
    };
    for (const route of routes) this.#router.on(route.method, route.url, ignore, route);
    this.#server.maxConnections = LIMITS.connections + SPARE_CONNECTIONS;
    this.#server.on('connection', (socket) => {
      const connection = new Connection(this.#stopping.signal, this.#connections.size >= LIMITS.connections);
      this.#connections.set(socket, connection);
      socket.on('close', () => (this.#connections.delete(socket), connection.close()));
    });
    this.#server.on('request', (request, response) => void this.#requests.track(() => this.#serve(request, response)));
  }

  static async start(options: ApiOptions): Promise<ApiServer> {
    const server = new ApiServer(options);
    if (options.needsShares) await server.#services.shares.openAll();
    await listenOn(server.#server, options.socket, options.mode);
    return server;
  }

  /** Ends the waits and takes nothing new. Holders get until the timeout or `hurry` to finish. */
  async close(drainMs: number, hurry: AbortSignal): Promise<void> {
    const { holds, queues } = this.#services;
    const idle = (): Promise<void> => holds.reservations.idle().then(() => this.#requests.idle());
    this.#stopping.abort(new PathlockError('CLOSED', 'the server is stopping', { hint: 'Try again when it is back.' }));
    await endsWithin(drainMs, unlessAborted(idle(), hurry));
    this.#server.close().closeAllConnections();
    await endsWithin(
      GOODBYE_MS,
      idle().then(() => queues.close()),
    );
  }

  async #serve(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const connection = this.#connections.get(request.socket);
    if (!connection) return;
    let reply: Reply;
    try {
      reply = await this.#answer(request, connection);
    } catch (error) {
      if (request.socket.destroyed) return;
      reply = this.#problemFor(error);
      // What is left of the body is read and dropped, so that the connection and its holds go on.
      request.resume();
    }
    if (connection.isSpare && reply.status !== 201) response.shouldKeepAlive = false;
    await send(response, reply, connection.signal).catch(() => response.destroy());
  }

  #answer(request: http.IncomingMessage, connection: Connection): Promise<Reply> {
    const { method, url = '' } = request;
    const found = this.#router.find(method as HTTPMethod, url);
    const route = found?.store as Route | undefined;
    if (!found || !route) throw this.#noRoute(method!, url);
    // A misspelt timeout would otherwise wait for ever, and a ? that is not encoded would name another file.
    const stray = Object.keys(found.searchParams).find((name) => !route.query?.includes(name));
    if (stray !== undefined)
      throw invalidArgument(`this request has no parameter ${stray}`, 'See /openapi.json. Write a ? in a name as %3F.');
    refuseUnheededHeaders(request.headers, route);
    const isFromHolder = route.url.startsWith('/v1/holds/') || request.headers['pathlock-locks'] !== undefined;
    if (!isFromHolder) this.#stopping.signal.throwIfAborted();
    if (!isFromHolder && connection.isSpare)
      throw overLimit(
        503,
        `this server has ${LIMITS.connections} connections already`,
        'Keep fewer open, or try again later.',
      );
    return route.answer(new Exchange(request, found, connection, this.#services.holds), this.#services);
  }

  #noRoute(method: string, url: string): PathlockError {
    const methods = [...new Set(routes.map((route) => route.method))];
    const allow = methods.filter((other) => this.#router.find(other, url)).join(', ');
    if (allow) return new Problem(405, 'INVALID_ARGUMENT', `${method} is not allowed here`, `Use ${allow}.`, { allow });
    const hint = 'See /openapi.json. A path in a URL is percent-encoded UTF-8.';
    return new Problem(404, 'INVALID_ARGUMENT', `there is no request ${method} ${url}`, hint);
  }

  #problemFor(error: unknown): Reply {
    if (!(error instanceof PathlockError)) {
      this.#log.error(`internal error: ${error instanceof Error ? error.stack : String(error)}`);
      const hint =
        "This is a fault in pathlock, and is in the server's log. Look at the file before you repeat a change.";
      return this.#problemFor(new PathlockError('OUTCOME_UNKNOWN', `internal error: ${messageOf(error)}`, { hint }));
    }
    const details = detailsOf(error);
    const body = Buffer.from(`${JSON.stringify(details)}\n`);
    const headers = { ...(error instanceof Problem && error.headers), 'content-type': 'application/problem+json' };
    return { status: details.status, headers, body };
  }
}

async function send(
  response: http.ServerResponse,
  { status, headers, body }: Reply,
  closed: AbortSignal,
): Promise<void> {
  const length = body instanceof Spool ? body.size : (body?.length ?? 0);
  response.writeHead(status, [204, 304].includes(status) ? headers : { ...headers, 'content-length': length });
  if (!(body instanceof Spool)) return void response.end(body);
  try {
    // The spool reuses its buffer, so each chunk has to be with the kernel before the next is read.
    for await (const chunk of response.req.method === 'HEAD' ? [] : body.chunks())
      await unlessAborted(new Promise((resolve) => response.write(chunk, resolve)), closed);
    response.end();
  } finally {
    await body.clear();
  }
}
