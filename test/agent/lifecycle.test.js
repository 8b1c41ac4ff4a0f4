import fs from 'node:fs';
import { expect } from 'vitest';
import { createShare } from '../../dist/share/init.js';
import { CLI, isAlive, PROJECT } from '../support/child.js';
import { freePort, isRoot } from '../support/cluster.js';
import { Proxy } from '../support/proxy.js';
import { newDatabase, range, test, until } from '../support/world.js';

const LEDGER = { mergeInto: 'ledger', onSuccess: 'delete' };
const status = async (world) => JSON.parse((await world.cli(['status', '--json'])).stdout);

test('SIGTERM lets the running job finish and starts no other, and the log is whole JSON to the end', async ({
  world,
}) => {
  const gate = world.gate();
  const config = world.config({ run: world.recorder('ran', gate.wait), concurrency: 1, onSuccess: 'delete' });
  for (const name of 'ab') world.write(`in/${name}`, 'x');
  const agent = await world.agent(config);
  await gate.reached();
  agent.kill('SIGTERM');
  await agent.prints('stopping');
  gate.open();
  expect([(await agent.done).status, world.runs().length, world.list('in').length]).toEqual([0, 1, 1]);
  expect(
    agent.stderr
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
      .at(-1),
  ).toMatchObject({ level: 'info', message: 'stopped' });
  expect((await status(world)).agents).toEqual([]);
});

test('a second signal cuts the drain short, and the job goes back uncharged', async ({ world }) => {
  world.write('in/f', 'x');
  const agent = await world.agent(world.config({ run: world.recorder('ran', 'sleep 60') }));
  await until('it runs', () => world.runs().length);
  agent.kill('SIGTERM');
  await agent.prints('stopping');
  expect(await agent.kill('SIGTERM')).toBe(0);
  expect(await world.sql('select status, attempts from pathlock.queue')).toEqual([{ status: 'pending', attempts: 0 }]);
});

test('SIGHUP applies a new config without dropping work, and keeps the old one if the new is wrong', async ({
  world,
}) => {
  const gate = world.gate();
  const config = world.config({ run: world.recorder('old $(cat $1)', gate.wait), onSuccess: 'delete' });
  world.write('in/a', 'a');
  const agent = await world.agent(config);
  await gate.reached();
  for (const [rule, reaction] of [
    [{ run: world.recorder('new $(cat $1)'), onSuccess: 'delete' }, 'reloaded'],
    [[], 'keeping the old config.*no rules'],
    [{ runn: ['true'] }, 'keeping the old config.*Did you mean run'],
    [{ ...LEDGER, mergeInto: `${world.top}/outside` }, 'keeping the old config.*outside the share'],
  ]) {
    world.config(rule);
    agent.kill('SIGHUP');
    await agent.prints(reaction);
  }
  world.deliver('in/b', 'b');
  await until('the new rule has run', () => world.runs().length === 2);
  gate.open();
  await until('both are gone', () => world.list('in').length === 0);
  expect(world.runs()).toEqual(['old a', 'new b']);
});

test('an agent waits for its share, and an unmount makes it forget nothing and create nothing', async ({ world }) => {
  const config = world.config({ run: world.recorder() }, { scanEvery: '50ms' });
  const unmount = () => (fs.renameSync(world.root, `${world.top}/away`), fs.mkdirSync(world.root));
  const mount = () => fs.renameSync(`${world.top}/away`, world.root);
  world.write('in/a', 'a');
  unmount();
  expect(await world.once(config)).toMatchObject({ status: 78, stderr: expect.stringContaining('not mounted') });
  const agent = world.start(['agent', '--config', config], { cwd: world.top });
  await agent.prints('waiting for a share');
  mount();
  await agent.prints('done in');

  unmount();
  await until('status names it', async () =>
    (await status(world)).shares.some(({ root, state }) => root === world.root && state === 'down'),
  );
  expect(fs.readdirSync(world.root)).toEqual([]);
  world.write('../away/in/b', 'b');
  mount();
  await until('it has resumed', () => world.runs().length > 1);
  await world.settled(config);
  expect(world.runs()).toEqual(['a a', 'b b']);
});

