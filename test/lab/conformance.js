// What pathlock promises, through two clients with separate caches. $SERVER, where there is one, is the server's own view.
// It runs under Node's own test runner, which starts quickly enough for an emulated machine.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Database } from '../../dist/db/database.js';
import { Commit } from '../../dist/files/protocol/commit.js';
import { RetryCommit } from '../../dist/files/protocol/errors.js';
import { openShare } from '../../dist/index.js';
import { createShare } from '../../dist/share/init.js';
import { keyOf } from '../../dist/share/key.js';
import { listFolder } from '../../dist/watch/list-folder.js';
import { check, observeAppend, observeAppendToAll, observeRead, violationsIn } from '../support/checker.js';
import { Child, CLI, PROJECT } from '../support/child.js';
import { Cluster } from '../support/cluster.js';
import { publicCopy } from '../support/installed.js';
import { NO_LOCK, openLockless } from '../support/lockless.js';
import { buildMutant } from '../support/mutant.js';
import { until } from '../support/until.js';

const setup = process.argv[2];
const [A, B] = [`${process.env.A}/share`, `${process.env.B}/share`];
const SERVER = process.env.SERVER && `${process.env.SERVER}/share`;
/** A GlusterFS brick shows the truth too, but is no way to deliver a file. */
const TRUTH = SERVER ?? `${process.env.BRICK}/share`;
const PATIENCE_MS = 300_000;
const scratch = fs.mkdtempSync(`${os.tmpdir()}/pathlock-lab-`);
const cluster = await Cluster.create({ max_connections: 50 });
const options = { database: await cluster.createDatabase(), lease: 60_000 };
const env = { PATH: process.env.PATH, PATHLOCK_DATABASE_URL: options.database, PATHLOCK_LEASE: '60s' };

const database = await Database.find(options);
createShare(A, await database.id());
const { shareId } = JSON.parse(fs.readFileSync(`${A}/.pathlock/share.json`));
const [a, b] = [await openShare(A, options), await openShare(B, options)];
const lockless = [await openLockless(A, options.database), await openLockless(B, options.database)];
after(async () => {
  await Promise.all([a, b, database, ...lockless].map((open) => open.close()));
  await cluster.destroy();
  fs.rmSync(scratch, { recursive: true });
});

let folders = 0;
function newFolder() {
  const name = `t${folders++}`;
  fs.mkdirSync(`${A}/${name}`);
  // As a change on B would, this makes B forget that it saw the name as absent.
  fs.writeFileSync(`${B}/.seen`, '');
  fs.readdirSync(B);
  fs.unlinkSync(`${B}/.seen`);
  return name;
}

const range = (count) => Array.from({ length: count }, (_, index) => index);
const cli = (args, more) => new Child([process.execPath, CLI, ...args], { env, input: '', ...more });
const withFaults = (...faults) => ({
  ...env,
  NODE_OPTIONS: `--require ${PROJECT}/test/support/fs-faults.cjs`,
  FS_FAULTS: JSON.stringify(faults),
});
const appender = (share) => (file, line) => share.update(file, (text) => (text ?? '') + line);

const appendByUpdate = (path, text) => ['update', path, '--', 'sed', `s/$/${text}/`];

/** The truth, by a way that does not rest on the code under test. */
function stored(file) {
  return fs.existsSync(`${TRUTH}/${file}`) ? fs.readFileSync(`${TRUTH}/${file}`).toString() : undefined;
}

const listed = (folder) =>
  fs
    .readdirSync(`${TRUTH}/${folder}`)
    .filter((name) => name !== '.pathlock-retired')
    .sort();

function closeStale(descriptor) {
  try {
    fs.closeSync(descriptor);
  } catch {
    // GlusterFS reports that the version it had open is gone.
  }
}

/** A plain rename. From a recent CIFS client, an older Samba fails the first try at a file that another client has read. */
function rename(from, to) {
  try {
    fs.renameSync(from, to);
  } catch (error) {
    if (setup !== 'cifs' || error.code !== 'EIO') throw error;
    fs.renameSync(from, to);
  }
}

/** Fills a client's caches, as any program there might. */
function peek(file) {
  for (const look of [
    (name) => fs.readdirSync(name.replace(/\/[^/]*$/, '')),
    fs.statSync,
    fs.readFileSync,
    fs.statSync,
    // On NFSv4 a listing outdates the folder's atime, so the next stat of it would refresh the cache by itself.
    (name) => fs.statSync(name.replace(/\/[^/]*$/, '')),
  ]) {
    try {
      look(file);
    } catch {
      // Absent or stale: that is cached too.
    }
  }
}

