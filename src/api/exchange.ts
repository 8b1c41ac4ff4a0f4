import type { IncomingMessage } from 'node:http';
import type { z } from 'zod';
import type { Conditions } from '../files/etag.js';
import type { Spool } from '../files/spool.js';
import { outerLocks, parseHeld, runInBriefScope } from '../locks/nesting.js';
import type { WaitOptions } from '../locks/wait-deadline.js';
import { linkedController } from '../support/async.js';
import { joined } from '../support/bytes.js';
import { invalidArgument } from '../support/errors.js';
import { parseSeconds, SECONDS_HINT } from '../support/time.js';
import type { Connection } from './connection.js';
import { conditionsIn, refuseOtherCharset } from './headers.js';
import type { Hold, Holds } from './holds.js';
import { withBody } from './json/tasks.js';
import { LIMITS, overLimit } from './limits.js';

export interface Reply {
  status: number;
  headers?: Record<string, string>;
  /** A spool is cleared once it has been sent. */
  body?: Uint8Array | Spool | undefined;
}

export const NO_CONTENT: Reply = { status: 204 };
export const JSON_TYPE = { 'content-type': 'application/json' };

export function jsonReply(value: unknown, status = 200): Reply {
  return { status, headers: JSON_TYPE, body: Buffer.from(`${JSON.stringify(value)}\n`) };
}

/** The answer to the request that has opened a hold. */
export function heldReply({ id, leaseMs }: Hold, { headers, body }: Omit<Reply, 'status'>): Reply {
  return {
    status: 201,
    headers: { ...headers, location: `/v1/holds/${id}`, 'pathlock-lease': String(leaseMs / 1000) },
    body,
  };
}

type Fields = Record<string, string | string[] | undefined>;

/** One request, as its route sees it. */
export class Exchange {
  readonly connection: Connection;
  readonly #request: IncomingMessage;
  readonly #params: Fields;
  readonly #query: Fields;
  readonly #holds: Holds;

  constructor(
    request: IncomingMessage,
    route: { params: Fields; searchParams: Fields },
    connection: Connection,
    holds: Holds,
  ) {
    this.#request = request;
    this.#params = route.params;
    this.#query = route.searchParams;
    this.connection = connection;
    this.#holds = holds;
  }

  /** The absolute path at the end of the URL. */
  get path(): string {
    return `/${this.param('*')}`;
  }

  get conditions(): Conditions {
    return conditionsIn(this.#request.headers);
  }

  param(name: string): string {
    return this.#params[name] as string;
  }

  header(name: string): string | undefined {
    return this.#request.headers[name] as string | undefined;
  }

  query(name: string): string | undefined {
    const value = this.#query[name];
    return Array.isArray(value) ? value.at(-1) : value;
  }

  /** A query parameter in seconds or with a unit, as milliseconds. */
  duration(name: string): number | undefined {
    const text = this.query(name);
    const ms = text === undefined ? undefined : parseSeconds(text);
    if (text !== undefined && ms === undefined) throw invalidArgument(`${name} cannot be ${text}`, SECONDS_HINT);
    return ms;
  }

  async readInto(spool: Spool): Promise<void> {
    await this.#read(LIMITS.bodyBytes, (chunk) => spool.write(chunk));
  }

  async bytes(maxBytes = LIMITS.wholeBytes): Promise<Buffer> {
    const chunks: Buffer[] = [];
    await this.#read(maxBytes, (chunk) => void chunks.push(chunk));
    return joined(chunks);
  }

  /** A body that is to be read as JSON. */
  jsonBytes(maxBytes?: number): Promise<Buffer> {
    refuseOtherCharset(this.#request.headers);
    return this.bytes(maxBytes);
  }

  async jsonOf<Shape>(schema: z.ZodType<Shape>): Promise<Shape> {
    const { data, error } = schema.safeParse(withBody(await this.jsonBytes(LIMITS.requestBytes), JSON.parse));
    if (!error) return data;
    const [{ path, message }] = error.issues as [z.core.$ZodIssue];
    throw invalidArgument(
      `${path.join('.') || 'the body'}: ${message}`,
      'See /openapi.json for what this request takes.',
    );
  }

  /**
   * Runs `work` under the locks that the request names, which last until it has ended. `lost` aborts when those or the
   * connection have gone. The signal in its options, which ends waits, may also abort because the server is stopping.
   */
  async underLocks<T>(
    work: (options: WaitOptions, lost: AbortSignal) => Promise<T>,
    endsWait?: AbortSignal,
  ): Promise<T> {
    const { connection } = this;
    const timeout = this.duration('timeout');
    const header = this.header('pathlock-locks');
    if (!header) {
      const waits = endsWait && linkedController(connection.waits.signal, endsWait);
      return work({ timeout, signal: (waits ?? connection.waits).signal }, connection.signal).finally(waits?.unlink);
    }
    // Each item is a hold of this server, or an entry of PATHLOCK_HELD from a lock that the client was started under.
    const items = header.split(',').map((item) => item.trim());
    const holds = items.flatMap((item) =>
      item.includes(':') || !item ? [] : this.#holds.get(item.split('/').at(-1)!),
    );
    const locks = [...holds.flatMap(({ request }) => request.locks ?? []), ...parseHeld(header)];
    // A stopping server lets a holder finish its work.
    const lost = linkedController(connection.signal, ...holds.map((hold) => hold.signal));
    const waits = linkedController(lost.signal, endsWait);
    const run = (): Promise<T> =>
      runInBriefScope(
        () => locks,
        outerLocks(),
        () => work({ timeout, signal: waits.signal }, lost.signal),
      );
    const counted = holds.reduce(
      (inner, { users }) =>
        () =>
          users.track(inner),
      run,
    );
    return counted().finally(() => (lost.unlink(), waits.unlink()));
  }

  async #read(maxBytes: number, take: (chunk: Buffer) => Promise<void> | void): Promise<void> {
    const refuseOver = (bytes: number): void => {
      if (bytes > maxBytes)
        throw overLimit(413, `the body is larger than ${maxBytes / 2 ** 20} MiB`, 'Send less at once.');
    };
    refuseOver(Number(this.header('content-length') ?? 0));
    let bytes = 0;
    // The iterator throws for a body that is cut short. The request has to outlast a refusal, so that it can be answered.
    for await (const chunk of this.#request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
      refuseOver((bytes += chunk.length));
      await take(chunk);
    }
  }
}