test('status names a hung share, the other goes on, and the first resumes', async ({ world }) => {
  const second = `${world.top}/second`;
  createShare(second, (await world.sql('select id from pathlock.meta'))[0].id);
  const config = world.config([LEDGER, { watch: `${second}/in`, mergeInto: `${second}/ledger`, onSuccess: 'delete' }], {
    scanEvery: '50ms',
  });
  const faults = [
    { path: '/share/', every: true, then: 'hang', from: `${world.top}/hang`, until: `${world.top}/back` },
  ];
  const agent = await world.agent(config, { faults });
  world.write('../hang', '');
  world.deliver('in/a', 'a');
  await until('status names it', async () => (await world.cli(['status'])).stdout.includes(`${world.root} is hung`));
  world.deliver(`${second}/in/b`, 'b');
  await until('the other share is served', () => world.read(`${second}/ledger`) === 'b\n');
  expect(agent.stderr.match(/FAULT hang/g).length).toBeLessThanOrEqual(5);
  world.write('../back', '');
  await until('the first is served', () => world.read('ledger') === 'a\n');
});

test('a share that is only busy is not reported as hung', async ({ world }) => {
  const program = `
    const from = (file) => import('${PROJECT}/dist/' + file);
    const [{ Shares }, { Runtime }, { loadConfig }] = await Promise.all(['agent/shares.js', 'runtime/runtime.js', 'config/load.js'].map(from));
    const { rules } = loadConfig('${world.config(LEDGER)}');
    const { runtime, share } = await Runtime.forPath('.', {});
    const shares = new Shares(runtime);
    await shares.survey(rules);
    const calls = Array.from({ length: 100 }, (_, index) => share.tree.fs.pooled.lstat('slow' + index));
    await new Promise(setImmediate);
    console.log((await shares.survey(rules, 450)).troubles.length);
    await Promise.all(calls);
    await runtime.close();`;
  const faults = [{ call: 'lstat', path: 'slow', every: true, then: 'lag', ms: 30 }];
  expect((await world.spawn([process.execPath, '--input-type=module', '-e', program], { faults }).done).stdout).toBe(
    '0\n',
  );
});

test.for([
  ['command', { update: ['sort'] }, { update: ['sort', '-r'] }],
  ['format', ...['csv', 'lines'].map((format) => ({ mergeInto: 'all', format, onSuccess: 'delete' }))],
])("hosts that disagree about a rule's %s are reported", async ([, one, other], { world }) => {
  await world.agent(world.config(one, {}, 'a.yaml'));
  await (await world.agent(world.config(other, {}, 'b.yaml'))).prints('hosts disagree about rule rule0');
  expect((await status(world)).warnings).toEqual([expect.stringContaining('disagree')]);
});

test('a set-up that is wrong ends the agent with 78', async ({ world }) => {
  const start = (rule, options) => world.cli(['agent', '--config', world.config(rule)], options);
  expect(await start(LEDGER, { env: { PATHLOCK_DATABASE_URL: await newDatabase() } })).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('is not the one'),
  });
  expect(await start({ ...LEDGER, mergeInto: `${world.top}/outside` })).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('outside the share'),
  });
  expect(await start({ run: { module: world.write('../m.mjs', 'export const x = 1') } })).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('exports no function'),
  });
  const config = world.config(LEDGER);
  fs.rmdirSync(world.path('in'));
  expect(await world.once(config)).toMatchObject({ status: 78, stderr: expect.stringContaining('cannot watch') });
});