/** Two clients take turns, while a backup keeps every old version linked, which is what lets a client go on reading it. */
async function takeTurns(shares, rounds) {
  const [file, backups] = [`${newFolder()}/f`, newFolder()];
  // A client that has seen the file absent must see it appear, too.
  peek(`${shares[0].root}/${file}`);
  const history = [await observeAppend(file, 'first', appender(shares[1]))];
  history.push(await observeRead(file, (name) => shares[0].read(name)));
  for (const round of range(rounds)) {
    const [writer, reader] = round % 2 ? shares : shares.toReversed();
    history.push(await observeAppend(file, `v${round}`, appender(writer)));
    if (round % 3 === 2) history.push(await observeRead(file, (name) => reader.read(name)));
    fs.linkSync(`${writer.root}/${file}`, `${writer.root}/${backups}/${round}`);
    peek(`${writer.root}/${file}`);
  }
  return history;
}

const failuresIn = (history) => history.flatMap(({ value, why }) => (why ? `${value}: ${why}` : []));

test('a file and a folder that one client saw absent are seen as soon as the other has made them', async () => {
  for (const use of ['read', 'update']) {
    const folder = newFolder();
    for (const file of [`${folder}/f`, `${folder}/sub/f`]) {
      peek(`${B}/${file}`);
      fs.mkdirSync(`${A}/${file}/..`.replace(/\/f\/\.\.$/, ''), { recursive: true });
      await a.write(file, 'from a');
      assert.equal(await (use === 'read' ? b.read(file) : b.update(file, (text) => text)), 'from a', `${use} ${file}`);
    }
  }
});

test('updates and reads are fresh while old versions stay linked', async () => {
  const history = await takeTurns([a, b], 30);
  assert.deepEqual([violationsIn(check(history, stored)), failuresIn(history)], [{}, []]);
});

// CIFS and bindfs give fresh content of an existing file by themselves.
test('control: without the refresh, the same checker finds fault', { skip: /cifs|bindfs/.test(setup) }, async (t) => {
  const mutant = await import(buildMutant(scratch, 'refresh'));
  const shares = [await mutant.openShare(A, options), await mutant.openShare(B, options)];
  const history = await takeTurns(shares, 30).finally(() => Promise.all(shares.map((share) => share.close())));
  const verdict = check(history, stored);
  t.diagnostic(JSON.stringify(verdict));
  assert.notDeepEqual(violationsIn(verdict), {});
});

test('a file that one client has moved away is absent to the other', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'old');
  const archive = newFolder();
  assert.equal(await b.read(file), 'old');
  peek(`${B}/${file}`);
  rename(`${A}/${file}`, `${A}/${archive}/f`);
  assert.equal(await b.read(file), undefined);
});

// No lease is broken by this, so a CIFS client keeps its handles of the old version. So it is after a rename by an older client.
test('a file that is replaced on the server itself is seen at once', { skip: !SERVER }, async (t) => {
  const c = await openShare(`${process.env.C ?? process.env.B}/share`, options);
  t.after(() => c.close());
  for (const share of [b, c]) {
    const file = `${newFolder()}/f`;
    for (const round of range(6)) {
      fs.writeFileSync(`${SERVER}/${file}.new`, `version ${round}`);
      fs.renameSync(`${SERVER}/${file}.new`, `${SERVER}/${file}`);
      assert.equal(await share.read(file), `version ${round}`);
    }
  }
});

test('a write in place, by a program that takes no lock, is seen', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'old');
  peek(`${B}/${file}`);
  fs.writeFileSync(`${A}/${file}`, 'newer', { flush: true });
  assert.equal(await b.update(file, (text) => `${text}!`), 'newer!');
});

test('a new version of the same size is read fresh, by pathlock and under its lock', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'one');
  peek(`${B}/${file}`);
  await a.write(file, 'two');
  assert.equal(await b.read(file), 'two');
  peek(`${B}/${file}`);
  await a.write(file, 'six');
  assert.equal(await b.withLock(file, () => fs.readFileSync(`${B}/${file}`).toString()), 'six');
});

