// Real programs work in a share while agents and writers are busy there. Nothing may be lost or doubled.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { isRoot } from '../support/cluster.js';
import { test, until } from '../support/world.js';

const FILES_A_ROUND = 12;
const ROUNDS = process.env.FAULTS === 'short' ? 4 : 40;

const RULES = [
  { watch: 'in', mergeInto: 'ledger', onSuccess: 'delete' },
  { watch: 'ordered', order: { by: 'name' }, mergeInto: 'sequence', onSuccess: { moveTo: 'done' } },
  { watch: 'raw', run: ['cat', '{path}'], output: 'out/{name}', onSuccess: { moveTo: 'originals' } },
];

/** Updates and appends until its stdin ends, and then gives what was acknowledged and what was in doubt. */
async function keepWriting({ share, given: name }) {
  const result = { counted: 0, lines: [], doubtful: [], errors: [] };
  let isStopped = false;
  process.stdin.resume().on('end', () => (isStopped = true));
  for (let index = 0; !isStopped; index++) {
    const line = `${name}-${index}`;
    await share
      .update(`${share.root}/counter`, (text) => String(Number(text ?? 0) + 1))
      .then(
        () => result.counted++,
        (error) => result.errors.push(error.message),
      );
    await share.append(`${share.root}/log`, `${line}\n`).then(
      () => result.lines.push(line),
      (error) => (error.code === 'OUTCOME_UNKNOWN' ? result.doubtful.push(line) : result.errors.push(error.message)),
    );
  }
  return result;
}

/** Two agents and two writers on one share. */
class BusyShare {
  delivered = [];

  static async start(world) {
    const busy = Object.assign(new BusyShare(), { world, config: world.config(RULES, { scanEvery: '300ms' }) });
    busy.agents = await world.agents(2, busy.config);
    busy.writers = ['a', 'b'].map((given) => world.script(keepWriting, { given }));
    await until('the writers are at work', () => world.read('log'));
    return busy;
  }

  deliver() {
    for (let count = 0; count < FILES_A_ROUND; count++) {
      const name = String(this.delivered.length);
      for (const { watch } of RULES) this.world.deliver(`${watch}/${name}`, `${name}\n`);
      this.delivered.push(name);
    }
  }

  /** Runs a shell command after each round of deliveries, again and again until the agents have taken them. */
  async beside(script, allowedStatuses = [0]) {
    let runs = 0;
    for (let round = 0; round < ROUNDS; round++) {
      this.deliver();
      await until('the round is taken', async () => {
        const env = { RUN: String(runs++), PATH: `${process.env.PATH}:/usr/sbin` };
        const { status, stderr } = await this.world.spawn(['sh', '-c', script], { env }).done;
        expect(allowedStatuses, stderr).toContain(status);
        return this.waiting().length === 0;
      });
    }
  }

  waiting() {
    return RULES.flatMap(({ watch }) => fs.readdirSync(this.world.path(watch)).filter((name) => /^\d/.test(name)));
  }

  /** The lines of a file and of those that it has been rotated to, the oldest first. */
  linesOf(file) {
    const rotated = fs.readdirSync(this.world.root).filter((name) => name.startsWith(`${file}.`));
    const newestLast = rotated.sort((a, b) => b.split('.')[1] - a.split('.')[1]);
    return [...newestLast, file].flatMap((name) => this.world.lines(name));
  }

  /** Stops the writers, and checks every file. Gives the errors that the writers met. */
  async verify() {
    const { world, delivered } = this;
    for (const writer of this.writers) writer.process.stdin.end();
    const results = await Promise.all(this.writers.map(async ({ done }) => JSON.parse((await done).stdout)));
    const all = (key) => results.flatMap((result) => result[key]);
    await until('all is taken', () => this.waiting().length === 0);
    await world.settled(this.config);

    expect(
      this.linesOf('ledger')
        .filter((line) => /^\d/.test(line))
        .sort(),
    ).toEqual(delivered.toSorted());
    expect(this.linesOf('sequence')).toEqual(delivered);
    for (const folder of ['done', 'out', 'originals']) {
      expect(world.list(folder).filter((name) => !name.startsWith('.'))).toEqual(delivered.toSorted());
      expect(delivered.flatMap((name) => world.lines(`${folder}/${name}`))).toEqual(delivered);
    }
    expect(Number(world.read('counter'))).toBe(results[0].counted + results[1].counted);
    const logged = this.linesOf('log');
    expect(new Set(logged).size).toBe(logged.length);
    expect(logged.filter((line) => !all('doubtful').includes(line)).sort()).toEqual(all('lines').sort());
    expect(this.agents.map(({ isRunning }) => isRunning)).toEqual([true, true]);
    return all('errors');
  }
}

