import { fill, pathPlaceholders } from '../../config/placeholders.js';
import type { Database } from '../../db/database.js';
import { pushSql } from '../../queue/embedded.js';
import { hashKey } from '../../share/key.js';
import { naturalKey, oldestFirstKey } from '../../share/natural-order.js';
import { relativeTo } from '../../share/paths.js';
import { Batcher } from '../../support/batcher.js';
import type { FileChange } from '../../watch/protocol.js';
import { isSeenSql } from '../history/file-changes.js';
import { underSql } from '../history/under.js';
import { WAITING } from '../jobs.js';
import { queueOf } from '../registry.js';
import type { PublicRule, Rule } from '../rule.js';

// An ordered rule queues no job for a file. The file gets a turn, which is its place in the line of its group, and a job
// is queued for the line. Its deduplication key lets one such job run at a time. This file owns the table `turns`.

export interface Turn {
  path: string;
  signature: string;
  /** In milliseconds on the database's clock. */
  enteredAt: number;
  readyInMs: number;
  isFailed: boolean;
  reason: string | null;
}

/** The `reason` of a turn that only its uploader can end. */
export const INCOMPLETE = 'its marker, or the end of its upload, has yet to come';

/** PostgreSQL cannot index much more. */
const MAX_PLACE_BYTES = 2400;
/** A single pass does not wait for a line that is put off for longer. */
const WORTH_WAITING = `interval '10 s'`;

const TURN = `path, signature, 1000 * date_part('epoch', entered_at) as "enteredAt",
  1000 * date_part('epoch', ready_at - now()) as "readyInMs", is_failed as "isFailed", reason`;

/** Queues a job for each row of a relation with `line` and `due`. Lines go in one order, so that statements cannot deadlock. */
const wakeSql = (queue: string, lines: string, reason = 'null'): string =>
  pushSql({
    queue,
    message: `json_build_object('line', line)`,
    runAt: 'case when due > now() then due end',
    dedupKey: 'line',
    hastens: true,
    reason,
    from: `${lines} order by line`,
  });

/** Gives the first turn of a line. */
const headSql = (line: string, condition = 'true'): string =>
  `select * from pathlock.turns where rule_id = $1 and line = ${line} and ${condition} order by rule_id, line, place limit 1`;

// A file that changes keeps the earlier of its places, so one that is still arriving or has been mended is not overtaken.
const ENTER = {
  name: 'enter turns',
  text: `
    with given as (
      select * from unnest($4::text[], $5::text[], $6::text[], $7::bytea[], $8::float8[]) as given (path, signature, line, place, settling)
    ), deleted as (
      update pathlock.turns set ready_at = now()
      where rule_id = $1 and ready_at > now() and path = any(array(select path collate "C" from given where signature is null))
    ), entered as (
      insert into pathlock.turns as turn (rule_id, path, scheme, line, place, signature, ready_at)
      select $1, path, $3, line, place, signature, now() + settling * interval '1 ms' from given
      where signature is not null and ($9 or not ${isSeenSql('$1', 'given.path', 'given.signature')}
        or exists (select from pathlock.turns where rule_id = $1 and path = given.path collate "C"))
      order by path
      on conflict (rule_id, path) do update
      set signature = excluded.signature, place = least(turn.place, excluded.place), ready_at = excluded.ready_at, is_failed = false, reason = null
      where turn.signature <> excluded.signature or $9 and turn.is_failed
      returning line, ready_at as due)
    ${wakeSql('$2', `(select line, min(due) as due from (table entered union all select line, now() from given where signature is null) as changed group by line) as lines`)}`,
};

// The statement does not see its own deletion, so the next turn is the first of the others.
const ADVANCE = {
  name: 'advance turns',
  text: `
    with given as (
      select * from unnest($2::text[], $3::text[], $4::text[]) with ordinality as given (line, path, signature, number)
    ), done as (
      delete from pathlock.turns where ctid = any(array(
        select (select ctid from pathlock.turns where rule_id = $1 and path = given.path collate "C" and signature = given.signature) from given))
      returning path)
    select ${TURN.replace('path, signature', 'head.path, head.signature')}
    from given left join lateral (${headSql('given.line collate "C"', 'path not in (table done)')}) as head on true order by number`,
};