test('a command under pathlock lock sees the latest version', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'old');
  fs.linkSync(`${A}/${file}`, `${A}/${file}.backup`);
  const { stdout } = await b
    .withLock(file, async () => {
      const command = cli(['lock', '--verbose', `${B}/${file}`, 'cat', `${B}/${file}`]);
      await until('it waits', () => command.stderr.includes('waiting'), PATIENCE_MS);
      peek(`${B}/${file}`);
      await a.write(file, 'new');
      return { done: command.done };
    })
    .then(({ done }) => done);
  assert.match(stdout, /\nnew$/);
});

/** Counts in a file with plain reads, on each client in turn, and gives what each try led to. */
async function countUnder(lock, file, store) {
  const outcomes = [];
  for (const share of [b, a, b, a]) {
    peek(`${share.root}/${file}`);
    const other = share === a ? b : a;
    peek(`${other.root}/${file}`);
    const count = async () => {
      const read = Number(fs.readFileSync(`${share.root}/${file}`));
      // A backup keeps the old version alive, which is what lets a client go on reading it.
      fs.linkSync(`${share.root}/${file}`, `${share.root}/${file}.${outcomes.length}`);
      await store(share, String(read + 1));
      return read + 1;
    };
    outcomes.push(await share.withLock(lock, count).catch((error) => error.code));
  }
  return outcomes;
}

test('a plain read under a lock on another path is fresh', async () => {
  const [file, lock] = [`${newFolder()}/n`, `${newFolder()}/job`];
  await a.withLock(lock, () => a.write(file, '0'));
  assert.deepEqual(await countUnder(lock, file, (share, text) => share.write(file, text)), [1, 2, 3, 4]);
});

test('a plain read under NAME.lock is fresh, though plain programs write NAME', async () => {
  const file = `${newFolder()}/n`;
  await a.write(file, '0');
  const store = ({ root }, text) => {
    fs.writeFileSync(`${root}/${file}.new`, text, { flush: true });
    // CIFS cannot rename over a file that another client keeps open.
    if (setup === 'cifs') rename(`${root}/${file}`, `${root}/${file}.old${text}`);
    fs.renameSync(`${root}/${file}.new`, `${root}/${file}`);
  };
  assert.deepEqual(await countUnder(`${file}.lock`, file, store), [1, 2, 3, 4]);
});

// The check needs the cache to be stale still. GlusterFS renews its own within a second, and NFS renews a folder's
// when a file is created in it, so the new version is drafted elsewhere.
test(
  'a write is refused while the cache that a plain read came from is stale',
  { skip: setup === 'gluster' },
  async (t) => {
    const draft = `${newFolder()}/draft`;
    const stores = {
      write: (file, text) => b.write(file, text),
      move: (file, text) => (fs.writeFileSync(`${B}/${draft}`, text), b.move(draft, file)),
    };
    for (const [name, store] of Object.entries(stores)) {
      const [file, lock] = [`${newFolder()}/n`, `${newFolder()}/job`];
      await a.write(file, '1');
      await b.read(file);
      fs.linkSync(`${A}/${file}`, `${A}/${file}.backup`);
      peek(`${B}/${file}`);
      await a.write(file, '5');
      const count = () => b.withLock(lock, () => store(file, String(Number(fs.readFileSync(`${B}/${file}`)) + 1)));
      await count().catch(
        (error) => (assert.match(error.message, /earlier version/), t.diagnostic(`${name} was refused`), count()),
      );
      assert.equal(stored(file), '6', name);
    }
  },
);

test('a file that is open on either client can be replaced, and is never lost', async () => {
  // CIFS hands out an open handle again to whoever asks with the same flags, and the last ones are pathlock's own.
  const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
  for (const [root, flags] of [
    [A, O_RDONLY],
    [B, O_RDONLY],
    [B, O_RDONLY | O_NOFOLLOW | O_NONBLOCK],
  ]) {
    const file = `${newFolder()}/f`;
    await a.write(file, '1');
    await b.read(file);
    const descriptor = fs.openSync(`${root}/${file}`, flags);
    await appender(a)(file, '2');
    // A CIFS client that has given up on the server's inode numbers cannot reach a new version until the old is closed.
    const refused = await appender(b)(file, '3').then(
      () => false,
      (error) => (assert.match(error.message, /earlier version open/), true),
    );
    closeStale(descriptor);
    if (refused) await appender(b)(file, '3');
    // CIFS defers a close, and so the deletion that waits for it, by a second.
    if (setup === 'cifs') await sleep(1500);
    assert.equal(await a.update(file, (text) => `${text}4`), '1234');
    assert.equal(stored(file), '1234');
  }
});

