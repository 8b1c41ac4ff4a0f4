import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Database } from '../../db/database.js';
import type { Statement } from '../../db/session.js';
import { pushSql } from '../../queue/embedded.js';
import { Batcher } from '../../support/batcher.js';
import { type Chore, CHORE_QUEUE_PREFIX } from '../chores/chores.js';
import type { Orders } from '../control.js';
import { Displaced } from '../jobs.js';
import { ordersSql } from '../registry.js';
import { hasSetAsideSql } from '../set-aside-table.js';
import {
  type Intent,
  type HistorySnapshot,
  type Merged,
  type Handled,
  validHandled,
  lineageOf,
  type HistoryRow,
} from './row.js';

type ClaimedRow = HistoryRow & { path: string; hasSetAside: boolean; orders: Orders };

type Write = Partial<HistoryRow> & {
  path: string;
  owner: string;
  finished?: boolean;
  seen?: string | null;
  host?: string;
  moved_to?: string | null;
  /** A chore, as JSON, that is queued together with the write. */
  chore?: string | undefined;
};

// A claim that a crash of the server undoes has lost nothing, so it does not wait for the disk.
const CLAIM = {
  name: 'claim history',
  text: `
    with claimed as (
      insert into pathlock.history as history (rule_id, path, owner)
      select $1, path, owner from json_to_recordset($2) as given (path text, owner uuid)
      on conflict (rule_id, path) do update set owner = excluded.owner
      returning path, digest, rewritten, outcome, error, delivery, failures, intent, handled, reruns,
        ${hasSetAsideSql('$1', 'history.path')} as "hasSetAside", ${ordersSql('$1', 'history.path')} as orders)
    select json_agg(claimed) as rows, set_config('synchronous_commit', 'off', true) from claimed`,
};

const GIVEN = `json_to_recordset($2) as given (path text, owner uuid, digest text, rewritten text, outcome text, error text,
                                                 delivery uuid, failures jsonb, intent jsonb, handled jsonb, reruns jsonb, finished boolean, seen text, host text, moved_to text, chore text)`;
/** Looks each row up by its key, whatever the planner believes about the table's size. */
const OWN_ROWS = `
  select given.*, (select ctid from pathlock.history where rule_id = $1 and path = given.path collate "C" and owner = given.owner for update) as place
  from ${GIVEN}`;

const SAVED = `
    with saved as (
      insert into pathlock.history as history (rule_id, path, owner, digest, rewritten, outcome, error, delivery, failures, intent, handled, reruns, host, finished_at)
      select $1, path, owner, digest, rewritten, outcome, error, delivery, failures, intent, handled, reruns, host, case when finished then now() end
      from (${OWN_ROWS} offset 0) as own where place is not null
      on conflict (rule_id, path) do update
      set digest = excluded.digest, rewritten = excluded.rewritten, outcome = excluded.outcome, error = excluded.error,
          delivery = excluded.delivery, failures = excluded.failures, intent = excluded.intent,
          handled = excluded.handled, reruns = excluded.reruns, host = coalesce(excluded.host, history.host),
          finished_at = coalesce(excluded.finished_at, history.finished_at)
      where history.owner = excluded.owner
      returning path)`;
const SAVE = { name: 'save history', text: `${SAVED} select json_agg(saved) as rows from saved` };

// One statement records a failure and queues its alert, so a crash can neither lose the alert nor double it.
const QUEUE_CHORES = pushSql({
  queue: `'${CHORE_QUEUE_PREFIX}' || $1`,
  message: 'chore::json',
  from: `${GIVEN} where path collate "C" in (table saved)`,
});
const SAVE_WITH_CHORES = {
  name: 'save with chores',
  text: `${SAVED}, queued as (${QUEUE_CHORES}) select json_agg(saved) as rows from saved`,
};

const departureSql = (rows: string): string => `
  insert into pathlock.departures (rule_id, path, moved_to, host) ${rows}
  on conflict (rule_id, path) do update set moved_to = excluded.moved_to, host = excluded.host, at = now()`;

// A row with a newer `seen` is kept: a job for it is queued, and no watcher will report that file again.
const REMOVE = {
  name: 'remove history',
  text: `
    with removed as (
      delete from pathlock.history where ctid = any(array(
        select (select ctid from pathlock.history
                where rule_id = $1 and path = given.path collate "C" and owner = given.owner
                  and (seen is null or seen = 'gone' or seen = given.seen))
        from ${GIVEN}))
      returning path
    ), noted as (${departureSql(`select $1, path, moved_to, host from ${GIVEN} where host is not null`)})
    select json_agg(removed) as rows from removed`,
};

/** One rule's history. Its statements are batched over the rule's running jobs. */
export class History {
  readonly #claims: Batcher<Write, ClaimedRow | undefined>;
  readonly saves: Batcher<Write, { path: string } | undefined>;
  readonly savesWithChores: Batcher<Write, { path: string } | undefined>;
  readonly removals: Batcher<Write, { path: string } | undefined>;