/** One ordered rule's turns. */
export class Turns {
  readonly #database: Database;
  readonly #ruleId: number;
  readonly #rule: Rule;
  readonly #advances: Batcher<[line: string, done: Turn | undefined], Turn | undefined>;

  constructor(database: Database, ruleId: number, rule: Rule) {
    this.#database = database;
    this.#ruleId = ruleId;
    this.#rule = rule;
    this.#advances = new Batcher(async (asked) => {
      const columns = [
        asked.map(([line]) => line),
        asked.map(([, done]) => done?.path),
        asked.map(([, done]) => done?.signature),
      ];
      return (await database.query<Turn>(ADVANCE, [ruleId, ...columns])).map((head) =>
        head.path === null ? undefined : head,
      );
    });
  }

  /** Gives turns to files, unless their signatures have been reported before and they are not `again` to be handled. */
  async enter(changes: FileChange[], { again = false } = {}): Promise<void> {
    const { published } = this.#rule;
    const finalPaths = changes.map(([path]) => this.#rule.placeHeldBy(path) ?? path);
    const places = changes.map(([, signature], index) => placeOf(published, finalPaths[index]!, signature ?? ''));
    const [paths, signatures, settling] = [0, 1, 2].map((column) => changes.map((change) => change[column]));
    const lines = finalPaths.map((path) => hashKey(groupOf(published, path)));
    const values = [schemeOf(published), paths, signatures, lines, places, settling, again];
    await this.#database.query(ENTER, [this.#ruleId, queueOf(this.#ruleId), ...values]);
  }

  /** Ends the turn that is `done`, unless its file has changed since, and resolves to the first in the line. */
  advance(line: string, done?: Turn): Promise<Turn | undefined> {
    return this.#advances.add([line, done]);
  }

  /** Notes why a turn keeps its place. */
  async hold(
    { path, signature }: Turn,
    { isFailed = false, reason, forMs = 0 }: { isFailed?: boolean; reason: string | null; forMs?: number },
  ): Promise<void> {
    const text = `
      update pathlock.turns set is_failed = $4, reason = $5, ready_at = now() + $6 * interval '1 ms'
      where rule_id = $1 and path = $2 and signature = $3`;
    await this.#database.query({ name: 'hold turn', text }, [this.#ruleId, path, signature, isFailed, reason, forMs]);
  }

  /** Queues the next job for a line. `reason` says why that is put off. */
  async wake(line: string, inMs: number, reason: string | null = null): Promise<void> {
    const lines = `(select $2::text as line, now() + $3 * interval '1 ms' as due) as lines`;
    const why = `case when $4::text is not null and due > now() + ${WORTH_WAITING} then '${WAITING} its next attempt' else $4 end`;
    await this.#database.query({ name: 'wake line', text: wakeSql('$1', lines, why) }, [
      queueOf(this.#ruleId),
      line,
      inMs,
      reason,
    ]);
  }

  /** Has each line whose first turn is due looked at. Nothing else notices that a failed file has been deleted where it was set aside. */
  async wakeAll(): Promise<void> {
    // Each step skips from one line's first turn to the next line's, however long the lines are.
    const next = (after: string): string =>
      `select line, ready_at from pathlock.turns where rule_id = $1 and line > ${after} order by rule_id, line, place limit 1`;
    const text = `
      with recursive heads as ((${next(`''`)}) union all select later.* from heads, lateral (${next('heads.line')}) as later)
      ${wakeSql('$2', '(select line, ready_at as due from heads where ready_at <= now()) as lines')}`;
    await this.#database.query({ name: 'wake lines', text }, [this.#ruleId, queueOf(this.#ruleId)]);
  }
}

export function groupOf({ watch, order }: PublicRule, path: string): string {
  return fill(order?.per ?? '', pathPlaceholders('/', relativeTo(watch, path)!));
}

/** Sorts the files of a group. Without an order, the oldest goes first. */
export function placeOf({ watch, order }: PublicRule, path: string, signature: string): Buffer {
  const name = relativeTo(watch, path)!;
  const key = order?.by === 'name' ? naturalKey(name) : oldestFirstKey(name, signature);
  return Buffer.from(`${key}\0${name}`).subarray(0, MAX_PLACE_BYTES);
}