test('the fence refuses a late commit, from either client, of a new or an existing file', async () => {
  for (const [successor, initial] of [a, b].flatMap((share) => [
    [share, 'old'],
    [share, undefined],
  ])) {
    const relative = `${newFolder()}/f`;
    if (initial) await a.write(relative, initial);
    const late = await Commit.stage(lockless[0].share, NO_LOCK, {
      given: `${A}/${relative}`,
      relative,
      key: keyOf(shareId, relative),
    });
    // The successor changes nothing, so no check of the target can stand in for the fence.
    await successor.update(relative, () => undefined);
    await assert.rejects(
      late.publish(Buffer.from('late')),
      (error) => late.explain(error) instanceof RetryCommit || assert.fail(error),
    );
    await late.close();
    assert.equal(stored(relative), initial);
  }
});

test('writers with no lock at all lose nothing', async (t) => {
  const file = `${newFolder()}/f`;
  const history = [];
  const race = async ({ append }, index) => {
    for (let count = 0, end = Date.now() + 20_000; count < 3 || (count < 200 && Date.now() < end); count++) {
      const event = await observeAppend(file, `${index}.${count}`, append);
      history.push(event);
      await sleep(Math.random() * Math.min(2 * (event.end - event.start), 2000));
    }
  };
  await Promise.all(lockless.map(race));
  const verdict = check(history, stored);
  t.diagnostic(JSON.stringify(verdict));
  assert.deepEqual(violationsIn(verdict), {});
  assert.ok(verdict.acknowledged >= 3);
});

test('contending writers all succeed, readers see whole and fresh files, and nothing is left behind', async () => {
  const folder = newFolder();
  const history = [];
  const work = async (share, index) => {
    for (const count of range(25)) {
      history.push(await observeAppend(`${folder}/f`, `${index}.${count}`, appender(share)));
      history.push(await observeRead(`${folder}/f`, (name) => share.read(name)));
    }
  };
  await Promise.all([a, b, a, b].map(work));
  assert.deepEqual([violationsIn(check(history, stored)), failuresIn(history)], [{}, []]);
  // CIFS cannot remove a folder until its deferred closes are done, so the last of it goes with a later update.
  // Each update keeps the staging folder for up to ten more seconds, so the next one must not come before that.
  const isTidy = () => until('it is swept', () => listed(folder).length === 1, 15_000).catch(() => false);
  await until('it is tidy', async () => (await isTidy()) || void (await a.update(`${folder}/f`, () => undefined)));
});

// A race between a rename and a listing leaves a GlusterFS server in this state. A rename behind its back does too.
test('a server that lists a file with its previous inode costs no update', { skip: setup !== 'gluster' }, async () => {
  for (const previousIsLinked of [false, true]) {
    const folder = newFolder();
    await a.write(`${folder}/f`, 'old');
    await a.write(`${folder}/next`, 'new');
    await b.read(`${folder}/f`);
    if (previousIsLinked) fs.linkSync(`${A}/${folder}/f`, `${A}/${folder}/backup`);
    else execFileSync('find', [`${process.env.BRICK}/.glusterfs`, '-samefile', `${TRUTH}/${folder}/f`, '-delete']);
    fs.renameSync(`${TRUTH}/${folder}/next`, `${TRUTH}/${folder}/f`);
    if (!previousIsLinked) assert.equal(await b.read(`${folder}/f`), 'new');
    await b.append(`${folder}/f`, '+');
    assert.equal(stored(`${folder}/f`), 'new+');
  }
});

test('a writer that is killed just before or after a rename leaves a whole file for the other client', async () => {
  for (const then of ['kill', 'killAfter']) {
    const file = `${newFolder()}/f`;
    await a.write(file, 'old');
    const writer = cli(appendByUpdate(`${A}/${file}`, '+'), { env: withFaults({ call: 'rename', then }) });
    assert.equal(await writer.exited, 'SIGKILL');
    // On CIFS the first rename only moves the file aside.
    const expected = then === 'kill' || setup === 'cifs' ? 'old' : 'old+';
    assert.equal(await b.read(file), expected);
    assert.equal(await b.update(file, (text) => `${text}!`), `${expected}!`);
  }
});

