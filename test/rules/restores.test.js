import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { range, test } from '../support/world.js';

const MERGE = { mergeInto: 'ledger', onSuccess: 'keep' };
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
  expect((await world.once(config)).stdout).toContain('rule rule0 is paused');
  expect(world.read('ledger')).toBe('a\n');
  expect(await check(world)).toMatchObject({ status: 1, stdout: expect.stringMatching(/share .* restored.*resume/) });

  await world.cli(['rule', 'resume', 'rule0']);
  world.write('in/other', 'c\n');
  await world.settled(config);
  expect(world.lines('ledger').sort(), 'the kept file is merged again').toEqual(['a', 'a', 'c']);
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

test('a rule whose results have all its files starts afresh after a restore, and doubles nothing', async ({
  world,
}) => {
  const config = world.config(MERGE);
  await merge(world, config, 'a\n');
  copy(world.root, `${world.top}/backup`);
  await merge(world, config, 'a\nb\n');
  copy(`${world.top}/backup`, world.root);
  await world.once(config);
  await world.cli(['rule', 'forget', '--force', 'rule0']);
  const afresh = world.config({ ...MERGE, existing: 'skip' });
  await world.settled(afresh);
  world.write('in/other', 'c\n');
  await world.settled(afresh);
  expect(world.read('ledger')).toBe('a\nc\n');
});

test('a restore is noticed although the agent was killed just after its job', async ({ world }) => {
  const config = world.config(MERGE);
  await merge(world, config, 'a\n');
  const backup = execFileSync('pg_dump', ['--clean', '--schema=pathlock', world.url]);
  world.write('in/log', 'a\nb\n');
  const agent = await world.agent(config);
  await agent.prints('job.succeeded');
  agent.kill('SIGKILL');
  await agent.exited;
  execFileSync('psql', ['--quiet', world.url], { input: backup, stdio: 'pipe' });
  await world.once(config);
  expect(world.read('ledger')).toBe('a\nb\n');
});

test('a running agent notices a restore too', async ({ world }) => {
  const config = world.config({ ...MERGE, ready: { stableFor: '2s' } });
  await merge(world, config, 'a\n');
  copy(world.root, `${world.top}/backup`);
  const agent = await world.agent(config);
  world.write('in/log', 'a\nb\n');
  await agent.prints('job.succeeded');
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