test('--dry-run says what would happen, and changes nothing', async ({ world }) => {
  const config = world.config({ run: ['gzip', '-k', '{path}'], include: '*.txt' });
  world.write('in/old.txt', 'x');
  await world.settled(config);
  world.write('in/new one.txt', 'x');
  const before = [world.list(), await world.sql('table pathlock.history')];
  const { stdout } = await world.cli(['agent', '--config', config, '--dry-run']);
  expect(stdout).toBe(
    `[rule0] ${world.root}/in/new one.txt: would run gzip -k '${world.root}/in/new one.txt'\ndry run: 1 job would run\n`,
  );
  expect([world.list(), await world.sql('table pathlock.history')]).toEqual(before);
});

test('--once on a terminal shows readable lines, progress and a summary', async ({ world }) => {
  world.write('in/f', 'x');
  const argv = [process.execPath, CLI, 'agent', '--config', world.config(LEDGER), '--once'];
  const { stdout } = await world.spawn(['python3', '-c', 'import pty, sys; pty.spawn(sys.argv[1:])', ...argv]).done;
  expect(stdout).toMatch(/\d running, \d waiting[^]*1 done, 0 failed in /);
  expect(stdout).toContain(`[rule0] ${world.root}/in/f: done in`);
});

test('metrics and health are served on loopback, with no path in them', async ({ world }) => {
  const port = await freePort();
  world.write('in/private-name', 'x');
  const agent = await world.agent(world.config(LEDGER, { metrics: { port } }));
  await agent.prints('done in');
  await until('its job is over', () => world.list('in').length === 0);
  const get = (route, host = '127.0.0.1') => fetch(`http://${host}:${port}${route}`);
  const text = await (await get('/metrics')).text();
  for (const line of [
    /jobs_total\{rule="rule0",outcome="succeeded"\} 1/,
    /lock_wait_seconds_count [1-9]/,
    /lock_hold_seconds_count [1-9]/,
    /locks_lost_total 0/,
    /commits_fenced_total 0/,
    /backlog\{rule="rule0",state="failed"\} 0/,
    /scan_seconds_count\{rule="rule0"\} 1/,
  ]) {
    expect(text).toMatch(line);
  }
  expect(text).not.toMatch(/private-name|\/share/);
  expect((await get('/healthz')).status).toBe(200);
  await expect(get('/healthz', '127.0.0.2')).rejects.toThrow();
  fs.renameSync(world.path('.pathlock'), world.path('.gone'));
  await until('it is unhealthy', async () => (await get('/healthz')).status === 503);
});

test('the statements that an agent starts with grow no faster than its rules', async ({ world }) => {
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  const bytesToStart = async (count) => {
    let bytes = 0;
    proxy.onRequest = (chunk) => (bytes += chunk.length);
    const rules = range(count).map((index) => ({
      name: `${count}-${index}`,
      watch: `${count}/${index}`,
      run: ['true'],
    }));
    const agent = await world.agent(world.config(rules), { env: { PATHLOCK_DATABASE_URL: proxy.url } });
    await until('all rules are watching', () => (agent.stdout + agent.stderr).split('"watching').length > count);
    await agent.kill();
    expect(agent.stdout + agent.stderr).not.toContain('Warning');
    return bytes / count;
  };
  const [few, many] = [await bytesToStart(50), await bytesToStart(500)];
  expect(many / few, 'bytes for each rule').toBeLessThan(3);
});

test.runIf(isRoot)('an agent that is PID 1 collects the processes that its commands leave', async ({ world }) => {
  const config = world.config({ run: world.recorder('ran', '(true &)'), onSuccess: 'delete' });
  const container = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const outer = world.spawn([...container, process.execPath, CLI, 'agent', '--config', config]);
  await outer.prints('"watching');
  const childrenOf = (pid) => fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'latin1').match(/\d+/g) ?? [];
  const [agent] = childrenOf(outer.pid);
  for (const index of range(5)) world.deliver(`in/${index}`, 'x');
  await until('all are done', () => world.list('in').length === 0);
  await until('no zombie is left', () => childrenOf(agent).every(isAlive));
  expect(world.runs()).toHaveLength(5);
});