// The client hides an open target before it renames, whether or not the rename then succeeds.
test('a displaced writer that wakes while its host has the file open loses nothing', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'first ');
  const reader = fs.openSync(`${A}/${file}`, 'r');
  const late = cli(appendByUpdate(`${A}/${file}`, 'late '), { env: withFaults({ call: 'rename', then: 'stop' }) });
  await until('it is frozen', () => late.stderr.includes('FAULT'), PATIENCE_MS);
  await lockless[1].append(file, 'successor ');
  // Its other threads may freeze at a rename of their own.
  await until('it has ended', async () => (late.kill('SIGCONT'), await sleep(300), !late.isRunning), PATIENCE_MS);
  closeStale(reader);
  const { status, stderr } = await late.done;
  // CIFS may refuse the second try for as long as the earlier version is open.
  assert.ok(status === 0 || setup === 'cifs', stderr);
  assert.equal(await b.read(file), `first successor ${status === 0 ? 'late ' : ''}`);
});

test('a folder that one client has rotated is written afresh by the other', async () => {
  const folder = newFolder();
  await b.write(`${folder}/f`, 'old');
  fs.renameSync(`${A}/${folder}`, `${A}/${folder}.1`);
  fs.mkdirSync(`${A}/${folder}`);
  // GlusterFS trusts what it knows of a folder's name for a second.
  if (setup === 'gluster') await sleep(1200);
  await b.append(`${folder}/f`, 'new');
  assert.deepEqual([stored(`${folder}.1/f`), stored(`${folder}/f`)], ['old', 'new']);
});

test('an update that changes nothing does not answer from a folder that the other client has rotated', async () => {
  const folder = newFolder();
  await b.write(`${folder}/f`, 'old');
  fs.renameSync(`${A}/${folder}`, `${A}/${folder}.1`);
  fs.mkdirSync(`${A}/${folder}`);
  fs.writeFileSync(`${A}/${folder}/f`, 'new');
  if (setup === 'gluster') await sleep(1200);
  assert.equal(await b.update(`${folder}/f`, (text) => text), 'new');
});

test('rights that change between two updates are kept', { skip: !SERVER || setup === 'cifs' }, async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, '');
  for (const mode of [0o644, 0o644, 0o600, 0o600, 0o664, 0o600]) {
    fs.chmodSync(`${B}/${file}`, mode);
    await appender(a)(file, '+');
    assert.equal(fs.statSync(`${SERVER}/${file}`).mode & 0o777, mode);
  }
});

test("a private file stays private, and its owner's", { skip: !SERVER }, async () => {
  const file = `${newFolder()}/f`;
  fs.writeFileSync(`${SERVER}/${file}`, 'old', { mode: 0o600 });
  fs.chownSync(`${SERVER}/${file}`, 1, 1);
  await appender(b)(file, '+');
  // Samba stores an ACL whose mask shows in the mode, so this tries the access instead.
  const readAs = (uid) =>
    new Child(['setpriv', `--reuid=${uid}`, '--regid=1', '--clear-groups', 'cat', `${SERVER}/${file}`]);
  assert.equal((await readAs(1).done).stdout, 'old+', 'its owner');
  assert.equal(await readAs(2).exited, 1, 'another member of its group');
  assert.equal(fs.statSync(`${SERVER}/${file}`).uid, 1);
});

// A CIFS mount shows one owner and mode for everything.
test(
  "two users keep a file's group and mode, and evict each other's leftovers",
  { skip: setup === 'cifs' },
  async () => {
    const folder = newFolder();
    await a.write(`${folder}/f`, 'root ');
    for (const [name, mode] of [
      [`${folder}/f`, 0o660],
      [folder, 0o770],
    ]) {
      fs.chownSync(`${A}/${name}`, 5001, 5100);
      fs.chmodSync(`${A}/${name}`, mode);
    }
    await appender(b)(`${folder}/f`, 'root ');
    assert.equal(fs.statSync(`${B}/${folder}/f`).uid, 5001);
    const copy = publicCopy(fs.mkdtempSync(`${os.tmpdir()}/pathlock-copy-`));
    const as = (uid, args) =>
      new Child(['setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--groups=5100', ...copy.argv, ...args], {
        env,
        input: `${uid} `,
        cwd: '/',
      }).done;
    try {
      assert.equal(
        (await as(5001, ['update', `${A}/${folder}/f`, '--', 'sh', '-c', 'kill -KILL $PPID'])).status,
        'SIGKILL',
      );
      assert.deepEqual(await as(5002, ['append', `${B}/${folder}/f`]), { status: 0, stdout: '', stderr: '' });
      assert.deepEqual(await as(5001, ['append', `${A}/${folder}/f`]), { status: 0, stdout: '', stderr: '' });
    } finally {
      copy.remove();
    }
    const { gid, mode } = fs.statSync(`${A}/${folder}/f`);
    assert.deepEqual([stored(`${folder}/f`), gid, mode & 0o777], ['root root 5002 5001 ', 5100, 0o660]);
  },
);

