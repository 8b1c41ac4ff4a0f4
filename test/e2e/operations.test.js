import { expect } from 'vitest';
import { freePort } from '../support/cluster.js';
import { testExamples } from '../support/manual.js';
import { fussy, mend, ONE_ATTEMPT } from '../support/operator.js';
import { until } from '../support/world.js';

function importing(world, settings) {
  const rule = { name: 'import', watch: 'inbox', run: fussy(world), ...ONE_ATTEMPT };
  return world.config({ ...rule, onSuccess: { moveTo: 'done' }, onFailure: { moveTo: 'failed' } }, settings);
}

testExamples(
  [
    'docs/operations.md#finding-out-what-is-wrong',
    'docs/operations.md#a-job-hangs',
    'docs/operations.md#a-file-has-failed',
    'docs/operations.md#a-rule-has-to-wait',
    'docs/operations.md#a-rule-is-gone-for-good',
    'docs/operations.md#monitoring',
  ],
  async ({ world, reader, next }) => {
    for (const name of ['monday', 'tuesday']) world.write(`inbox/${name}.csv`, 'bad');
    world.write('inbox/huge.csv', 'hang');
    const agent = await world.agent(importing(world));
    await agent.prints(/file.moved[^]*file.moved/);
    await until('one hangs', () => world.read(`${world.top}/hung`));
    expect(await reader.sh(next('sh'))).toMatch(
      /import has \d failure[^]*sh exited with 3[^]*running now[^]*ok +fence/,
    );
    expect(await reader.sh(next('sh'))).toContain('has been stopped');
    mend(world);
    await reader.sh(`${next('sh')} pathlock dismiss /mnt/nas/failed/huge.csv`);
    await agent.prints('done/monday.csv');
    expect(await reader.sh(next('sh'))).toMatch(/is paused.*\n.*has been resumed/);
    await agent.kill('SIGTERM');
    await world.settled(world.config({ watch: 'other', run: ['true'] }));
    expect(await reader.sh(next('sh'))).toContain('is forgotten');
    expect(await reader.sh(next('sh'))).toBe('ok\n');
  },
);

testExamples(['docs/operations.md#the-log', 'docs/operations.md#metrics'], async ({ world, reader, next }) => {
  const port = await freePort();
  world.write('inbox/a', '');
  reader.env.PATHLOCK_CONFIG = importing(world, { metrics: { port } });
  expect(await reader.sh(next('sh'))).toBe(`file.moved ${world.path('inbox/a')} ${world.path('done/a')}\n`);
  await world.agent(reader.env.PATHLOCK_CONFIG);
  expect(await reader.sh(next('sh').replaceAll('9464', port))).toMatch(
    /^ok\nok\n[^]*pathlock_rule_success_age_seconds\{/,
  );
});

testExamples('docs/page.md#the-page', async ({ reader, next }) => {
  const [url] = await reader
    .start(
      next('sh')
        .replace('8470', await freePort())
        .trim()
        .split(' '),
    )
    .prints(/^http\S+(?=\n)/);
  expect(await (await fetch(url)).text()).toContain('<title>pathlock</title>');
});
