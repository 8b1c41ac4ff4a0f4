import fs from 'node:fs';
import { hostname } from 'node:os';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';
import { freePort } from '../support/cluster.js';
import { fussy, logOf, ONE_ATTEMPT, told } from '../support/operator.js';
import { Proxy } from '../support/proxy.js';
import { test, until } from '../support/world.js';

const ALERTS = `${PROJECT}/deploy/prometheus-alerts.yaml`;

const jobLines = (agent) => logOf(agent).filter(({ event }) => /^(job|file)\./.test(event));

test.for([
  ['a merge', { mergeInto: 'ledger', onSuccess: 'delete' }, [['job.succeeded', 'ledger'], ['file.deleted']]],
  [
    'an output',
    { run: ['cat', '{path}'], output: 'out/{name}', onSuccess: { moveTo: 'done' } },
    [
      ['job.succeeded', 'out/a'],
      ['file.moved', 'done/a'],
    ],
  ],
  [
    'an update',
    { update: ['tr', 'a-z', 'A-Z'], onSuccess: { moveTo: 'done' } },
    [['job.succeeded'], ['file.moved', 'done/a']],
  ],
  [
    'a failure',
    { run: ['false'], ...ONE_ATTEMPT, onFailure: { moveTo: 'failed' } },
    [['job.failed'], ['file.moved', 'failed/a']],
  ],
])('the log tells of %s under one job id', async ([, rule, rest], { world }) => {
  world.write('in/a', 'text\n');
  const result = await world.once(world.config(rule));
  const lines = jobLines(result);
  expect(lines.map(({ event, to }) => [event, to])).toEqual(
    [['job.started'], ...rest].map(([event, to]) => [event, to && world.path(to)]),
  );
  expect([...new Set(lines.map(({ jobId }) => jobId))]).toEqual([expect.stringMatching(/^\w{32}$/)]);
  for (const line of logOf(result)) expect(line).toMatchObject({ event: expect.any(String), host: hostname() });
});

test('the log tells of a job that is cut short, with the id that its command has', async ({ world }) => {
  world.write('in/a', '');
  const agent = await world.agent(
    world.config({ run: world.recorder('$PATHLOCK_JOB_ID', 'exec sleep 600') }, { drainTimeout: '10ms' }),
  );
  await until('it runs', () => world.runs().length > 0);
  agent.kill('SIGTERM');
  await agent.done;
  expect(jobLines(agent).at(-1)).toMatchObject({
    event: 'job.cut_short',
    message: 'cut short: its agent was stopped',
    jobId: world.runs()[0],
  });
});

test('without its database an agent is alive, is not ready, and claims no backlog', async ({ world }) => {
  const [port, proxy] = [await freePort(), await Proxy.to(world.url)];
  await world.agent(world.config({ run: ['true'] }, { metrics: { port } }), {
    env: { PATHLOCK_DATABASE_URL: proxy.url, PATHLOCK_LEASE: '1s' },
  });
  const get = (route) => fetch(`http://127.0.0.1:${port}${route}`);
  expect((await get('/readyz')).status).toBe(200);
  proxy.close();
  await until('it is not ready', async () => (await get('/readyz')).status === 503);
  expect((await get('/livez')).status).toBe(200);
  expect(await (await get('/metrics')).text()).not.toContain('pathlock_backlog');
});

test("promtool accepts the alerts, and they fire on an agent's own metrics", async ({ world }) => {
  const port = await freePort();
  world.write('in/a', 'bad');
  const agent = await world.agent(
    world.config({ run: fussy(world), ...ONE_ATTEMPT, expect: { every: '1h' } }, { metrics: { port } }),
  );
  await (await world.queue()).push('a');
  for (const command of ['true', 'false']) {
    await world.cli(['lock', '--once-per', '1h', '--name', 'nightly', command]);
    await world.sql(`update pathlock.periodic_runs set started_at = now() - interval '3 h'`);
  }
  await agent.prints('job.failed');
  await told(world, 'rule', 'pause', 'rule0');
  await agent.prints('rule.paused');
  await world.sql(`
    update pathlock.rules set arrived_at = now() - interval '2 h';
    insert into pathlock.queue (queue, message, bytes) select 'pathlock:rule:' || id, '{}', 0 from pathlock.rules;
    insert into pathlock.queue (queue, message, bytes, status, finished_at) values ('jobs', '1', 1, 'failed', now());
    update pathlock.queue set created_at = now() - interval '1 h'`);
  const text = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  for (const [name] of fs.readFileSync(ALERTS, 'utf8').matchAll(/pathlock_\w+/g))
    expect(text).toMatch(new RegExp(`^${name}[ {]`, 'm'));

  const samples = [...text.matchAll(/^(pathlock_\S+) (\S+)$/gm), ['', 'up{job="pathlock"}', 1]];
  const firing = [
    'BacklogOld',
    'FeedOverdue',
    'PeriodicJobFailed',
    'PeriodicJobLate',
    'QueueFailures',
    'QueueOld',
    'RuleFailures',
  ];
  const scenario = {
    rule_files: [ALERTS],
    tests: [
      {
        interval: '1m',
        input_series: samples.map(([, series, value]) => ({ series, values: `${value}+0x10` })),
        promql_expr_test: [
          {
            expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
            eval_time: '10m',
            exp_samples: firing.map((name) => ({ labels: `{alertname="Pathlock${name}"}`, value: 1 })),
          },
        ],
      },
    ],
  };
  for (const args of [
    ['check', 'rules', ALERTS],
    ['test', 'rules', world.write('../scenario.json', JSON.stringify(scenario))],
  ]) {
    const { status, stdout, stderr } = await world.spawn(['promtool', ...args]).done;
    expect(status, stdout + stderr).toBe(0);
  }
});