// Each of these has a status of its own for files that change or vanish while it reads.
test.for([
  ['rsync -a', 'rsync -a --delete ./ ../backup', [0, 23, 24]],
  ['tar', 'tar -cf ../backup.tar --warning=none .', [0, 1, 2]],
  ['cp -al', 'rm -rf ../snapshot-$((RUN % 3)); cp -al . ../snapshot-$((RUN % 3))', [0, 1]],
])('a backup by %s', async ([, script, statuses], { world }) => {
  const busy = await BusyShare.start(world);
  const inodes = () => ['log', 'ledger'].map((name) => fs.statSync(world.path(name)).ino);
  world.write('ledger', '');
  const before = inodes();
  await busy.beside(script, statuses);
  expect(await busy.verify()).toEqual([]);
  expect(inodes()).toEqual(before);
});

test.for(['create', 'nocreate'])('logrotate, with %s', async (mode, { world }) => {
  const busy = await BusyShare.start(world);
  const files = ['log', 'ledger', 'sequence'].map((name) => world.path(name)).join(' ');
  world.write('../rotate.conf', `${files} {\n rotate 2000\n missingok\n ${mode}\n}\n`);
  await busy.beside('logrotate --force --state ../rotate.state ../rotate.conf', [0, 1]);
  expect(await busy.verify()).toEqual([]);
  expect(world.read('log.2')).toBeDefined();
});

test('rm -rf on subfolders that the agents are emptying', async ({ world }) => {
  const busy = await BusyShare.start(world);
  const fill = 'mkdir -p .new; for i in 1 2 3 4 5 6; do echo "doomed-$RUN-$i" > .new/$i; done; mv .new in/sub$RUN';
  await busy.beside(`${fill}; rm -rf in/sub$((RUN - 1 - RUN % 3))`, [0, 1]);
  expect(await busy.verify()).toEqual([]);
  const doomed = world.lines('ledger').filter((line) => line.startsWith('doomed'));
  expect([doomed.length > 0, new Set(doomed).size]).toEqual([true, doomed.length]);
});

test.runIf(isRoot)('a disk that fills, again and again', async ({ world }) => {
  world.mount(world.root, '-t', 'tmpfs', '-o', 'size=64m,mode=755', 'tmpfs');
  expect((await world.cli(['init', world.root])).status).toBe(0);
  const busy = await BusyShare.start(world);
  for (let round = 0; round < ROUNDS; round++) {
    busy.deliver();
    const complaints = () => busy.agents.map(({ stderr }) => stderr.match(/ENOSPC|no space/gi)?.length ?? 0).join();
    const before = complaints();
    await world.spawn(['dd', 'if=/dev/zero', 'of=ballast', 'bs=1M']).done;
    await until('an agent has met it', () => complaints() !== before || busy.waiting().length === 0);
    fs.rmSync(world.path('ballast'));
    await until('the round is taken', () => busy.waiting().length === 0);
  }
  const errors = await busy.verify();
  expect([errors.length > 0, errors.filter((message) => !/ENOSPC|no space/i.test(message))]).toEqual([true, []]);
});

test('a backup that was made in mid-work is restored with rsync', async ({ world }) => {
  const busy = await BusyShare.start(world);
  await busy.beside('rsync -a --delete ./ ../backup', [0, 23, 24]);
  busy.deliver();
  await world.spawn(['rsync', '-a', '--delete', './', '../backup']).done;
  busy.deliver();
  await busy.verify();
  await Promise.all(busy.agents.map((agent) => agent.kill('SIGTERM')));

  execFileSync('rsync', ['-a', '--delete', '--checksum', `${world.top}/backup/`, world.root]);
  const contents = () => ['ledger', 'sequence', 'counter'].map((name) => world.read(name));
  const restored = contents();
  await world.once(busy.config);
  expect((await world.cli(['status', '--check'])).stdout).toContain('restored');
  // A record that the backup has caught may be finished, but nothing is rolled back or added twice.
  contents().forEach((content, index) => expect(content.startsWith(restored[index])).toBe(true));
  for (const name of ['ledger', 'sequence']) expect(new Set(world.lines(name)).size).toBe(world.lines(name).length);
});
