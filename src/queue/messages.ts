import type { Database } from '../db/database.js';
import type { MessageStatus } from './job.js';
import { DONE, DUE, FAILED, NOT_DUE, READY, RECOVERED, RUNNING } from './statements.js';

// Single messages, as an operator sees them.

export interface MessageFilter {
  status?: MessageStatus | undefined;
  id?: number | undefined;
}

export interface ListedMessage {
  id: number;
  status: MessageStatus;
  attempts: number;
  createdAt: Date;
  runAt: Date | null;
  finishedAt: Date | null;
  /** Why its last attempt failed, or why it was put off. */
  error: string | null;
  json: string;
}

/** Each part is the condition and the order of one index. */
const PARTS: { status: MessageStatus; where: string; order: string }[] = [
  { status: 'failed', where: FAILED, order: 'finished_at desc' },
  { status: 'running', where: RUNNING, order: 'claimant' },
  { status: 'pending', where: RECOVERED, order: 'caution, id' },
  { status: 'pending', where: READY, order: 'id' },
  { status: 'pending', where: DUE, order: 'run_at' },
  { status: 'delayed', where: NOT_DUE, order: 'run_at' },
  { status: 'done', where: DONE, order: 'finished_at desc' },
];
const PURGED_AT_ONCE = 10_000;

const partsFor = (wanted: MessageStatus | undefined): typeof PARTS =>
  PARTS.filter(({ status }) => status === (wanted ?? status));

/** $1 the queue, $2 an id or null. With an id, `is true` keeps the plan on the primary key. */
function conditionFor(where: string, id: number | undefined): string {
  return id === undefined
    ? `queue = any(array[$1::text]) and ${where} and $2::bigint is null`
    : `id = $2 and (queue = $1 and ${where}) is true`;
}

/** Waiting messages come in the order of their delivery, and finished ones newest first. `characters` cuts each text short. */
export function listMessages(
  database: Database,
  queue: string,
  { status, id, limit, characters }: MessageFilter & { limit: number; characters?: number | undefined },
): Promise<ListedMessage[]> {
  const parts = partsFor(status).map(
    (part) => `(
      select id::float8, '${part.status}' as status, attempts, created_at as "createdAt", run_at as "runAt", finished_at as "finishedAt",
        error, left(message::text, coalesce($4, 2147483647)) as json
      from (select * from pathlock.queue where ${conditionFor(part.where, id)}
            order by queue ${part.order.endsWith('desc') ? 'desc, status desc' : ''}, ${part.order} limit $3) as first)`,
  );
  return database.query(`${parts.join(' union all ')} limit $3`, [queue, id, limit, characters]);
}

/** Deletes messages, and resolves to their number. Running ones stay, and so do those that are pushed meanwhile. */
export async function purgeMessages(database: Database, queue: string, { status, id }: MessageFilter): Promise<number> {
  const [newest] = await database.query<{ id: string | null }>('select max(id) as id from pathlock.queue');
  let total = 0;
  for (const { where } of partsFor(status).filter((part) => part.status !== 'running')) {
    // Short statements keep the session answering, and lock few rows at a time.
    const text = `
      with purged as (
        delete from pathlock.queue where ctid = any(array(
          select ctid from pathlock.queue where ${conditionFor(where, id)} and (id <= $3) is true limit ${PURGED_AT_ONCE} for update skip locked))
        returning 1)
      select count(*)::int from purged`;
    for (let count = PURGED_AT_ONCE; count === PURGED_AT_ONCE; total += count)
      count = (await database.query<{ count: number }>(text, [queue, id, newest!.id]))[0]!.count;
  }
  return total;
}
