import { queueStats } from '../../queue/admin.js';
import { checkRetry, Postpone, WorkerGone } from '../../queue/job.js';
import { checkQueueName, MAX_MESSAGE_BYTES } from '../../queue/limits.js';
import { prepareJson } from '../../queue/producer.js';
import { deferred, linkedController } from '../../support/async.js';
import { type Exchange, heldReply, JSON_TYPE, jsonReply, NO_CONTENT, type Reply } from '../exchange.js';
import type { Hold, Reservation } from '../holds.js';
import { runTask } from '../json/run-task.js';
import type { ApiServices, Route } from '../route.js';

export const queueRoutes: Route[] = [
  { method: 'GET', url: '/v1/queues/:name', answer: count },
  { method: 'POST', url: '/v1/queues/:name/messages', query: ['delay', 'dedupKey'], answer: push },
  { method: 'POST', url: '/v1/queues/:name/jobs', query: ['timeout', 'attempts', 'backoff'], answer: take },
];

async function count(exchange: Exchange, { runtime }: ApiServices): Promise<Reply> {
  return jsonReply((await queueStats(runtime.database, [queueOf(exchange)]))[0]);
}

async function push(exchange: Exchange, { queues }: ApiServices): Promise<Reply> {
  const queue = queueOf(exchange);
  const options = { delay: exchange.duration('delay'), dedupKey: exchange.query('dedupKey') };
  const json = await runTask('message', { body: await exchange.jsonBytes(MAX_MESSAGE_BYTES) }, exchange.connection);
  return jsonReply({ id: (await queues.push(queue, prepareJson(json, options))) ?? null });
}

function take(exchange: Exchange, { queues, holds }: ApiServices): Promise<Reply> {
  const { connection } = exchange;
  const queue = queueOf(exchange);
  const attempts = exchange.query('attempts');
  const retry = checkRetry({
    attempts: attempts === undefined ? undefined : Number(attempts),
    backoff: exchange.duration('backoff'),
  });
  const answered = deferred<Reply>();

  const takeAndKeep = async (reservation: Reservation): Promise<void> => {
    const timeout = exchange.duration('timeout') ?? Infinity;
    const waits = linkedController(connection.waits.signal, reservation.signal);
    const taken = await queues.take(queue, retry, timeout, waits.signal).finally(waits.unlink);
    if (!taken) return answered.resolve(NO_CONTENT);
    if (connection.signal.aborted)
      return taken.end(new Postpone('its taker had left', 0)).then(() => answered.resolve(NO_CONTENT));
    const outcome = deferred<Error | undefined>();
    const finish = (hold: Hold, failure?: Error): Promise<Reply> => {
      hold.end();
      outcome.resolve(failure);
      return holding.then(() => NO_CONTENT);
    };
    const { id, attempt, json, signal } = taken.job;
    const hold = reservation.open({
      endings: {
        commit: (_, hold) => finish(hold),
        fail: async (failing, hold) =>
          finish(hold, new Error(String(await failing.bytes(MAX_MESSAGE_BYTES)) || 'its client gave no reason')),
        release: (_, hold) => finish(hold, new Postpone('its client has put it back', 0)),
      },
      signals: [connection.signal, signal],
      onLoss: ({ message }) => outcome.resolve(new WorkerGone(message)),
    });
    const body = Buffer.from(`{"id":${id},"attempt":${attempt},"message":${json}}\n`);
    answered.resolve(heldReply(hold, { headers: JSON_TYPE, body }));
    await taken.end(await outcome.promise);
  };

  const holding: Promise<void> = holds.reserve(exchange, { paths: [] }, takeAndKeep);
  holding.catch(answered.reject);
  return answered.promise;
}

function queueOf(exchange: Exchange): string {
  const name = exchange.param('name');
  checkQueueName(name);
  return name;
}
