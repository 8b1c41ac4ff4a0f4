import { expect } from 'vitest';
import { test, until } from '../support/world.js';

const failing = (world, code) => world.recorder('attempt', `echo "no id column" >&2; exit ${code}`);
const alert = (world, more = '') => [
  'sh',
  '-c',
  `echo "$1 $(tr '\\n' ' ')" >> ${world.top}/alerts; ${more}`,
  'sh',
  '{path}',
];

test.for([
  [1, 3],
  [65, 1],
])(
  'exit code %i gets %i attempts, and then one alert that has the error and the new path',
  async ([code, attempts], { world }) => {
    world.write('in/a', '');
    const retry = { attempts: 3, backoff: '10ms', giveUpOn: [65] };
    const config = world.config({
      run: failing(world, code),
      retry,
      onFailure: { moveTo: 'failed', run: alert(world) },
    });
    await Promise.all([world.once(config), world.once(config)]);
    expect(world.runs()).toHaveLength(attempts);
    expect(world.lines('../alerts')).toEqual([expect.stringMatching(/\/failed\/a .*no id column/)]);
  },
);

test('an alert that fails is sent again', async ({ world }) => {
  world.write('in/a', '');
  const run = alert(world, `[ $(wc -l < ${world.top}/alerts) = 2 ]`);
  const { stderr } = await world.once(world.config({ run: ['false'], retry: { attempts: 1 }, onFailure: { run } }));
  expect([world.lines('../alerts').length, stderr]).toEqual([
    2,
    expect.stringContaining('attempt 1 at its alert failed'),
  ]);
});

test('a batch that fails is told too', async ({ world }) => {
  world.write('in/a', '');
  const run = ['sh', '-c', `echo "$PATHLOCK_ERROR" > ${world.top}/alerts`];
  await world.once(
    world.config({ run: ['false'], batch: { quietFor: '20ms' }, retry: { attempts: 1 }, onFailure: { run } }),
  );
  expect(world.read('../alerts')).toContain('false');
});

test('silence is told once for each period, and an arrival ends it', async ({ world }) => {
  const run = ['sh', '-c', `echo told >> ${world.top}/alerts`];
  const config = world.config({ run: ['true'], expect: { every: '1h', run } });
  const alertsAfter = async (minutes) => {
    await world.sql(
      `update pathlock.rules set arrived_at = arrived_at - $1 * interval '1 min', overdue_at = overdue_at - $1 * interval '1 min'`,
      [minutes],
    );
    await Promise.all([world.once(config), world.once(config)]);
    return world.lines('../alerts').length;
  };
  await world.settled(config);
  expect([await alertsAfter(50), await alertsAfter(20), await alertsAfter(20), await alertsAfter(50)]).toEqual([
    0, 1, 1, 2,
  ]);
  world.write('in/a', '');
  expect([await alertsAfter(70), await alertsAfter(50)]).toEqual([2, 2]);
});

test('a running agent notices silence, and why says so', async ({ world }) => {
  const agent = await world.agent(world.config({ run: ['true'], expect: { every: '300ms' } }, { scanEvery: '100ms' }));
  await agent.prints('no file has come since');
  await until('why says so', async () => (await world.cli(['why', 'in/missing'])).stdout.includes('is overdue'));
});

test("a rule with a folder for its failures keeps the defaults' alert, and retry sends one that was given up on", async ({
  world,
}) => {
  world.write('in/a', '');
  const defaults = { onFailure: { run: alert(world, `test -e ${world.top}/pager`) } };
  await world.agent(
    world.config({ run: ['false'], retry: { attempts: 1 }, onFailure: { moveTo: 'failed' } }, { defaults }),
  );
  const useUpAttempts = `update pathlock.queue set attempts = 100 where queue like '%chores%' and run_at > now() returning id`;
  await until('the alert has failed once', async () => (await world.sql(useUpAttempts)).length);
  await until('it is listed', async () => (await world.cli(['failed'])).stdout.includes('its alert failed'));
  const sent = world.lines('../alerts').length;
  world.write('../pager', '');
  await world.sql('delete from pathlock.set_aside');
  await world.cli(['retry', '--rule', 'rule0']);
  await until('it is sent again', () => world.lines('../alerts').length > sent);
});
