import type { Database } from '../db/database.js';
import { assertQueueExists } from '../inspect/names.js';
import { retryFailed } from '../queue/admin.js';
import { listMessages, type MessageFilter, purgeMessages } from '../queue/messages.js';
import { invalidArgument } from '../support/errors.js';
import { plural } from '../support/text.js';

export async function retryMessages(database: Database, queue: string, id?: number): Promise<string[]> {
  await assertQueueExists(database, queue);
  const count = await retryFailed(database, queue, id === undefined ? {} : { only: { sql: 'id = $2', value: id } });
  if (count === 0 && id !== undefined) throw noSuchMessage(queue, { status: 'failed', id });
  return [`${plural(count, 'message')} queued again`];
}

/** Resolves to the number of messages that it has deleted. */
export async function purge(database: Database, queue: string, filter: MessageFilter): Promise<number> {
  const stopIt = 'Stop its consumer first, or give queue work a --timeout.';
  if (filter.status === 'running') throw invalidArgument('a running message cannot be purged', stopIt);
  await assertQueueExists(database, queue);
  const count = await purgeMessages(database, queue, filter);
  if (count > 0 || filter.id === undefined) return count;
  const [running] = await listMessages(database, queue, { id: filter.id, status: 'running', limit: 1, characters: 0 });
  throw running ? invalidArgument(`message ${filter.id} is running`, stopIt) : noSuchMessage(queue, filter);
}

export const describePurge = (count: number): string => `${plural(count, 'message')} deleted`;

export function noSuchMessage(queue: string, { status, id }: MessageFilter): Error {
  return invalidArgument(
    `queue ${queue} has no ${status ? `${status} ` : ''}message ${id}`,
    'pathlock queue list shows the ids.',
  );
}
