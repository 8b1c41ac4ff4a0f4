import { once } from 'node:events';
import fc from 'fast-check';
import pg from 'pg';
import { expect } from 'vitest';
import { CHANNEL } from '../../dist/queue/limits.js';
import { deferred } from '../../dist/support/async.js';
import { Proxy } from '../support/proxy.js';
import { range, test, until } from '../support/world.js';

/** Works a queue until it has nothing more for now. */
async function drain(queue, handler = () => {}, options = {}) {
  const jobs = [];
  const stop = new AbortController();
  await queue.work((job) => (jobs.push(job), handler(job)), {
    ...options,
    signal: stop.signal,
    onIdle: () => stop.abort(),
  });
  return jobs;
}

const rows = (world) => world.sql('select id::int, status, attempts, error, message from pathlock.queue order by id');

test('a lone consumer gets any JSON value unchanged and in order', async ({ world }) => {
  const queue = await world.queue();
  const text = fc.string({ unit: fc.integer({ min: 0, max: 0xffff }).map((code) => String.fromCharCode(code)) });
  const messages = [
    null,
    '',
    '\0',
    '\ud800',
    '😀\r\n\u2028',
    '"\\',
    ...fc.sample(text, { seed: 4, numRuns: 1500 }),
    ...fc.sample(fc.jsonValue(), { seed: 5, numRuns: 1500 }),
  ];
  const ids = await Promise.all(messages.map((message) => queue.push(message)));
  const jobs = await drain(queue);
  expect(jobs.map(({ message }) => JSON.stringify(message))).toEqual(
    messages.map((message) => JSON.stringify(message)),
  );
  expect(jobs.map(({ id, attempt }) => [id, attempt])).toEqual(ids.map((id) => [id, 1]));
  expect(await world.sql('select distinct status, attempts from pathlock.queue')).toEqual([
    { status: 'done', attempts: 1 },
  ]);
});

test('a message that cannot be stored is refused alone', async ({ world }) => {
  const queue = await world.queue();
  await world.sql(`create function veto() returns trigger language plpgsql as $$ begin
                     if new.message::text = '"vetoed"' then raise data_exception; end if; return new; end $$;
                   create trigger veto before insert on pathlock.queue for each row execute function veto()`);
  const results = await Promise.allSettled(
    ['a', 'x'.repeat(8 << 20), undefined, 1n, 'vetoed', 'x'.repeat((8 << 20) - 2), 'b'].map((message) =>
      queue.push(message),
    ),
  );
  expect(results.map(({ reason }) => reason?.code)).toEqual([
    undefined,
    ...range(4).map(() => 'INVALID_ARGUMENT'),
    undefined,
    undefined,
  ]);
  await expect(queue.pushMany(['c', undefined])).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  expect((await drain(queue)).map(({ message }) => message[0])).toEqual(['a', 'x', 'b']);
});

test('SQL can push inside its own transaction, and a late commit keeps its place', async ({ world }) => {
  const queue = await world.queue();
  const client = new pg.Client(world.url);
  await client.connect();
  await client.query(`begin; select pathlock.push('jobs', '"undone"'); rollback`);
  await client.query(`begin; select pathlock.push('jobs', jsonb_build_object('late', true))`);
  await queue.pushMany(range(5));
  const jobs = await drain(
    queue,
    ({ message }) => message === 0 && client.query(`commit; select pathlock.push('jobs', '"after"')`),
  );
  await client.end();
  const messages = jobs.map(({ message }) => JSON.stringify(message));
  expect(messages.filter((message) => isNaN(message))).toEqual(['{"late":true}', '"after"']);
});

test('a failing job is retried with backoff, ends as failed with its reason, and can be tried again', async ({
  world,
}) => {
  const queue = await world.queue();
  const id = await queue.push('flaky');
  const fail = ({ attempt }) => Promise.reject(new Error(`no ${attempt}`));
  await drain(queue, fail, { retry: { attempts: 3, backoff: 60_000 } });
  const dueIn = async () =>
    (await world.sql(`select round(date_part('epoch', run_at - now()) / 60) as minutes from pathlock.queue`))[0]
      .minutes;
  for (const minutes of [1, 2]) {
    expect(await dueIn()).toBe(minutes);
    await world.sql('update pathlock.queue set run_at = now()');
    await drain(queue, fail, { retry: { attempts: 3, backoff: 60_000 } });
  }
  expect(await rows(world)).toEqual([{ id, status: 'failed', attempts: 3, error: 'no 3', message: 'flaky' }]);
  expect((await world.cli(['retry', '--queue', 'jobs'])).stdout).toBe('1 message queued again\n');
  expect(await drain(queue)).toMatchObject([{ id, attempt: 1 }]);
});

