import type { Database } from '../db/database.js';
import { sqlState } from '../db/errors.js';
import type { Statement } from '../db/session.js';
import { storable } from '../support/text.js';
import { now } from '../support/time.js';
import type { Claimant } from './claimant.js';
import {
  BETWEEN_FIELDS,
  BETWEEN_JOBS,
  CLAIM,
  CLAIM_RECOVERED,
  COMPLETE,
  MARK_STARTED,
  PUT_BACK,
  RESCUE_JOBS,
} from './statements.js';

export interface Claim {
  id: number;
  /** The number of the attempt that running it would be. */
  attempt: number;
  /** Whether the database has counted that attempt. */
  charged: boolean;
  /** It was running during two crashes of its consumer. */
  suspect: boolean;
  /** Another message may be waiting for it to finish. */
  hasKey: boolean;
  json: string;
}

export interface PutBack {
  id: number;
  attemptsUsed: number;
  /** `null` fails the job for good. */
  delayMs: number | null;
  reason: string | null;
}

const NO_LIMIT = '9223372036854775807';
const UNIQUE_VIOLATION = '23505';
const LARGE_BATCH = 200;
const REWIND_MS = 500;
const MAX_REASON_CHARACTERS = 8000;

/** One queue's statements, as one claimant. */
export class Claims {
  readonly claimant: Claimant;
  readonly #database: Database;
  readonly #queue: string;
  /**
   * Lets a claim skip the index entries of the rows before it, which pile up until a vacuum. It goes no further than the
   * newest id at its last rewind, so that it cannot pass a producer's late commit and then take that producer's next.
   */
  #cursor: { after: number; upTo: string; since: number } | undefined;

  constructor(database: Database, claimant: Claimant, queue: string) {
    this.#database = database;
    this.claimant = claimant;
    this.#queue = queue;
  }

  /** `exhausted` means that the queue had no more to give. */
  async claim(starting: number, total: number): Promise<{ claims: Claim[]; exhausted: boolean }> {
    const cursor = this.#cursor && now() - this.#cursor.since < REWIND_MS ? this.#cursor : undefined;
    const values = [this.#queue, this.claimant.id, starting, total, cursor?.after ?? 0, cursor?.upTo ?? NO_LIMIT];
    const [reply] = await this.#query<{ jobs: string | null; found: number; newest: string }>(CLAIM, values);
    const claims = toClaims(reply!.jobs);
    const full = reply!.found === total;
    this.#cursor = full ? { upTo: reply!.newest, since: now(), ...cursor, after: claims.at(-1)!.id } : undefined;
    return { claims, exhausted: !full && !cursor && claims.length === reply!.found };
  }

  async claimRecovered(count: number, suspects: number): Promise<Claim[]> {
    const values = [this.#queue, this.claimant.id, count, suspects];
    return toClaims((await this.#query<{ jobs: string | null }>(CLAIM_RECOVERED, values))[0]!.jobs);
  }

  /** Resolves to the milliseconds until the next delayed message is due. */
  async rescueJobs(maxAttempts: number): Promise<number> {
    this.#cursor = undefined;
    const [reply] = await this.#query<{ more: boolean; nextDueMs: number | null }>(RESCUE_JOBS, [
      this.#queue,
      this.claimant.id,
      maxAttempts,
    ]);
    return reply!.more ? 0 : (reply!.nextDueMs ?? Infinity);
  }

  async complete(ids: number[]): Promise<void> {
    // A large batch goes through the shared session, so that the server works on it beside the next claim.
    const values = [this.claimant.id, `{${ids.join()}}`];
    if (ids.length >= LARGE_BATCH) await this.#database.query(COMPLETE, values);
    else if (ids.length > 0) await this.#query(COMPLETE, values);
  }

  async markStarted(ids: number[]): Promise<void> {
    if (ids.length > 0) await this.#query(MARK_STARTED, [this.claimant.id, ids]);
  }

  async putBack(jobs: PutBack[]): Promise<void> {
    if (jobs.length === 0) return;
    this.#cursor = undefined;
    await this.#query(PUT_BACK, [
      this.claimant.id,
      jobs.map(({ id }) => id),
      jobs.map(({ attemptsUsed }) => attemptsUsed),
      jobs.map(({ delayMs }) => delayMs),
      jobs.map(({ reason }) => reason && storable(reason, MAX_REASON_CHARACTERS)),
      this.#queue,
    ]);
  }

  async #query<Row = never>(statement: Statement, values: unknown[]): Promise<Row[]> {
    try {
      return await this.claimant.worker.queryPatiently<Row>(statement, values);
    } catch (error) {
      // A push has taken a key in the moment in which its job was taking it back.
      if (sqlState(error) !== UNIQUE_VIOLATION) throw error;
      return this.#query(statement, values);
    }
  }
}

function toClaims(jobs: string | null): Claim[] {
  const claims = (jobs?.split(BETWEEN_JOBS) ?? []).map((job): Claim => {
    const [id, attempts, started, crashLevel, hasKey, json] = job.split(BETWEEN_FIELDS);
    const charged = started === 't';
    return {
      id: Number(id),
      attempt: Number(attempts) + (charged ? 0 : 1),
      charged,
      suspect: crashLevel === '2',
      hasKey: hasKey === 't',
      json: json!,
    };
  });
  return claims.sort((a, b) => a.id - b.id);
}
