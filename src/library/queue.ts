import { Database } from '../db/database.js';
import { queueStats, retryFailed } from '../queue/admin.js';
import { Claimants } from '../queue/claimant.js';
import { consume } from '../queue/consumer.js';
import {
  checkRetry,
  type Handler,
  type Job,
  type PushOptions,
  type QueueCounts,
  USUAL_KEEP_DONE_MS,
} from '../queue/job.js';
import { checkQueueName } from '../queue/limits.js';
import { prepare, Producer } from '../queue/producer.js';
import { ignore, InFlight, linkedController } from '../support/async.js';
import { checkNumber, closedError, invalidArgument } from '../support/errors.js';
import type { ConnectOptions, Queue, WorkOptions } from './types.js';

const DAY_MS = 86_400_000;

/** Opens a queue. It needs no share, and comes into being with its first message. */
export async function openQueue<Message = unknown>(
  name: string,
  options: ConnectOptions = {},
): Promise<Queue<Message>> {
  checkQueueName(name);
  const database = await Database.find(options);
  await database.session();
  return new QueueHandle(name, database);
}

class QueueHandle<Message> implements Queue<Message> {
  readonly name: string;
  readonly #database: Database;
  readonly #producer: Producer;
  readonly #claimants: Claimants;
  readonly #calls = new InFlight();
  readonly #stopWorking = new AbortController();
  #closing: Promise<void> | undefined;
  #closed = false;

  constructor(name: string, database: Database) {
    this.name = name;
    this.#database = database;
    this.#producer = new Producer(database, name);
    this.#claimants = new Claimants(database);
  }

  push(message: Message, options?: PushOptions): Promise<number | undefined> {
    return this.#track(() => this.#producer.push(prepare(message, options)));
  }

  pushMany(messages: Iterable<Message>, { delay }: PushOptions = {}): Promise<number[]> {
    return this.#track(() => {
      const prepared = Array.from(messages, (message) => prepare(message, { delay }));
      return Promise.all(prepared.map((message) => this.#producer.push(message) as Promise<number>));
    });
  }

  work(handler: (job: Job<Message>) => unknown, options: WorkOptions = {}): Promise<void> {
    return this.#track(() => {
      const { concurrency = 1, keepDone = USUAL_KEEP_DONE_MS, onError = ignore, onIdle } = options;
      if (typeof handler !== 'function')
        throw invalidArgument('the handler is not a function', 'Call work(handler, options).');
      const settings = {
        concurrency: checkNumber('concurrency', concurrency, 1, 10_000, { whole: true }),
        retry: checkRetry(options.retry),
        keepDoneMs: checkNumber('keepDone', keepDone, 0, 36_500 * DAY_MS),
      };
      const stop = linkedController(options.signal, this.#stopWorking.signal);
      const consuming = { ...settings, handler: handler as Handler, stop: stop.signal, onError, onIdle };
      return consume(this.#database, this.#claimants, this.name, consuming).finally(stop.unlink);
    });
  }

  stats(): Promise<QueueCounts> {
    return this.#track(async () => {
      const [{ pending, delayed, running, done, failed, oldestMs }] = (await queueStats(this.#database, [
        this.name,
      ])) as [QueueCounts & { queue: string }];
      return { pending, delayed, running, done, failed, oldestMs };
    });
  }

  retryFailed(): Promise<number> {
    return this.#track(() => retryFailed(this.#database, this.name));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Jobs that are still running may push. */
  async #close(): Promise<void> {
    this.#stopWorking.abort();
    await this.#calls.idle();
    this.#closed = true;
    await Promise.all([this.#database.close(), this.#claimants.close()]);
  }

  #track<T>(call: () => Promise<T>): Promise<T> {
    return this.#closed ? Promise.reject(closedError('the queue')) : this.#calls.track(call);
  }
}