test('a delayed message waits, a duplicate is dropped, and finished rows are pruned', async ({ world }) => {
  const queue = await world.queue();
  const pushed = await Promise.all([
    queue.push('soon', { delay: 100, dedupKey: 'k' }),
    queue.push('twin', { dedupKey: 'k' }),
    queue.push('never', { delay: 3_600_000 }),
  ]);
  expect(pushed.map((id) => typeof id)).toEqual(['number', 'undefined', 'number']);
  const seen = [];
  void queue.work(({ message }) => seen.push(message), { keepDone: 0 });
  await until('it is delivered and pruned', async () => (await rows(world)).length === 1);
  expect([seen, await queue.stats()]).toMatchObject([['soon'], { pending: 0, delayed: 1, done: 0 }]);
  expect(await queue.push('again', { dedupKey: 'k' })).toBeDefined();
});

test('consumers run side by side, and one that turns slow gives back what it had prefetched, uncharged', async ({
  world,
}) => {
  const [slow, other] = [await world.queue(), await world.queue()];
  await slow.pushMany(range(2000));
  const [stuck, release] = [deferred(), deferred()];
  void slow.work(({ message }) => message === 1000 && (stuck.resolve(), release.promise));
  await stuck.promise;
  const rest = [];
  void other.work((job) => rest.push(job));
  await until('the other has had the rest', () => rest.length === 999);
  release.resolve();
  expect(new Set(rest.map(({ attempt }) => attempt))).toEqual(new Set([1]));
});

test('aborting drains: running jobs finish, and no other starts', async ({ world }) => {
  const queue = await world.queue();
  await queue.pushMany(range(500));
  const stop = new AbortController();
  await queue.work(({ message }) => message === 200 && stop.abort(), { signal: stop.signal });
  expect(
    await world.sql('select status, attempts, count(*)::int from pathlock.queue group by 1, 2 order by 1'),
  ).toEqual([
    { status: 'done', attempts: 1, count: 201 },
    { status: 'pending', attempts: 0, count: 299 },
  ]);
});

test("Q1: a killed consumer's job comes back, with no lease to wait for", async ({ world }) => {
  const queue = await world.queue('jobs', { lease: 3_600_000 });
  const id = await queue.push('job');
  const victim = world.script(
    async ({ openQueue }) => (await openQueue('jobs')).work(() => new Promise(() => console.log('started'))),
    { env: { PATHLOCK_LEASE: '1h' } },
  );
  await victim.prints('started');
  const redelivered = deferred();
  void queue.work(redelivered.resolve);
  await victim.kill();
  expect(await redelivered.promise).toMatchObject({ id, attempt: 2 });
});

test.for([
  [1, 3],
  [4, 3],
  [4, 1],
])(
  'a job that kills every consumer fails alone (%i at once, %i attempts)',
  async ([concurrency, attempts], { world }) => {
    const queue = await world.queue();
    await queue.pushMany(['a', 'b', 'poison', 'c', 'd', 'e']);
    const consumer = async ({ openQueue, given }) => {
      const [jobs, stop] = [await openQueue('jobs'), new AbortController()];
      const handle = async ({ message }) => {
        await new Promise(setImmediate);
        if (message === 'poison') process.kill(process.pid, 'SIGKILL');
      };
      await jobs.work(handle, { ...given, signal: stop.signal, onIdle: () => stop.abort() });
    };
    let crashes = 0;
    await until('all are finished', async () => {
      if ((await world.script(consumer, { given: { concurrency, retry: { attempts } } }).exited) === 'SIGKILL')
        crashes++;
      return (await rows(world)).every(({ status }) => status === 'done' || status === 'failed');
    });
    expect((await rows(world)).filter(({ status }) => status !== 'done')).toMatchObject([
      { message: 'poison', attempts: crashes, error: expect.stringContaining('died') },
    ]);
    // With neighbours, one crash proves nothing, so a single attempt is not enough to fail it.
    expect(crashes).toBe(Math.max(attempts, concurrency > 1 ? 2 : 1));
  },
);

test('a job that runs for many leases is not stolen', async ({ world }) => {
  const [first, second] = [await world.queue('jobs', { lease: 1500 }), await world.queue('jobs', { lease: 1500 })];
  await first.push('long');
  const attempts = [];
  const handle = async ({ attempt }) => {
    attempts.push(attempt);
    await world.sql('select pg_sleep(4.5)');
  };
  for (const queue of [first, second]) void queue.work(handle);
  await until('it is done', async () => (await first.stats()).done === 1);
  expect(attempts).toEqual([1]);
});