const schemeOf = ({ order }: PublicRule): string => (order ? `${order.by} ${order.per}` : '');

/** Turns that were given under another order, or under one that the rule no longer has, become ordinary jobs. */
export async function releaseOutdatedTurns(database: Database, ruleId: number, rule: PublicRule): Promise<void> {
  // A failed file may have been set aside, so no job would find it. It goes on blocking, in its new group.
  const failed = `select path, signature from pathlock.turns where rule_id = $1 and is_failed and scheme <> $2`;
  for (const { path, signature } of rule.order ? await database.query<Turn>(failed, [ruleId, schemeOf(rule)]) : []) {
    if (!relativeTo(rule.watch, path)) continue;
    const values = [schemeOf(rule), hashKey(groupOf(rule, path)), placeOf(rule, path, signature)];
    await database.query(
      'update pathlock.turns set (scheme, line, place) = ($3, $4, $5) where rule_id = $1 and path = $2',
      [ruleId, path, ...values],
    );
  }
  const text = `
    with released as (delete from pathlock.turns where rule_id = $1 and scheme <> $3 returning *)
    ${pushSql({ queue: '$2', message: `json_build_object('path', path, 'signature', signature)`, bytes: 'length(path)', from: 'released order by place' })}`;
  await database.query({ name: 'release turns', text }, [ruleId, queueOf(ruleId), schemeOf(rule)]);
}

/** Makes the turns at or below a path that wait between two attempts due now, and resolves to their number. */
export async function retryTurns(database: Database, ruleId: number, path: string): Promise<number> {
  const text = `
    with due as (
      update pathlock.turns set ready_at = now()
      where rule_id = $1 and reason is not null and ready_at > now() and ${underSql('path')} returning line, ready_at as due)
    ${wakeSql('$3', '(select distinct line, due from due) as lines')}`;
  return (await database.query(text, [ruleId, path, queueOf(ruleId)])).length;
}

/** A file's turn, and the first turn of its line, which may be the same. */
export async function findTurn(
  database: Database,
  ruleId: number,
  path: string,
): Promise<{ own: Turn; head: Turn } | undefined> {
  const own = 'select * from pathlock.turns where rule_id = $1 and path = $2';
  const text = `select ${TURN} from ((${own}) union all (${headSql(`(select line from (${own}) as own)`)})) as turns`;
  const rows = await database.query<Turn>(text, [ruleId, path]);
  const found = rows.find((turn) => turn.path === path);
  return found && { own: found, head: rows.find((turn) => turn.path !== path) ?? found };
}

/** A relation with one row: the `count` of the files that wait for their turns, since when the `oldest` has been ready, and when one that is `put_off` came. */
export const waitingTurnsSql = (ruleId: string): string => `(
  select count(*)::int, min(ready_at) filter (where ready_at <= now()) as oldest,
    min(entered_at) filter (where reason is not null and ready_at > now()) as put_off
  from pathlock.turns where rule_id = ${ruleId} and not is_failed)`;

/** Has the lines that a failure blocks looked at again. */
export async function wakeBlockedLines(database: Database, ruleId: number): Promise<void> {
  const lines = '(select distinct line, now() as due from pathlock.turns where rule_id = $1 and is_failed) as lines';
  await database.query(wakeSql('$2', lines), [ruleId, queueOf(ruleId)]);
}

/** The files that block their groups: those that have failed, and those that have been incomplete for a minute. */
export function listBlockingTurns(
  database: Database,
  ruleIds: number[],
): Promise<{ ruleId: number; path: string; isFailed: boolean; behind: number }[]> {
  const text = `
    select rule_id as "ruleId", path, is_failed as "isFailed",
      (select count(*)::int from pathlock.turns where (rule_id, line) = (turn.rule_id, turn.line) and place > turn.place) as behind
    from pathlock.turns as turn
    where (rule_id = any($2::int[])) is true and (is_failed or reason = $1 and entered_at < now() - interval '1 min') order by rule_id limit 100`;
  return database.query(text, [INCOMPLETE, ruleIds]);
}
