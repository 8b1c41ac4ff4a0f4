// One process of the queue benchmarks, as pathlock or as a peer.
import { once, EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { hammer, serve, setup } from './serve.js';

const { contender, url } = setup;
const CONCURRENCY = 24;

/** Each gives push, pushMany, and work, which resolves to the way to stop. */
const contenders = {
  async pathlock() {
    const queue = await (await import('pathlock')).openQueue('jobs', { database: url });
    return {
      push: (message) => queue.push(message),
      pushMany: (messages) => queue.pushMany(messages),
      work(handle) {
        const stop = new AbortController();
        const working = queue.work(handle, { concurrency: CONCURRENCY, signal: stop.signal });
        return () => (stop.abort(), working);
      },
    };
  },
  async 'graphile-worker'() {
    const { Logger, makeWorkerUtils, run } = await import('graphile-worker');
    const options = {
      connectionString: url,
      maxPoolSize: 24,
      logger: new Logger(() => () => {}),
      noHandleSignals: true,
    };
    const utils = await makeWorkerUtils(options);
    await utils.migrate();
    return {
      push: (message) => utils.addJob('jobs', message),
      pushMany: (messages) => utils.addJobs(messages.map((payload) => ({ identifier: 'jobs', payload }))),
      async work(handle, { batched }) {
        const worker = batched ? { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } : {};
        const runner = await run({
          ...options,
          concurrency: CONCURRENCY,
          taskList: { jobs: handle },
          preset: { worker },
        });
        return () => runner.stop();
      },
    };
  },
  async 'pg-boss'() {
    const boss = await new (await import('pg-boss')).default({
      connectionString: url,
      max: 16,
      supervise: false,
    }).start();
    await boss.createQueue('jobs');
    return { push: (message) => boss.send('jobs', message) };
  },
};

const queue = await contenders[contender]();

const tasks = {
  ready: () => {},
  push: (request) => hammer(request, () => queue.push({ to: 'someone' })),
  async fill({ count }) {
    for (let done = 0; done < count; done += 10_000)
      await queue.pushMany(Array.from({ length: Math.min(10_000, count - done) }, (_, n) => ({ n })));
  },
  /** Until the last completion has been recorded. */
  async consume({ count }) {
    const events = new EventEmitter();
    const finished = once(events, 'finished');
    const memory = [];
    let handled = 0;
    const started = performance.now();
    const handle = () => {
      if (++handled % (count / 10) === 0) memory.push(process.memoryUsage.rss() / 2 ** 20);
      if (handled === count) events.emit('finished');
    };
    const stop = await queue.work(handle, { batched: true });
    await finished;
    await stop();
    return { rate: (1000 * count) / (performance.now() - started), memory };
  },
  async latency({ count }) {
    const events = new EventEmitter();
    const stop = await queue.work(() => void events.emit('started', performance.now()), { batched: false });
    await sleep(300);
    const latencies = [];
    while (latencies.length < count) {
      await sleep(5 + Math.random() * 10);
      const before = performance.now();
      const [[after]] = await Promise.all([once(events, 'started'), queue.push({})]);
      latencies.push(after - before);
    }
    await stop();
    return latencies;
  },
};
await serve(({ task, ...request }) => tasks[task](request));
