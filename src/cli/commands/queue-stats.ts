import { queueNames, queueStats } from '../../queue/admin.js';
import { checkQueueName } from '../../queue/limits.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { age, say, sayJson, table } from '../output.js';

export async function stats(name: string | undefined, flags: DatabaseFlags & { json?: boolean }): Promise<void> {
  if (name !== undefined) checkQueueName(name);
  const queues = await withDatabase(flags, async (database) =>
    queueStats(database, name === undefined ? await queueNames(database) : [name]),
  );
  if (flags.json) return sayJson(queues);
  const rows = queues.map(({ queue, pending, delayed, running, done, failed, oldestMs }) => [
    queue,
    pending,
    delayed,
    running,
    done,
    failed,
    age(oldestMs),
  ]);
  return say(...table([['QUEUE', 'PENDING', 'DELAYED', 'RUNNING', 'DONE', 'FAILED', 'OLDEST'], ...rows]));
}