test('appends from both clients stay in one file, and reads are whole and fresh', async () => {
  const file = `${newFolder()}/f`;
  const history = [await observeAppend(file, 'first', appender(a))];
  const { ino } = fs.statSync(`${TRUTH}/${file}`);
  const work = async (share, index) => {
    for (const count of range(10)) {
      history.push(await observeAppend(file, `${index}.${count}`, (...args) => share.append(...args)));
      history.push(await observeRead(file, (name) => share.read(name)));
      peek(`${share.root}/${file}`);
    }
  };
  await Promise.all([a, b, a, b].map(work));
  assert.deepEqual([violationsIn(check(history, stored)), failuresIn(history)], [{}, []]);
  assert.equal(fs.statSync(`${TRUTH}/${file}`).ino, ino);
});

test('an update sees what the other client has just appended', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'first');
  for (const round of range(3)) {
    peek(`${B}/${file}`);
    await a.append(file, ` a${round}`);
    await appender(b)(file, ` b${round}`);
  }
  assert.equal(stored(file), 'first a0 b0 a1 b1 a2 b2');
});

test(
  'a quick attempt that is killed while its rename hides the file is finished by the other client',
  { skip: /cifs|gluster/.test(setup) },
  async () => {
    const file = `${newFolder()}/f`;
    await a.write(file, 'old');
    await b.read(file);
    const writer = cli(['write', `${A}/${file}`], {
      input: 'new',
      env: withFaults({ call: 'rename', then: 'kill', hides: true }),
    });
    assert.equal(await writer.exited, 'SIGKILL');
    assert.equal(stored(file), undefined);
    assert.equal(await b.update(file, (text) => `${text}!`), 'new!');
  },
);

test(
  'a displaced quick attempt that wakes while its host has the file open loses nothing',
  { skip: /cifs|gluster/.test(setup) },
  async () => {
    const file = `${newFolder()}/f`;
    await a.write(file, 'first');
    const late = cli(['write', `${A}/${file}`], {
      input: 'late',
      env: withFaults({ call: 'rename', then: 'stop' }, { call: 'rmdir', path: 'aside', then: 'kill' }),
    });
    await until('it is frozen', () => late.stderr.includes('FAULT'), PATIENCE_MS);
    await lockless[1].append(file, ' successor');
    await a.read(file);
    const reader = fs.openSync(`${A}/${file}`, 'r');
    assert.equal(await late.kill('SIGCONT'), 'SIGKILL');
    closeStale(reader);
    assert.equal(await b.read(file), 'first successor');
  },
);

test('an empty file can be appended to', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, '');
  await b.append(file, 'first\n');
  assert.equal(await a.read(file), 'first\n');
});

test('tail -f follows appends from the other client', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'first\n');
  await b.read(file);
  // Its own choice of inotify, which no other client triggers, depends on the filesystem's type.
  const tail = new Child(['tail', '---disable-inotify', '-s', '0.2', '-f', `${B}/${file}`]);
  try {
    await tail.prints('first');
    for (const line of ['second', 'third']) await a.append(file, `${line}\n`);
    await until('it has printed them', async () => (await sleep(200), tail.stdout.includes('third')), PATIENCE_MS);
    assert.equal(tail.stdout, 'first\nsecond\nthird\n');
  } finally {
    await tail.kill();
  }
});

test('appends and commits of two files with no lock at all lose nothing, and leave no half', async (t) => {
  const files = [`${newFolder()}/f`, `${newFolder()}/f`];
  const history = await observeAppendToAll(files, 'first', lockless[0].appendToAll);
  const race = async (host, index) => {
    for (let count = 0, end = Date.now() + 20_000; count < 4 || (count < 100 && Date.now() < end); count++) {
      const value = `${index}.${count}`;
      const events = await (count % 2
        ? observeAppendToAll(files, value, host.appendToAll)
        : observeAppend(files[index], value, host.appendInPlace));
      const [{ start, end }] = [events].flat();
      history.push(...[events].flat());
      await sleep(Math.random() * Math.min(2 * (end - start), 4000));
    }
  };
  await Promise.all(lockless.map(race));
  for (const file of files) await b.update(file, () => undefined);
  const verdict = check(history, stored);
  t.diagnostic(JSON.stringify(verdict));
  assert.deepEqual(violationsIn(verdict), {});
  assert.ok(verdict.acknowledged >= 6);
});

