import type { Database } from '../db/database.js';
import { sqlState } from '../db/errors.js';
import { Batcher } from '../support/batcher.js';
import { checkNumber, hasCode, invalidArgument, messageOf, PathlockError } from '../support/errors.js';
import { stringifyExactly } from '../support/json.js';
import type { PushOptions } from './job.js';
import { CHANNEL, MAX_MESSAGE_BYTES } from './limits.js';

export interface Outgoing {
  json: string;
  delay: number | null;
  dedupKey: string | null;
}

const MAX_DELAY_MS = 100 * 365 * 86_400_000;
const MAX_KEY_BYTES = 1000;

// JSON.stringify writes no line breaks, so the messages travel as lines, with nothing to escape.
const PUSH = {
  name: 'push',
  text: `
    with input as materialized (
      select nextval('pathlock.queue_id_seq') as id, message, delay, dedup_key
      from rows from (string_to_table($2, E'\\n'), unnest($3::float8[]), unnest($4::text[])) as given (message, delay, dedup_key)
    ), pushed as (
      insert into pathlock.queue (id, queue, message, bytes, run_at, dedup_key) overriding system value
      select id, $1, message::json, octet_length(message), now() + delay * interval '1 ms', dedup_key from input
      on conflict (queue, dedup_key) where dedup_key is not null and finished_at is null do nothing
      returning id
    )
    select (select json_agg(id) from input) as ids, (select json_agg(id) from pushed) as kept, pg_notify('${CHANNEL}', $1)`,
};

/** Checks a message, so that a bad one is refused before it can share a statement with others. */
export function prepare(message: unknown, options?: PushOptions): Outgoing {
  return prepareJson(serialize(message), options);
}

/** `json` is valid, and has no line break in it. */
export function prepareJson(json: string, { delay = 0, dedupKey }: PushOptions = {}): Outgoing {
  if (json.length > MAX_MESSAGE_BYTES / 3 && Buffer.byteLength(json) > MAX_MESSAGE_BYTES) {
    throw invalidArgument('the message is larger than 8 MiB', 'Store it elsewhere, and push a reference to it.');
  }
  if (
    dedupKey !== undefined &&
    (typeof dedupKey !== 'string' || /[\0\p{Cs}]/u.test(dedupKey) || Buffer.byteLength(dedupKey) > MAX_KEY_BYTES)
  ) {
    throw invalidArgument(
      'the deduplication key is not valid',
      `Give a text of up to ${MAX_KEY_BYTES} bytes, with no NUL in it.`,
    );
  }
  return { json, delay: checkNumber('delay', delay, 0, MAX_DELAY_MS) || null, dedupKey: dedupKey ?? null };
}

function checkBigint(value: bigint): void {
  if (Number.isSafeInteger(Number(value)))
    throw new Error(`the bigint ${value} would come back as a number, so push it as one`);
}

function serialize(message: unknown): string {
  let json: string | undefined;
  let why = `${typeof message} has no JSON form`;
  try {
    json = stringifyExactly(message, { checkBigint });
  } catch (error) {
    why = messageOf(error);
  }
  if (json === undefined) throw invalidArgument(`the message cannot be stored: ${why}`, 'Push a JSON value.');
  return json;
}

/** Pushes to one queue, in the order of the calls. */
export class Producer {
  readonly #database: Database;
  readonly #queue: string;
  readonly #batcher = new Batcher<Outgoing, number | undefined>((messages) => this.#send(messages), {
    items: 5000,
    weight: { of: ({ json }) => json.length, max: MAX_MESSAGE_BYTES },
    isolates: (error) => hasCode(error, 'INVALID_ARGUMENT'),
  });

  constructor(database: Database, queue: string) {
    this.#database = database;
    this.#queue = queue;
  }

  /** Resolves once the message is committed: to its id, or to `undefined` for a duplicate. */
  push(message: Outgoing): Promise<number | undefined> {
    return this.#batcher.add(message);
  }

  async #send(messages: Outgoing[]): Promise<(number | undefined)[]> {
    const column = (field: 'delay' | 'dedupKey'): unknown[] =>
      messages.some((message) => message[field] !== null) ? messages.map((message) => message[field]) : [];
    const values = [this.#queue, messages.map(({ json }) => json).join('\n'), column('delay'), column('dedupKey')];
    // Failing to connect is an outage. Only a failure after this leaves the outcome open.
    await this.#database.session();
    try {
      const [reply] = await this.#database.query<{ ids: number[]; kept: number[] | null }>(PUSH, values);
      if (reply!.kept?.length === messages.length) return reply!.ids;
      const kept = new Set(reply!.kept);
      return reply!.ids.map((id) => (kept.has(id) ? id : undefined));
    } catch (cause) {
      if (/^(22|54)/.test(sqlState(cause) ?? '')) {
        throw invalidArgument(
          `the message cannot be stored: ${messageOf((cause as Error).cause)}`,
          'Push a simpler value.',
        );
      }
      if (!hasCode(cause, 'DATABASE_UNREACHABLE')) throw cause;
      throw new PathlockError('OUTCOME_UNKNOWN', `cannot tell whether the message was pushed: ${cause.message}`, {
        hint: 'Push it again if a repeat does no harm, or give pushes a deduplication key.',
        cause,
      });
    }
  }
}
