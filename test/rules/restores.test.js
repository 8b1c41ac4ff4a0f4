import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { range, test, until } from '../support/world.js';

const MERGE = { mergeInto: 'ledger', onSuccess: 'keep' };
const STAMP = '.pathlock-state/stamp';
const copy = (from, to) => execFileSync('rsync', ['-a', '--delete', '--checksum', `${from}/`, to]);
const check = (world) => world.cli(['status', '--check']);

async function merge(world, config, text) {
  world.write('in/log', text);
  await world.settled(config);
}

test('a share that has gone back pauses its rules, until they are resumed', async ({ world }) => {
  const config = world.config(MERGE);
  await merge(world, config, 'a\n');
  copy(world.root, `${world.top}/backup`);
  await merge(world, config, 'a\nb\n');
  copy(`${world.top}/backup`, world.root);
  await world.once(config);
  expect(world.read('ledger')).toBe('a\n');
  expect(await check(world)).toMatchObject({ status: 1, stdout: expect.stringMatching(/share .* restored.*resume/) });

  await world.cli(['rule', 'resume', 'rule0']);
  world.write('in/other', 'c\n');
  await world.settled(config);
  expect(world.read('ledger')).toContain('c\n');
  await world.cli(['rule', 'pause', 'rule0']);
  expect((await check(world)).stdout).not.toContain('restored');
});

test('a database that has gone back pauses the rules before a kept file is merged again', async ({ world }) => {
  const config = world.config(MERGE);
  await merge(world, config, 'a\n');
  const backup = execFileSync('pg_dump', ['--clean', '--schema=pathlock', world.url]);
  await merge(world, config, 'a\nb\n');
  execFileSync('psql', ['--quiet', world.url], { input: backup, stdio: 'pipe' });
  await world.once(config);
  expect(world.read('ledger')).toBe('a\nb\n');
  expect((await check(world)).stdout).toMatch(/database .* restored/);
});

test('a running agent notices a restore too', async ({ world }) => {
  const config = world.config({ ...MERGE, ready: { stableFor: '2s' } });
  await merge(world, config, 'a\n');
  copy(world.root, `${world.top}/backup`);
  const first = world.read(STAMP);
  const agent = await world.agent(config);
  world.write('in/log', 'a\nb\n');
  await until('it has merged, and advanced the stamp', () => world.read(STAMP) !== first);
  await until(
    'the database knows',
    async () => (await world.sql('select 1 from pathlock.stamps where written = begun')).length,
  );
  copy(`${world.top}/backup`, world.root);
  await agent.prints('rule.paused');
  expect(world.read('ledger')).toBe('a\n');
});

test.for(['kill', 'killAfter'])('a death at the stamp (%s) is no restore', async (then, { world }) => {
  const config = world.config(MERGE);
  await merge(world, config, 'a\n');
  world.write('in/log', 'a\nb\n');
  expect((await world.once(config, { faults: [{ call: 'rename', path: 'stamp$', then }] })).status).toBe('SIGKILL');
  await merge(world, config, 'a\nb\nc\n');
  expect(world.read('ledger')).toBe('a\nb\nc\n');
});

test('agents that advance the stamp at once see no restore', async ({ world }) => {
  const config = world.config(MERGE);
  for (const round of range(3)) {
    for (const file of range(20)) world.write(`in/${round}-${file}`, 'line\n');
    await Promise.all(range(3).map(() => world.settled(config)));
  }
  expect([world.lines('ledger').length, (await check(world)).status]).toEqual([60, 0]);
});

test('an agent that cannot write the stamp says so, and works', async ({ world }) => {
  fs.writeFileSync(world.path('.pathlock-state'), '');
  world.write('in/log', 'a\n');
  expect((await world.once(world.config(MERGE))).stderr).toContain('a restore may go unnoticed');
  expect(world.read('ledger')).toBe('a\n');
});
