import fs from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';
import { range, test, until } from '../support/world.js';

/** Starts three agents on one of the shipped examples, with the test's share in place of /mnt/nas. */
async function example(world, name, folders, env) {
  fs.cpSync(`${PROJECT}/config`, `${world.top}/config`, { recursive: true });
  const config = `${world.top}/config/${name}.yaml`;
  fs.writeFileSync(config, fs.readFileSync(config, 'utf8').replaceAll('/mnt/nas', world.root));
  world.mkdir(...folders);
  const agents = await world.agents(3, config, { env });
  return { config, agents, jobsDone: () => agents.map(({ stderr }) => stderr.match(/done in/g)?.length ?? 0) };
}

/** The environment in which a program first notes its agent in `runs`, and waits at a gate. */
function gated(world, program, gate, then = `PATH=${process.env.PATH} exec ${program} "$@"`) {
  fs.chmodSync(
    world.write(`../bin/${program}`, `#!/bin/sh\necho $PPID >> ${world.top}/runs; ${gate.wait}; ${then}`),
    0o755,
  );
  return { PATH: `${world.top}/bin:${process.env.PATH}` };
}

/** Resolves once another command has begun in place of the killed agent's. */
async function killFirstRunner(world, agents) {
  const runs = world.runs();
  await agents.find(({ pid }) => `${pid}` === runs[0]).kill();
  await until('another agent takes over', () => world.runs().length > runs.length);
}

const files = (world, folder) =>
  world
    .list(folder)
    .filter((name) => /\.\w+$/.test(name))
    .map((name) => name.replace(/\d{4}-\d\d-\d\d/, 'DATE'));
const sum = (numbers) => numbers.reduce((total, number) => total + number);

test('import partner uploads', async ({ world }) => {
  const { config } = await example(world, 'import', ['sftp/acme', 'sftp/globex']);
  world.write('sftp/acme/a.csv', 'id,item\n1,anvil\n');
  world.write('sftp/acme/a.csv.done', '');
  world.write('sftp/acme/unfinished.csv', 'id,item\n');
  world.write('sftp/globex/b.CSV', 'id,item\n2,bolt\n');
  world.write('sftp/globex/bad.csv', 'item\n3,cog\n');
  await until('the bad one is set aside', () => world.read('failed/globex/bad.csv.error'));
  await world.settled(config);
  expect(world.read('failed/globex/bad.csv.error')).toContain('the header has no id column');
  expect(files(world, 'archive')).toEqual(['acme/DATE/a.csv', 'acme/DATE/a.csv.done', 'globex/DATE/b.CSV']);

  world.write('failed/globex/bad.csv', 'id,item\n3,cog\n');
  await world.cli(['retry', 'failed']);
  await until('it is archived', () => files(world, 'archive').length === 4);
  expect(
    world
      .list('imported')
      .map((name) => world.read(`imported/${name}`))
      .sort(),
  ).toEqual(['1,anvil\n', '2,bolt\n', '3,cog\n']);
  expect(files(world, 'failed')).toEqual([]);
});

test('convert on several machines', async ({ world }) => {
  const gate = world.gate();
  const { agents } = await example(world, 'convert', ['raw'], gated(world, 'gzip', gate));
  for (const index of range(9)) world.write(`raw/d${index % 2}/${index}.log`, `content ${index}`);
  await until('every slot is taken', () => world.runs().length === 6);
  expect(world.runs().sort()).toEqual(agents.flatMap(({ pid }) => [`${pid}`, `${pid}`]).sort());
  await agents[0].kill();
  expect(files(world, 'compressed')).toEqual([]);
  gate.open();
  await until('all are there', () => files(world, 'compressed').filter((name) => name.endsWith('.gz')).length === 9);
  for (const index of range(9))
    expect(String(gunzipSync(fs.readFileSync(world.path(`compressed/d${index % 2}/${index}.log.gz`))))).toBe(
      `content ${index}`,
    );
});

test('collect into one file', async ({ world }) => {
  const { config } = await example(world, 'collect', ['inbox', 'reports']);
  for (const index of range(12)) {
    world.write(`inbox/${index}.txt`, `${index}\n`);
    world.write(`reports/host${index}.json`, `{"load": ${index}}`);
  }
  await world.settled(config);
  expect(world.lines('ledger.log').sort()).toEqual(range(12).map(String).sort());
  expect(JSON.parse(world.read('index.json'))).toEqual(
    Object.fromEntries(range(12).map((index) => [`host${index}.json`, { load: index }])),
  );
  expect([files(world, 'inbox'), files(world, 'reports/indexed').length]).toEqual([[], 12]);
});

test('rebuild after a burst', async ({ world }) => {
  const { jobsDone } = await example(world, 'rebuild', ['repo']);
  for (const index of range(40)) world.write(`repo/package-${index}.rpm`, String(index));
  await until(
    'every job is over',
    async () =>
      world.read('repo/SHA256SUMS') && !(await world.sql(`select from pathlock.queue where status <> 'done'`)).length,
  );
  expect([world.lines('repo/SHA256SUMS').length, sum(jobsDone())]).toEqual([40, 1]);
});

