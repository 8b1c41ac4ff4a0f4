import { userInfo } from 'node:os';
import { expect } from 'vitest';
import { fussy, ONE_ATTEMPT, told, toldAsJson } from '../support/operator.js';
import { pretend } from '../support/pretend.js';
import { range, test, until } from '../support/world.js';

async function expectProblem(world, text, ...flags) {
  expect(await world.cli(['status', '--check', ...flags])).toMatchObject({
    status: 1,
    stdout: expect.stringContaining(text),
  });
}

test('status --check fails for a failure, an old backlog and an overdue feed, and not for a pause', async ({
  world,
}) => {
  const config = world.config({ run: fussy(world), ...ONE_ATTEMPT, expect: { every: '1h' } });
  world.write('in/a', 'bad');
  await world.once(config);
  await expectProblem(world, 'rule rule0 has 1 failure');
  await told(world, 'dismiss', 'in/a');
  await told(world, 'rule', 'pause', 'rule0');
  await (await world.queue()).push('a');
  expect(await told(world, 'status', '--check')).toMatch(/^ok\nnote: rule rule0 has been paused/);
  await world.sql(
    `insert into pathlock.queue (queue, message, bytes) select 'pathlock:rule:' || id, '{}', 0 from pathlock.rules`,
  );
  await expectProblem(world, 'rule rule0 has a file that has waited', '--max-wait', '1ms');
  await expectProblem(world, 'queue jobs has a message that has waited', '--max-wait', '1ms');
  await world.sql(`update pathlock.rules set arrived_at = now() - interval '2 h'`);
  await expectProblem(world, 'rule rule0 is overdue');
});

test('a rule that has lost its agent is a problem, and one that has left its config is hidden', async ({ world }) => {
  const rules = range(3).map((index) => ({ watch: `in${index}`, run: ['true'] }));
  const names = async (...flags) => (await toldAsJson(world, 'status', ...flags)).rules.map(({ name }) => name);
  const first = await world.agent(world.config(rules));
  world.config(rules.slice(0, 2));
  first.process.kill('SIGHUP');
  await until('the reload has hidden one', async () => (await names()).length === 2);
  await first.kill('SIGTERM');
  await expectProblem(world, 'no agent runs rule rule1');
  await world.settled(world.config(rules.slice(0, 2)));
  await expectProblem(world, 'no agent runs rule rule1');
  await world.agent(world.config(rules.slice(0, 1)));
  expect([await names(), await names('--all')]).toEqual([['rule0'], ['rule0', 'rule1', 'rule2']]);
  expect(await told(world, 'status', '--check')).toBe('ok\n');
});

test("status shows a rule's last success, a running job and a periodic job", async ({ world }) => {
  world.write('in/good', '');
  world.write('in/slow', 'hang');
  await world.agent(world.config({ run: fussy(world) }));
  await world.cli(['lock', '--once-per', '1h', 'nightly', 'false']);
  expect(await told(world, 'status')).toMatch(/nightly has failed[^]*nightly +60m +never/);
  await told(world, 'lock', '--once-per', '1h', 'nightly', 'true');
  const status = await until('the job shows', async () => /RUNNING JOB[^]*/.exec(await told(world, 'status'))?.input);
  expect(status).toMatch(/\nrule0 .* ago\n[^]*in\/slow +rule0 [^]*nightly +60m +\S+ ago/);
  expect(status).not.toContain('has failed');
});

test("status shows a holder's user and program, and none of its arguments", async ({ world }) => {
  world.start(['lock', 'a', 'sh', '-c', 'SECRET=hunter2 sleep 600']);
  world.start(['lock', 'b', '-c', '/bin/sleep 600 # hunter2']);
  world.start(['update', world.write('c', 'x'), '--', 'tail', '-f', '/dev/null']);
  const locks = await until('all are named', async () => {
    const current = (await toldAsJson(world, 'status')).locks;
    return current.filter(({ path }) => path).length === 3 && current;
  });
  expect(locks).toMatchObject(
    ['pathlock lock', 'pathlock lock sleep', 'pathlock update tail'].map((command) => ({
      command,
      user: userInfo().username,
    })),
  );
});