  constructor(database: Database, ruleId: number) {
    const batcherFor = <Row extends { path: string }>(statement: Statement): Batcher<Write, Row | undefined> =>
      new Batcher(async (writes) => {
        // One statement cannot write a row twice. Of two tries at one path, the one that has lost its lock is the earlier.
        const latest = new Map(writes.map((write) => [write.path, write]));
        // A common order keeps statements from deadlocking.
        const sorted = [...latest.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
        const [reply] = await database.query<{ rows: Row[] | null }>(statement, [ruleId, JSON.stringify(sorted)]);
        const rows = new Map(reply?.rows?.map((row) => [row.path, row]));
        return writes.map((write) => (latest.get(write.path) === write ? rows.get(write.path) : undefined));
      });
    this.#claims = batcherFor(CLAIM);
    this.saves = batcherFor(SAVE);
    this.savesWithChores = batcherFor(SAVE_WITH_CHORES);
    this.removals = batcherFor(REMOVE);
  }

  /** Reads a file's row and shuts out every earlier try: each write is a compare-and-swap on the owner. */
  async claim(path: string): Promise<HistoryEntry> {
    const owner = randomUUID();
    const row = await this.#claims.add({ path, owner });
    if (!row) throw new Displaced();
    return new HistoryEntry(this, path, owner, row);
  }
}

/** A claimed row. */
export class HistoryEntry {
  readonly path: string;
  row: Readonly<HistoryRow>;
  /** Whether an earlier file of this name has failed. */
  readonly hasSetAside: boolean;
  /** As they stood when it was claimed. */
  readonly orders: Orders;
  readonly owner: string;
  /** The id of the job that has the row, once that is known. */
  jobId: string | undefined;
  readonly #history: History;

  constructor(history: History, path: string, owner: string, { hasSetAside, orders, ...row }: ClaimedRow) {
    this.#history = history;
    this.path = path;
    this.owner = owner;
    this.orders = orders;
    this.row = row;
    this.hasSetAside = hasSetAside;
  }

  get handled(): Handled | undefined {
    return validHandled(this.row);
  }

  get lineage(): string {
    return lineageOf(this.row);
  }

  snapshot(ruleId: number): HistorySnapshot {
    const { digest, rewritten, outcome, delivery, handled } = this.row;
    return { rule_id: ruleId, digest, rewritten, outcome, delivery, handled };
  }

  /** The change is remembered even if the write fails, because it may have been made all the same. */
  async save(change: Partial<HistoryRow>, extra?: Pick<Write, 'finished' | 'host' | 'chore'>): Promise<void> {
    this.row = { ...this.row, ...change };
    const saves = extra?.chore ? this.#history.savesWithChores : this.#history.saves;
    if (!(await saves.add({ ...this.row, ...extra, path: this.path, owner: this.owner }))) throw new Displaced();
  }

  succeed(digest: string, merged?: Merged): Promise<void> {
    const delivery = randomUUID();
    return this.#finish({
      digest,
      outcome: 'succeeded',
      delivery,
      handled: { digest, ...merged, delivery, lineage: this.lineage, jobId: this.jobId },
    });
  }

  /** A failed version keeps its delivery, so that `pathlock retry` gives the command the same job id. */
  fail(digest: string, error: string, alert: Chore | undefined): Promise<void> {
    return this.#finish({ digest, outcome: 'failed', error }, alert);
  }

  skip(digest: string): Promise<void> {
    return this.#finish({ digest, outcome: 'skipped', delivery: randomUUID() });
  }

  #finish(change: Partial<HistoryRow>, chore?: Chore): Promise<void> {
    const cleared = { rewritten: null, error: null, failures: null, intent: null, reruns: null };
    return this.save(
      { ...cleared, ...change },
      { finished: true, host: hostname(), chore: chore && JSON.stringify(chore) },
    );
  }

  /** From now on, any file at this path is a new one. */
  forget(intent: Intent | null = null): Promise<void> {
    return this.save({
      digest: null,
      rewritten: null,
      outcome: null,
      error: null,
      failures: null,
      handled: null,
      reruns: null,
      delivery: randomUUID(),
      intent,
    });
  }

  /** Forgets the file that had `signature`, and drops the row unless another has been seen since. */
  async remove(signature: string | null, departure?: { movedTo: string | null }): Promise<void> {
    const noted = departure && { host: hostname(), moved_to: departure.movedTo };
    if (!(await this.#history.removals.add({ path: this.path, owner: this.owner, seen: signature, ...noted })))
      await this.forget();
  }
}

/** For a move or deletion that was finished after a crash. Otherwise `remove` notes it. */
export async function noteDeparture(
  database: Database,
  ruleId: number,
  path: string,
  movedTo: string | null,
): Promise<void> {
  await database.query(departureSql('values ($1, $2, $3, $4)'), [ruleId, path, movedTo, hostname()]);
}

export async function pruneDepartures(database: Database, ruleId: number, days: number): Promise<void> {
  const text = `delete from pathlock.departures where rule_id = $1 and at < now() - $2 * interval '1 day'`;
  await database.query(text, [ruleId, days]);
}

/** For those of some files that a rule has finished with, the digests that count as that version. */
export async function finishedDigests(
  database: Database,
  ruleId: number,
  paths: string[],
): Promise<Map<string, string[]>> {
  const rows = await database.query<{ path: string; digests: string[] }>(
    `select path, to_json(array_remove(array[digest, rewritten], null)) as digests from pathlock.history
     where rule_id = $1 and path = any($2::text[]) and coalesce(digest, rewritten) is not null`,
    [ruleId, paths],
  );
  return new Map(rows.map(({ path, digests }) => [path, digests]));
}
