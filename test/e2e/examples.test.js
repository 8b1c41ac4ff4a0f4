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
  fs.chmodSync(
    world.write(
      '../bin/gzip',
      `#!/bin/sh\necho $PPID >> ${world.top}/runs; ${gate.wait}; PATH=${process.env.PATH} exec gzip "$@"`,
    ),
    0o755,
  );
  const { agents } = await example(world, 'convert', ['raw'], { PATH: `${world.top}/bin:${process.env.PATH}` });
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