test('why takes a folder', async ({ world }) => {
  world.write('in/a', 'bad');
  world.write('in/b.part', '');
  world.mkdir('in/.hidden', 'elsewhere');
  await world.once(world.config({ run: fussy(world), ...ONE_ATTEMPT }));
  expect(await toldAsJson(world, 'why', 'in')).toMatchObject({
    notes: ['it has 1 folder and 2 files'],
    rules: [{ name: 'rule0', verdict: expect.stringMatching(/^watches this folder .* 1 failed/) }],
    files: [
      { path: world.path('in/a'), rules: [{ detail: 'sh exited with 3\nbad' }] },
      { rules: [{ verdict: expect.stringContaining('junk list') }] },
    ],
  });
  expect(await told(world, 'why', 'in/.hidden/')).toContain('is not walked');
  expect(await told(world, 'why', 'elsewhere')).toContain('no rule watches this folder');
  expect(await told(world, 'why', world.root)).toContain(`watches ${world.path('in')}`);
});

test('doctor prints JSON', async ({ world }) => {
  expect((await toldAsJson(world, 'doctor')).findings).toContainEqual(
    expect.objectContaining({ check: 'fence', level: 'ok' }),
  );
  const { status, stdout } = await world.cli(['doctor', world.top, '--json']);
  expect([status, JSON.parse(stdout).ok, JSON.parse(stdout).findings.at(-1).cure]).toEqual([
    78,
    false,
    expect.stringContaining('pathlock init'),
  ]);
});

test.for([
  ['why in/a', { call: 'lstat', path: 'in/a$' }],
  ['why in', { call: 'readdir', path: 'share/in' }],
  ['doctor', { call: 'readdir', path: 'share/in' }],
  ['doctor', { path: 'share.json' }],
])('%s gives up on a mount that hangs', async ([command, fault], { world }) => {
  world.write('in/a', '');
  const faults = [...pretend('nfs'), { ...fault, then: 'hang', until: `${world.top}/never` }];
  const { stdout, stderr } = await world.cli([...command.split(' '), '-w', '0.3'], { faults });
  expect(stdout + stderr).toContain('has not answered for');
});

test("single passes take over a daemon's rule after a day", async ({ world }) => {
  const config = world.config({ run: ['true'] });
  await (await world.agent(config)).kill('SIGTERM');
  await world.settled(config);
  await world.sql(`update pathlock.rules set once_since = once_since - interval '25 h'`);
  await world.settled(config);
  expect(await told(world, 'status', '--check')).toBe('ok\n');
});

test('a file that is put off again and again is an old backlog, and a long job is a note', async ({ world }) => {
  await (await world.open()).lock(world.write('in/locked', ''));
  world.write('other/slow', 'hang');
  await world.agent(world.config([{ run: ['true'] }, { watch: 'other', run: fussy(world) }]));
  const problems = async () =>
    (await toldAsJson(world, 'status', '--max-wait', '1s')).problems.map(({ kind, isSerious }) => [kind, isSerious]);
  await until('both show', async () => (await problems()).length === 2);
  expect(await problems()).toEqual([
    ['old backlog', true],
    ['slow job', false],
  ]);
});

test('a delayed message waits from when it is due, with or without a consumer', async ({ world }) => {
  const queue = await world.queue();
  await queue.pushMany(['a', 'b'], { delay: 3_600_000 });
  await world.sql(`update pathlock.queue set created_at = now() - interval '1 day', run_at = now() - interval '1 min'`);
  const minutes = async () => Math.round((await queue.stats()).oldestMs / 60_000);
  expect([(await queue.stats()).pending, await minutes()]).toEqual([2, 1]);
  const gate = world.gate();
  world.start(['queue', 'work', 'jobs', '--', 'sh', '-c', gate.wait]);
  await gate.reached();
  expect(await minutes()).toBe(1);
});
