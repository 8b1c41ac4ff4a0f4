import fs from 'node:fs';
import { expect } from 'vitest';
import { freePort, isRoot } from '../support/cluster.js';
import { range, test, until } from '../support/world.js';

/** It fails on content with "bad" in it, until the file `mended` exists. */
const picky = (world) => ({
  run: ['sh', '-c', `cat "$1"; test -e ${world.top}/mended || ! grep -q bad "$1"`, 'sh', '{path}'],
  output: 'out/{name}',
  retry: { attempts: 1 },
  onSuccess: { moveTo: 'done' },
  onFailure: { moveTo: 'failed' },
});

const failuresOf = async (world) => JSON.parse((await world.cli(['status', '--json'])).stdout).rules[0].failed;

async function deliverInTurn(world, config, contents) {
  for (const content of contents) {
    world.deliver('in/prices', content);
    await world.once(config);
  }
}

test('retry leaves a failure that a later delivery has outdone, unless it is forced', async ({ world }) => {
  const config = world.config(picky(world));
  await deliverInTurn(world, config, ['bad monday', 'tuesday']);
  world.write('../mended', '');
  expect((await world.cli(['retry', '--rule', 'rule0'])).stdout).toContain('--force');
  await world.settled(config);
  expect(world.read('out/prices')).toBe('tuesday');

  await world.cli(['retry', '--force', '--rule', 'rule0']);
  await world.settled(config);
  expect(world.list('failed')).toEqual([]);
  expect(world.list('out').map((name) => world.read(`out/${name}`))).toContain('bad monday');
});

test('several failed deliveries of one name are retried oldest first', async ({ world }) => {
  const config = world.config({ ...picky(world), ifExists: 'replace' });
  await deliverInTurn(world, config, ['bad 1', 'bad 2', 'bad 3']);
  world.write('../mended', '');
  await world.cli(['retry', '--rule', 'rule0']);
  await world.settled(config);
  expect(['prices', 'prices.1', 'prices.2'].map((name) => world.read(`done/${name}`))).toEqual([
    'bad 1',
    'bad 2',
    'bad 3',
  ]);
  expect(world.read('out/prices')).toBe('bad 3');
});

test('why tells of the latest delivery first', async ({ world }) => {
  const config = world.config(picky(world));
  await deliverInTurn(world, config, ['bad', 'good']);
  expect((await world.cli(['why', 'in/prices'])).stdout).toMatch(/done at.*another delivery failed/s);
  await deliverInTurn(world, config, ['bad again']);
  expect((await world.cli(['why', 'in/prices'])).stdout).toMatch(/rule0.*failed at.*prices\.1/);
});

test.for([
  ['is delivered well', {}, (world) => world.deliver('in/prices', 'good')],
  ['is deleted where it was set aside', {}, (world) => fs.rmSync(world.path('failed/prices'))],
  ['is deleted where it lay', { onFailure: 'keep' }, (world) => fs.rmSync(world.path('in/prices'))],
])('a failure ends when its file %s', async ([, rule, cure], { world }) => {
  const config = world.config({ ...picky(world), ...rule });
  await deliverInTurn(world, config, ['bad']);
  expect(await failuresOf(world), 'before').toBe(1);
  cure(world);
  await world.settled(config);
  expect(await failuresOf(world), 'after').toBe(0);
});

test.for([
  ['appends to', 'echo seen >> "$1"'],
  ['replaces', 'sed -i s/^/x/ "$1"'],
])('a command that %s its own input stops after three runs, with the cause', async ([, script], { world }) => {
  const config = world.config({ run: world.recorder('run', script) });
  world.write('in/f', 'a\n');
  await (await world.agent(config)).prints('changes its own input');
  await world.once(config);
  expect(world.runs()).toHaveLength(3);
});