test('normalise in place', async ({ world }) => {
  const { config, jobsDone } = await example(world, 'normalise', ['state']);
  world.write('state/a.json', '{"b":1,"a":2}');
  await until('it is rewritten', () => sum(jobsDone()));
  await world.settled(config);
  expect([world.read('state/a.json'), sum(jobsDone())]).toEqual(['{\n  "a": 2,\n  "b": 1\n}\n', 1]);
});

test('in order', async ({ world }) => {
  const banks = ['north', 'south', 'west'];
  const { agents } = await example(world, 'in-order', ['banks', 'books']);
  for (const index of range(30))
    for (const bank of banks) world.write(`upload/${bank}/day-${29 - index}.txt`, `${29 - index}\n`);
  for (const bank of banks) fs.renameSync(world.path(`upload/${bank}`), world.path(`banks/${bank}`));
  const busy = await until('an agent is at work', () => agents.find(({ stderr }) => stderr.includes('done in')));
  await busy.kill();
  await until('all are taken', () => world.list('banks').join() === banks.join());
  for (const bank of banks) expect(world.lines(`books/${bank}.log`)).toEqual(range(30).map(String));
});

test('collect CSV', async ({ world }) => {
  const { agents } = await example(world, 'collect-csv', ['partners', 'daily']);
  const upload = (name, content, time) => {
    fs.utimesSync(world.write('draft', content), new Date(time), new Date(time));
    world.mkdir('partners/acme', 'partners/globex');
    fs.renameSync(world.path('draft'), world.path(`partners/${name}`));
  };
  // In Berlin, this is the next day.
  for (const index of range(40))
    upload(
      `acme/${index}.csv`,
      index % 2 ? `id,item\n${index},anvil` : `\ufeffid;item\r\n${index};anvil\r\n`,
      '2026-03-01T23:30Z',
    );
  upload('globex/a.csv', 'sku\n007\n', '2026-03-01T12:00Z');
  upload('globex/b.csv', Buffer.from('\ufeffsku\n008\n', 'utf16le'), '2026-03-01T12:00Z');
  const busy = await until('an agent is at work', () => agents.find(({ stderr }) => stderr.includes('done in')));
  await busy.kill();
  await until(
    'all are taken',
    () => world.list('partners').join() === 'acme,globex' && world.read('rejected/globex/b.csv.error'),
  );
  const [header, ...rows] = world.lines('daily/acme/2026-03-02.csv');
  expect([header, rows.sort()]).toEqual([
    'id,item',
    range(40)
      .map((index) => `${index},anvil`)
      .sort(),
  ]);
  expect(world.read('daily/globex/2026-03-01.csv')).toBe('sku\n007\n');
  expect(world.read('rejected/globex/b.csv.error')).toContain('UTF-16');
});

test('a folder as one delivery', async ({ world }) => {
  const gate = world.gate();
  const { agents, config } = await example(world, 'bundles', ['drops', 'packed'], gated(world, 'tar', gate));
  for (const name of ['late/part-0.csv', 'monday/part-0.csv', 'monday/more/part-1.csv', 'monday/_SUCCESS'])
    world.write(`drops/${name}`, name);
  await gate.reached();
  await killFirstRunner(world, agents);
  gate.open();
  await until('it is archived', () => world.read('loaded/monday/_SUCCESS'));
  await world.settled(config);
  expect([files(world, 'loaded'), files(world, 'drops'), world.list('packed')]).toEqual([
    ['monday/more/part-1.csv', 'monday/part-0.csv'],
    ['late/part-0.csv'],
    ['monday.tar'],
  ]);
});

test('be told', async ({ world }) => {
  const gate = world.gate();
  const env = gated(world, 'logger', gate, `echo "$2: $(tr '\\n' ' ')" >> ${world.top}/alerts`);
  const { agents } = await example(world, 'alerts', ['orders'], env);
  world.write('orders/bad.csv', 'item\ncog\n');
  await gate.reached();
  await killFirstRunner(world, agents);
  gate.open();
  await until('the failure is told', () => world.read('../alerts'));
  await world.sql(`update pathlock.rules set arrived_at = now() - interval '27 h'`);
  await world.once(`${world.top}/config/alerts.yaml`, { env });
  expect(world.lines('../alerts')).toEqual([
    expect.stringMatching(/^bad.csv: .*the header has no id column/),
    expect.stringMatching(/^orders: no file has come since/),
  ]);
  expect((await world.cli(['status'])).stdout).toContain('rule orders is overdue');
});

test('one config for a fleet', async ({ world }) => {
  const gate = world.gate();
  const { agents } = await example(world, 'fleet', ['scans'], { ...gated(world, 'gzip', gate), NAS: world.root });
  for (const index of range(9)) world.write(`scans/d${index % 2}/${index}.tif`, `page ${index}`);
  await until(
    'every licence is in use, and more wait',
    async () => world.runs().length >= 3 && (await world.advisoryLocks()).some(({ granted }) => !granted),
  );
  expect(world.runs()).toHaveLength(3);
  await killFirstRunner(world, agents);
  gate.open();
  await until('all are archived', () => world.list('scans').join() === 'd0,d1');
  expect([files(world, 'compressed').length, files(world, 'archive').length]).toEqual([9, 9]);
});