/** Kills a writer on one client once it has committed, and has the other client update the last of its files. */
async function interrupt(kind, successor) {
  const files = range(kind === 'append' ? 1 : 2).map(() => `${newFolder()}/f`);
  for (const file of files) await a.write(file, 'old\n');
  for (const file of files) await b.read(file);
  const [first, second] = files.map((file) => `${A}/${file}`);
  const writer =
    kind === 'append'
      ? cli(['append', first], {
          input: 'new\n',
          env: withFaults({ call: 'write', path: '/f$', then: 'kill', torn: true }),
        })
      : cli(['update', first, '--also', second, '--', 'sed', '-i', '$a new'], {
          env: withFaults({ call: 'rename', path: 'committed$', then: 'killAfter' }),
        });
  assert.equal(await writer.exited, 'SIGKILL');
  const read = await b.read(files.at(-1));
  await appender(successor)(files.at(-1), 'next\n');
  const direct = files.map(stored);
  return { read, direct, all: await b.readAll(files) };
}

test('the other client finishes half an append, and a commit of two files, of a writer that was killed', async () => {
  const one = ['old\nnew\nnext\n'];
  assert.deepEqual(await interrupt('append', b), { read: 'old\n', direct: one, all: one });
  const two = ['old\nnew\n', ...one];
  assert.deepEqual(await interrupt('two files', b), { read: 'old\nnew\n', direct: two, all: two });
});

test('control: a client that evicts committed records leaves half of each', async () => {
  const mutant = await import(buildMutant(fs.mkdtempSync(`${scratch}/mutant-`), 'committed appends'));
  const share = await mutant.openShare(B, options);
  try {
    assert.deepEqual((await interrupt('append', share)).all, ['old\nnenext\n']);
    assert.deepEqual((await interrupt('two files', share)).all, ['old\nnew\n', 'old\nnext\n']);
  } finally {
    await share.close();
  }
});

test('a writer that wakes in the middle of its append adds nothing to what its successors have made', async () => {
  const file = `${newFolder()}/f`;
  await a.write(file, 'first\n');
  const late = cli(['append', `${A}/${file}`], {
    input: 'late\n',
    env: withFaults({ call: 'write', path: '/f$', then: 'stop' }),
  });
  await until('it is frozen', () => late.stderr.includes('FAULT'), PATIENCE_MS);
  await lockless[1].appendInPlace(file, 'successor\n');
  await until('it has ended', async () => (late.kill('SIGCONT'), await sleep(300), !late.isRunning), PATIENCE_MS);
  assert.equal(await late.exited, 0, late.stderr);
  assert.equal(stored(file), 'first\nlate\nsuccessor\n');
});

test(
  'an append is not acknowledged into a log that either client has deleted',
  { skip: ['cifs', 'bindfs'].includes(setup) },
  async () => {
    for (const remover of [A, B]) {
      const file = `${newFolder()}/f`;
      await a.write(file, 'first\n');
      await b.read(file);
      const late = cli(['append', `${A}/${file}`], {
        input: 'late\n',
        env: withFaults({ call: 'write', path: '/f$', then: 'stop' }),
      });
      await until('it is frozen', () => late.stderr.includes('FAULT'), PATIENCE_MS);
      fs.rmSync(`${remover}/${file}`);
      await until('it has ended', async () => (late.kill('SIGCONT'), await sleep(300), !late.isRunning), PATIENCE_MS);
      assert.ok((await late.exited) !== 0 || stored(file) === 'late\n', `${remover}: ${late.stderr}`);
    }
  },
);

test('a move and a removal on one client are seen on the other', async () => {
  const [from, to] = [`${newFolder()}/f`, `${newFolder()}/g`];
  await a.write(from, 'moved');
  await a.write(to, 'old');
  for (const file of [from, to]) peek(`${B}/${file}`);
  await a.move(from, to);
  assert.deepEqual(await b.readAll([from, to]), [undefined, 'moved']);
  assert.equal(await b.remove(to), true);
  assert.equal(await a.read(to), undefined);
  assert.deepEqual([from, to].map(stored), [undefined, undefined]);
});