test('a batch command that changes a file in its folder stops after three runs, with the cause', async ({ world }) => {
  const run = ['sh', '-c', `echo run >> ${world.top}/runs; echo built >> "$1/index"`, 'sh', '{dir}'];
  const config = world.config({ run, batch: { quietFor: '50ms' } });
  world.write('in/f', 'a');
  await (await world.agent(config)).prints('changes its own input');
  await world.once(config);
  expect(world.runs()).toHaveLength(3);
});

test('an upload that goes on during runs, and between them too, is not blamed on the command', async ({ world }) => {
  const gate = world.gate();
  const config = world.config({ run: world.recorder('$(wc -c < "$1")', `${gate.wait}; rm ${world.top}/gate*`) });
  world.write('in/f', 'x');
  for (const round of range(4)) {
    const agent = await world.agent(config);
    await gate.reached();
    if (round < 3) fs.appendFileSync(world.path('in/f'), 'x');
    const stopped = agent.kill('SIGTERM');
    await agent.prints('stopping once');
    gate.open();
    await stopped;
    expect(agent.stdout + agent.stderr).not.toContain('its own input');
    fs.appendFileSync(world.path('in/f'), 'x');
  }
  expect(world.runs()).toEqual(['1', '3', '5', '7']);
});

test('an update whose filter edits the file itself runs once, and names -i', async ({ world }) => {
  world.write('in/f', 'a\n');
  const { stdout, stderr } = await world.once(world.config({ update: ['sed', '-i', 's/^/x/', '{path}'] }));
  expect(stdout + stderr).toContain('leave out -i');
  expect(world.read('in/f')).toBe('xa\n');
});

const ONE_ATTEMPT = { retry: { attempts: 1 }, onSuccess: 'delete', onFailure: { moveTo: 'failed' } };

/** Starts an agent, and waits until its health check names a cause. */
async function obstructedAgent(world, rule, cause, options) {
  const port = await freePort();
  const agent = await world.agent(world.config({ ...ONE_ATTEMPT, ...rule }, { metrics: { port } }), options);
  const health = () => fetch(`http://127.0.0.1:${port}/healthz`);
  await until(`/healthz names ${cause}`, async () => (await (await health()).text()).includes(cause));
  expect((await health()).status).toBe(503);
  return { agent, recovers: () => until('it is healthy', async () => (await health()).ok) };
}

test.for([
  ['ENOSPC', 'space'],
  ['EDQUOT', 'quota'],
  ['EROFS', 'a writable share'],
  ['EMFILE', 'file descriptors'],
])('%s uses up no attempt, and shows in /healthz', async ([errno, cause], { world }) => {
  world.write('in/f', 'order\n');
  const rule = { mergeInto: 'books/ledger' };
  const faults = [{ call: 'open', path: 'books/.pathlock-stage/', every: true, then: 'fail', errno }];
  const { agent } = await obstructedAgent(world, rule, cause, { faults });
  await agent.kill('SIGTERM');
  await world.agent(world.config({ ...ONE_ATTEMPT, ...rule }));
  await until('it has left the inbox', () => world.list('in').length === 0);
  expect(world.read('books/ledger')).toBe('order\n');
});

test.runIf(isRoot)('a command that fails on a full share runs again once there is room', async ({ world }) => {
  world.mkdir('in');
  world.mount(world.path('in'), '-t', 'tmpfs', '-o', 'size=64k', 'tmpfs');
  world.write('in/f.csv', 'order');
  expect(() => world.write('in/filler', Buffer.alloc(1 << 20))).toThrow('ENOSPC');
  const rule = { include: ['*.csv'], run: ['cp', '{path}', '{dir}/copy'] };
  const { recovers } = await obstructedAgent(world, rule, 'space');
  fs.rmSync(world.path('in/filler'));
  await recovers();
  expect(world.read('in/copy')).toBe('order');
});

test('a watched folder that turns into a symlink is reported', async ({ world }) => {
  const agent = await world.agent(world.config({ run: world.recorder() }, { scanEvery: '1s' }));
  fs.renameSync(world.path('in'), world.path('moved'));
  fs.symlinkSync('moved', world.path('in'));
  await agent.prints('symbolic link');
});
