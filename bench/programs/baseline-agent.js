// The agent that one would write first: chokidar, better-queue, an advisory lock on a pool, and a table of what is done.
import { hash } from 'node:crypto';
import { once } from 'node:events';
import BetterQueue from 'better-queue';
import { watch } from 'chokidar';
import pg from 'pg';
import handle from './handler.js';
import { serve, setup } from './serve.js';

const pool = new pg.Pool({ connectionString: setup.url, max: 16 });

async function run({ path }) {
  const key = [hash('sha256', path, 'buffer').readBigInt64BE()];
  const client = await pool.connect();
  const query = (name, text, values) => client.query({ name, text, values });
  // Whoever holds the lock is doing the file, so there is no need to wait for it.
  if ((await query('lock', 'select pg_try_advisory_lock($1) as got', key)).rows[0].got) {
    if ((await query('check', 'select from done where path = $1', [path])).rowCount === 0) {
      handle({ path });
      await query('record', 'insert into done values ($1)', [path]);
    }
    await query('unlock', 'select pg_advisory_unlock($1)', key);
  }
  client.release();
}

const queue = new BetterQueue((task, done) => void run(task).then(() => done()), { concurrent: 16 });
const ready = once(
  watch(setup.folder).on('add', (path) => queue.push({ path })),
  'ready',
);
await serve(() => ready);
