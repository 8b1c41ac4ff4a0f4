import type { Connection } from '../db/database.js';
import { sharedBackends } from '../db/safety.js';
import type { Session } from '../db/session.js';
import type { Key } from '../share/key.js';
import { ignore, unlessAborted } from '../support/async.js';
import { Batcher } from '../support/batcher.js';
import type { PathlockError } from '../support/errors.js';
import type { Grant } from './types.js';

/** The key of a row of pg_locks. */
export const LOCK_KEY_SQL = '(classid::bigint << 32 | objid::bigint)';
export const PATH_LOCKS_SQL = `pg_locks where locktype = 'advisory' and objsubid = 1
  and database = (select oid from pg_database where datname = current_database())`;

// Each step is a letter and a key. `j` joins readers on this session: PostgreSQL would let it pass a waiting writer.
const stepsSql = (join: string): string => `
  with steps as (
    select left(step, 1) as action, ('x' || substr(step, 2))::bit(64)::bigint as key, position
    from string_to_table($1, ',') with ordinality as steps (step, position))
  select pg_backend_pid() as pid, to_json(array(
    select position::int from steps
    where not case action
      when 'x' then pg_try_advisory_lock(key)
      when 'X' then pg_advisory_unlock(key)
      when 's' then pg_try_advisory_lock_shared(key)
      when 'S' then pg_advisory_unlock_shared(key)
      ${join}
    end)) as refused,
    case when $1 ~ '[xsj]' then
      pathlock.may_guard_paths(array(select key from steps where action in ('x', 's', 'j')))
    end as guarded`;
const STEPS = { name: 'lock steps', text: stepsSql('') };
/** A second form of the statement, because the subquery makes it half as slow again even when no step uses it. */
const STEPS_WITH_JOINS = {
  name: 'lock steps with joins',
  text: stepsSql(`when 'j' then key not in (select ${LOCK_KEY_SQL} from ${PATH_LOCKS_SQL} and not granted)
    and pg_try_advisory_lock_shared(key)`),
};

interface StepsReply {
  pid: number;
  refused: number[];
  guarded: boolean | null;
}

/** The session that holds most of a process's locks. It never blocks, and its tries and unlocks travel in batches. */
export class MainSession {
  readonly connection: Connection;
  readonly session: Session;
  readonly #label: string;
  readonly #steps = new Batcher<string, StepsReply | undefined>((steps) => this.#send(steps), { overlaps: true });
  readonly #readers = new Map<Key, number>();

  constructor(connection: Connection, label: string) {
    this.connection = connection;
    this.session = connection.session;
    this.#label = label;
  }

  /** A lock that is granted after its caller has given up is unlocked again. */
  tryLock(key: Key, shared: boolean, signal: AbortSignal | undefined): Promise<Grant | undefined> {
    const tried = this.#try(key, shared);
    if (!signal) return tried;
    return unlessAborted(tried, signal).catch((error: unknown) => {
      tried.then((late) => late?.unlock(), ignore);
      throw error;
    });
  }

  async #try(key: Key, shared: boolean): Promise<Grant | undefined> {
    const action = shared ? (this.#countReader(key, 1) > 1 ? 'j' : 's') : 'x';
    const reply = await this.#steps.add(action + key);
    if (reply)
      return {
        connection: this.connection,
        mayGuardPaths: reply.guarded !== false,
        unlock: () => this.#unlock(key, shared),
      };
    if (shared) this.#countReader(key, -1);
    return undefined;
  }

  #unlock(key: Key, shared: boolean): Promise<void> {
    if (shared) this.#countReader(key, -1);
    return this.#steps.add((shared ? 'S' : 'X') + key).then(ignore, ignore);
  }

  #countReader(key: Key, change: number): number {
    const count = (this.#readers.get(key) ?? 0) + change;
    if (count === 0) this.#readers.delete(key);
    else this.#readers.set(key, count);
    return count;
  }

  /** Gives the reply for each step that has succeeded. */
  async #send(steps: string[]): Promise<(StepsReply | undefined)[]> {
    try {
      const list = steps.join();
      const statement = list.includes('j') ? STEPS_WITH_JOINS : STEPS;
      const [reply] = await this.session.query<StepsReply>(statement, [list]);
      if (reply?.pid !== this.session.pid) throw sharedBackends(this.#label);
      const succeeded = new Array<StepsReply | undefined>(steps.length).fill(reply);
      for (const position of reply.refused) succeeded[position - 1] = undefined;
      return succeeded;
    } catch (error) {
      // Advisory locks survive a failed statement, and there is no telling which of its steps ran.
      this.session.destroy(error as PathlockError);
      throw error;
    }
  }
}