test('a listening connection that goes silent is replaced, and polling delivers what nobody announces', async ({
  world,
}) => {
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  proxy.onRequest = (chunk, link) => (link.listens ||= chunk.includes('listen '));
  const queue = await world.queue('jobs', { database: proxy.url, lease: 1500 });
  const [seen, errors] = [[], []];
  void queue.work(({ message }) => seen.push(message), { onError: (error) => errors.push(error.code) });
  await queue.push('before');
  await until('it is done', async () => (await queue.stats()).done === 1);
  proxy.silence({ all: false, only: (link) => link.listens });
  await queue.push('during');
  await until('it is delivered', () => seen.length === 2);
  await world.sql(`insert into pathlock.queue (queue, message, bytes) values ('jobs', '"unannounced"', 1)`);
  await until('it is polled', () => seen.length === 3);
  expect([seen, errors]).toEqual([['before', 'during', 'unannounced'], ['DATABASE_UNREACHABLE']]);
});

test('a consumer that has lost its claim cannot finish the job', async ({ world }) => {
  const [late, successor] = [await world.queue(), await world.queue()];
  await late.push('job');
  const [claimed, finishLate, taken, finish] = range(4).map(() => deferred());
  const stop = new AbortController();
  const working = late.work((job) => (claimed.resolve(job), finishLate.promise), { signal: stop.signal });
  const { signal } = await claimed.promise;
  const lost = once(signal, 'abort');
  await world.sql(
    `select pg_terminate_backend(pid) from pg_locks where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())`,
  );
  await lost;
  void successor.work(() => (taken.resolve(), finish.promise));
  await taken.promise;
  stop.abort();
  finishLate.resolve();
  await working;
  expect(await rows(world)).toMatchObject([{ status: 'running', attempts: 2 }]);
  finish.resolve();
});

test('an integer that a number would round arrives as a bigint', async ({ world }) => {
  const queue = await world.queue();
  await queue.push({ id: 2n ** 64n + 1n });
  await world.sql(`select pathlock.push('jobs', '[9007199254740993, 0.10]')`);
  const [own, foreign] = await drain(queue);
  expect(own.message).toEqual({ id: 2n ** 64n + 1n });
  expect(foreign).toMatchObject({ message: [9007199254740993n, 0.1], json: '[9007199254740993, 0.10]' });
});

test('pushes with the key of a running job give one more run, after it', async ({ world }) => {
  const [queue, events, bystander] = [await world.queue(), [], deferred()];
  await queue.push('first', { dedupKey: 'site' });
  const handle = async ({ message }) => {
    events.push(`${message} starts`);
    if (message === 'bystander') return bystander.resolve();
    if (message !== 'first') return;
    for (const again of ['second', 'third']) await queue.push(again, { dedupKey: 'site' });
    // A free slot has passed over the second message once it has taken this later one.
    await queue.push('bystander');
    await bystander.promise;
    events.push('first ends');
  };
  const stop = new AbortController();
  const working = queue.work(handle, { concurrency: 3, signal: stop.signal });
  await until('all are done', async () => (await rows(world)).filter(({ status }) => status === 'done').length >= 3);
  stop.abort();
  await working;
  expect(events).toEqual(['first starts', 'bystander starts', 'first ends', 'second starts']);
});

test('a frozen consumer loses its job although notifications fill its socket', async ({ world }) => {
  const queue = await world.queue();
  await queue.push('job');
  const freezing = async ({ openQueue }) => {
    await (
      await openQueue('jobs', { lease: 3000 })
    ).work(() => new Promise(() => process.kill(process.pid, 'SIGSTOP')));
  };
  await world.script(freezing).stopped();
  await world.sql(`select count(pg_notify($1, n || repeat('x', 7000))) from generate_series(1, 3000) as n`, [CHANNEL]);
  const taken = deferred();
  void queue.work((job) => taken.resolve(job.message));
  expect(await taken.promise).toBe('job');
});

test('a consumer is not idle while it has messages that it has fetched ahead', async ({ world }) => {
  const queue = await world.queue();
  const [slow, stop, warm] = [[], new AbortController(), deferred()];
  const handler = ({ message }) => {
    if (message !== 'slow') return;
    // After a handler that has kept the event loop for this long, the next one waits for another round.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 25);
    slow.push(message);
  };
  await queue.pushMany(range(100));
  const working = queue.work(handler, {
    signal: stop.signal,
    onIdle: () => (slow.length > 0 ? stop.abort() : warm.resolve()),
  });
  await warm.promise;
  await queue.pushMany(Array(5).fill('slow'));
  await working;
  expect(slow).toHaveLength(5);
});
