// One host's writer in a campaign: it appends unique values and reads, and records what it was told.
import { hash, randomUUID } from 'node:crypto';
import fs from 'node:fs';
import pg from 'pg';
import system from '../../dist/files/fs/system.cjs';
import { observeAppend, observeAppendToAll, observeRead } from '../support/checker.js';

const { name, root, url, library, history, lease } = JSON.parse(process.argv[2]);
const [LANES, CALLERS, FILE_LIFE_MS] = [3, 48, 1000];

/** The control: an advisory lock with a lease, around a temporary file and a rename. */
function plainShare() {
  const pool = new pg.Pool({ connectionString: url, max: LANES, options: `-c idle_session_timeout=${lease}` }).on(
    'error',
    () => {},
  );
  const read = async (file) =>
    fs.existsSync(`${root}/${file}`) ? fs.readFileSync(`${root}/${file}`, 'utf8') : undefined;
  const refused = (error) => Promise.reject(Object.assign(error, { hint: 'no lock' }));
  async function update(file, change) {
    const client = (await pool.connect().catch(refused)).on('error', () => {}).setMaxListeners(0);
    try {
      await client
        .query('select pg_advisory_lock($1)', [hash('sha256', file, 'buffer').readBigInt64BE()])
        .catch(refused);
      const temporary = `${root}/${file}.${randomUUID()}`;
      await fs.promises.writeFile(temporary, change(await read(file)), { flush: true });
      // Faults are injected at pathlock's `Fs`, so this call has to go through it.
      await system.blocking.rename(temporary, `${root}/${file}`);
    } finally {
      await client.query('select pg_advisory_unlock_all()').then(
        () => client.release(),
        (error) => client.release(error),
      );
    }
  }
  return { read, update };
}

async function open() {
  if (!library) return plainShare();
  for (const { openShare } = await import(library); ; await new Promise((resolve) => setTimeout(resolve, 100))) {
    const share = await openShare(root, { database: url, lease }).catch((error) =>
      error.hint ? undefined : Promise.reject(error),
    );
    if (share) return share;
  }
}

const share = await open();
const log = fs.openSync(`${history}/${name}`, 'a');
const record = (event) => fs.writeSync(log, `${JSON.stringify(event)}\n`);
// Files are kept short, so that the run's cost does not grow with its length.
const fileOf = (lane) => `logs/${Math.floor(Date.now() / FILE_LIFE_MS)}.${lane}`;
const replace = (file, line) => share.update(file, (text) => (text ?? '') + line);
const appendToAll = (files, line) => share.updateAll(files, (texts) => texts.map((text) => (text ?? '') + line));

/** The first lane's files are replaced, and the second's appended to. The third's are also changed together with another. */
async function write(lane, index, value) {
  const file = fileOf(lane);
  if (!library || lane === 0) return [await observeAppend(file, value, replace)];
  if (lane === 2 && index === 1) return observeAppendToAll([file, file.replace('logs', 'pairs')], value, appendToAll);
  return [await observeAppend(file, value, (...args) => share.append(...args))];
}

let count = 0;
let stopping = false;
process.on('SIGTERM', () => (stopping = true));

async function caller(lane, index) {
  while (!stopping) {
    const events = await write(lane, index, `${name}.${count++}`);
    const [event] = events;
    events.forEach(record);
    if (event.outcome !== 'acknowledged') await new Promise((resolve) => setTimeout(resolve, 100));
    // A read fails while this host's mount is away.
    if (index === 0)
      await observeRead(event.file, (file) => share.read(file)).then(
        record,
        (error) => error.hint || Promise.reject(error),
      );
  }
}

await Promise.all(
  Array.from({ length: library ? LANES * CALLERS : LANES }, (_, index) =>
    caller(index % LANES, Math.floor(index / LANES)),
  ),
);
await share.close?.();
process.exit();
