// One process of the update and lock benchmarks, as pathlock or as a peer.
import { hash, randomUUID } from 'node:crypto';
import fs from 'node:fs/promises';
import path from 'node:path';
import { fileName } from '../measure.js';
import { hammer, serve, setup } from './serve.js';

const { contender, library, root, url, redisUrl, callers, files, lockOnly, appends } = setup;

const APPENDED = `${'x'.repeat(79)}\n`;

/** Each peer's way to hold a lock on a file, tuned to retry every millisecond. */
const peers = {
  async 'proper-lockfile'() {
    const { lock } = await import('proper-lockfile');
    return (file) =>
      lock(file, {
        realpath: false,
        stale: 600_000,
        retries: { forever: true, minTimeout: 1, maxTimeout: 1, retries: 1 },
      });
  },
  async 'redis-semaphore'() {
    const [{ Redis }, { Mutex }] = await Promise.all([import('ioredis'), import('redis-semaphore')]);
    const redis = new Redis(redisUrl, { enableAutoPipelining: callers > 1 });
    return async (file) => {
      const mutex = new Mutex(redis, path.basename(file), { retryInterval: 1, acquireTimeout: 600_000 });
      await mutex.acquire();
      return () => mutex.release();
    };
  },
  async 'advisory-lock'() {
    const mutexFor = (await import('advisory-lock')).default.default(url);
    return (file) => mutexFor(path.basename(file)).lock();
  },
  async 'pg.Pool'() {
    const pool = new (await import('pg')).Pool({ connectionString: url, max: 16, idleTimeoutMillis: 0 });
    return async (file) => {
      const values = [hash('sha256', path.basename(file), 'buffer').readBigInt64BE()];
      const client = await pool.connect();
      await client.query({ name: 'lock', text: 'select pg_advisory_lock($1)', values });
      return () =>
        client.query({ name: 'unlock', text: 'select pg_advisory_unlock($1)', values }).then(() => client.release());
    };
  },
  'no lock': async () => () => () => {},
};

async function durableIncrement(file) {
  const next = String(Number(await fs.readFile(file, 'utf8')) + 1);
  const temporary = `${file}.${randomUUID()}`;
  await fs.writeFile(temporary, next, { flush: true });
  await fs.rename(temporary, file);
  const folder = await fs.open(path.dirname(file));
  await folder.sync().finally(() => folder.close());
}

const durableAppend = (file) => fs.appendFile(file, APPENDED, { flush: true });

async function asPeer() {
  const lock = await peers[contender]();
  // Callers in one process queue in memory, rather than fight over the lock.
  const tails = new Map();
  const locked = async (file) => {
    const release = await lock(file);
    try {
      // A network client can fail a plain read of a file that another client has just replaced.
      while (
        !lockOnly &&
        (await (appends ? durableAppend : durableIncrement)(file).catch(
          (error) => /ENOENT|ESTALE|-116/.test(error.code) || Promise.reject(error),
        ))
      );
    } finally {
      await release();
    }
  };
  return (name) => {
    const file = `${root}/${name}`;
    const done = tails.get(file)?.then(() => locked(file)) ?? locked(file);
    tails.set(file, done);
    return done.then(() => tails.get(file) === done && tails.delete(file));
  };
}

async function asPathlock() {
  const share = await (await import(library)).openShare(root, { database: url });
  if (appends) return (name) => share.append(name, APPENDED);
  return lockOnly
    ? (name) => share.lock(name).then((lock) => lock.release())
    : (name) => share.update(name, (text) => String(Number(text) + 1));
}

const work = await (library ? asPathlock() : asPeer());
await serve(({ ms }) => hammer({ callers, ms }, () => work(fileName(Math.floor(Math.random() * files), setup))));
process.stdout.write('', () => process.exit());