test('agents find what the other client and the server wrote, and handle each file once', async () => {
  const [inbox, uploads, lists, out] = range(4).map(newFolder);
  // In an emulated machine, a scan every second would leave the jobs no CPU.
  const scanEvery = /nfs|cifs/.test(setup) ? '10s' : '1s';
  const agents = [];
  const start = async (root) => {
    const ready = { stableFor: '500ms' };
    const rules = [
      { name: 'ledger', watch: `${root}/${inbox}`, ready, mergeInto: `${root}/${out}/ledger`, onSuccess: 'delete' },
      {
        name: 'copy',
        watch: `${root}/${uploads}`,
        ready,
        run: ['cat', '{path}'],
        output: `${root}/${out}/copies/{name}`,
        onSuccess: { moveTo: `${root}/${out}/done` },
      },
      { name: 'stamp', watch: `${root}/${lists}`, ready, update: ['sed', 's/$/+/'] },
    ];
    const config = `${scratch}/${root === A ? 'a' : 'b'}.yaml`;
    fs.writeFileSync(config, JSON.stringify({ scanEvery, rules }));
    const agent = cli(['agent', '--config', config]);
    agents.push(agent);
    const isWatching = () => agent.stderr.match(/"watching/g)?.length >= 3 || !agent.isRunning;
    await until('it is watching', async () => (await sleep(200), isWatching()), PATIENCE_MS);
  };
  const expected = [];
  const deliver = async (root, round) => {
    const put = (file, content) => (
      fs.writeFileSync(`${root}/${file}.part`, content),
      fs.renameSync(`${root}/${file}.part`, `${root}/${file}`)
    );
    for (const index of range(5))
      put(`${inbox}/${round}.${index}`, `${expected[expected.push(`${round}.${index}`) - 1]}\n`);
    put(`${uploads}/same`, String(round));
    put(`${lists}/${round}`, 'x\n');
    const isDone = () =>
      [inbox, uploads].every((folder) => listed(folder).every((name) => name.startsWith('.'))) &&
      stored(`${lists}/${round}`)?.includes('+');
    await until(`round ${round} is done`, async () => (await sleep(200), isDone()), PATIENCE_MS);
  };

  try {
    await start(A);
    await deliver(B, 0);
    await start(B);
    await deliver(SERVER ?? A, 1);
    await deliver(A, 2);
    assert.deepEqual(await Promise.all(agents.map((agent) => agent.kill('SIGTERM'))), [0, 0]);
    assert.deepEqual(stored(`${out}/ledger`).trim().split('\n').sort(), expected);
    assert.deepEqual(
      listed(`${out}/done`).map((name) => stored(`${out}/done/${name}`)),
      ['0', '1', '2'],
    );
    assert.deepEqual(
      [stored(`${out}/copies/same`), ...range(3).map((round) => stored(`${lists}/${round}`))],
      ['2', 'x+\n', 'x+\n', 'x+\n'],
    );
    assert.doesNotMatch(agents.map(({ stderr }) => stderr).join(), /"error"/);
  } catch (error) {
    console.error(agents.map(({ stderr }) => stderr).join('\n'));
    throw error;
  } finally {
    await Promise.all(agents.map((agent) => agent.kill()));
  }
});

test("a scan's listing renews the stat of each file", { skip: !setup.startsWith('nfs') }, async () => {
  const folder = newFolder();
  const names = range(30).map(String);
  for (const name of names) fs.writeFileSync(`${A}/${folder}/${name}`, '');
  const scan = async () =>
    (await listFolder(`${A}/${folder}`, fs.statSync(`${A}/${folder}`), names.length)).map(
      ({ name }) => fs.statSync(`${A}/${folder}/${name}`).size,
    );
  await scan();
  for (const name of names) fs.appendFileSync(`${SERVER}/${folder}/${name}`, 'x');
  assert.deepEqual(await scan(), Array(30).fill(1));
});

test('doctor finds the default mount sound', async () => {
  const { status, stdout } = await cli(['doctor', B]).done;
  assert.equal(status, 0, stdout);
  // bindfs calls itself only "fuse", which could be anything.
  assert.doesNotMatch(stdout, setup === 'bindfs' ? /^warn +(?!filesystem)\w/m : /^warn/m);
});
