import fs from 'node:fs';
import { expect } from 'vitest';
import { pretend } from './pretend.js';
import { Proxy } from './proxy.js';
import { until } from './world.js';

const RULE = { ready: { stableFor: 0 }, retry: { attempts: 3, backoff: '1ms' } };
const files = (world, folder) =>
  Object.fromEntries(
    world
      .list(folder)
      .filter((name) => fs.statSync(world.path(`${folder}/${name}`)).isFile())
      .map((name) => [name, world.read(`${folder}/${name}`)]),
  );
const inFolder = (folder, rule) =>
  JSON.parse(JSON.stringify({ name: folder, watch: 'DIR/in', ...RULE, ...rule }).replaceAll('DIR', folder));

function ruleScenario(rule, before, after, again) {
  return {
    prepare(world, folder) {
      for (const [name, content] of Object.entries(before)) world.write(`${folder}/${name}`, content);
      const config = world.config(inFolder(folder, rule), {}, `${folder}.yaml`);
      return { argv: ['agent', '--config', config, '--once'], config };
    },
    /** With the victim dead or frozen. A name that has gone is delivered again, for a woken victim to take by mistake. */
    async carryOn(world, folder, { config }, isFrozen) {
      await world.once(config);
      if (isFrozen && again)
        for (const [name, content] of Object.entries(again.before)) world.deliver(`${folder}/${name}`, content);
    },
    async verify(world, folder, { config }, { isFrozen }) {
      // A file that could not be opened has been put off for longer than --once waits.
      await world.sql('update pathlock.queue set run_at = null where error is not null');
      await world.once(config);
      expect(withoutLeftovers(files(world, folder)), 'the files').toEqual(isFrozen && again ? again.after : after);
    },
  };
}

function commandScenario(initial, append = (folder) => ['append', `${folder}/f`]) {
  return {
    prepare(world, folder) {
      world.mkdir(folder);
      if (initial) world.write(`${folder}/f`, initial);
      return { argv: append(folder), input: 'victim\n' };
    },
    carryOn: (world, folder) => world.cli(['append', `${folder}/f`], { input: 'other\n' }),
    async verify(world, folder, _, { status }) {
      // What the victim committed after the other had finished is for the file's next user to finish.
      await world.cli(['lock', `${folder}/f`, 'true']);
      const lines = world.lines(`${folder}/f`);
      const count = lines.filter((line) => line === 'victim').length;
      expect(
        lines.filter((line) => line !== 'victim'),
        'the lines of others',
      ).toEqual([...(initial ? ['old'] : []), 'other']);
      expect(allowedAfter(status, 0, [1]), `exit ${status}`).toContain(count);
      expect([0, 1, 66, 74, 75, 76, 78, 79, 'SIGKILL'], 'the exit').toContain(status);
    },
  };
}

/**
 * The victim makes a quick attempt, and every host takes the share for `filesystem`. The library adds a line, which must
 * not be doubled. The command line writes the whole file, which may replace the other host's line if it comes last.
 */
function quickScenario(filesystem, caller) {
  const faults = pretend(filesystem);
  const update = ({ share, given }) =>
    share
      .update(given, (text) => `${text}victim\n`)
      .catch((error) => void (process.exitCode = error.code === 'OUTCOME_UNKNOWN' ? 79 : error.hint ? 74 : 70));
  return {
    faults,
    isQuick: true,
    prepare(world, folder) {
      const file = world.write(`${folder}/f`, 'old\n');
      if (caller === 'command') return { argv: ['write', file], input: 'old\nvictim\n' };
      return { start: (options) => world.script(update, { given: file, ...options }) };
    },
    async carryOn(world, folder) {
      const { status, stderr } = await world.cli(['append', `${folder}/f`], { input: 'other\n', faults });
      expect(status, `the other host's exit: ${stderr}`).toBe(0);
    },
    async verify(world, folder, _, { status, isFrozen }) {
      // Only a victim that has gone on after the other host can have left something to end.
      if (isFrozen) await world.cli(['lock', `${folder}/f`, 'true'], { faults });
      const cameLast = caller === 'command' ? 'old\nvictim\n' : 'old\nother\nvictim\n';
      const [unchanged, ...changed] = ['old\nother\n', 'old\nvictim\nother\n', ...(isFrozen ? [cameLast] : [])];
      expect(allowedAfter(status, unchanged, changed), `exit ${status}`).toContain(world.read(`${folder}/f`));
      expect([0, 1, 66, 74, 75, 76, 78, 79, 'SIGKILL'], 'the exit').toContain(status);
    },
  };
}

function allowedAfter(status, unchanged, changed) {
  return status === 0 ? changed : status === 79 || status === 'SIGKILL' ? [unchanged, ...changed] : [unchanged];
}

/** Two files in different folders go from `before` to `after` together, while another host appends to the second. */
function pairScenario(argv, before, after) {
  const pathsIn = (folder) => [`${folder}/a/f`, `${folder}/b/f`];
  return {
    prepare(world, folder) {
      world.mkdir(`${folder}/b`);
      for (const [index, path] of pathsIn(folder).entries()) if (before[index]) world.write(path, before[index]);
      return { argv: argv(...pathsIn(folder)) };
    },
    carryOn: (world, folder) => world.cli(['append', pathsIn(folder)[1]], { input: 'other\n' }),
    async verify(world, folder, _, { status }) {
      const [first, second] = pathsIn(folder);
      await world.cli(['lock', '--also', second, first, 'true']);
      const [unchanged, ...changed] = [[before[0], `${before[1] ?? ''}other\n`], ...after];
      const allowed = allowedAfter(status, unchanged, changed);
      expect(allowed, `exit ${status}`).toContainEqual([world.read(first), world.read(second)]);
    },
  };
}

/** Staged files may outlast a run; a taken file may not. */
function withoutLeftovers(found) {
  return Object.fromEntries(Object.entries(found).filter(([name]) => !/\.pathlock-(stage\/[^/]*$|refresh)/.test(name)));
}

export const SCENARIOS = {
  append: commandScenario('old\n'),
  create: commandScenario(undefined),
  replace: commandScenario('old\n', (folder) => ['update', `${folder}/f`, '--', 'sed', '$a victim']),
  'quick update as on NFS': quickScenario('nfs', 'library'),
  'quick update as on FUSE': quickScenario('fuse', 'library'),
  'quick write as on NFS': quickScenario('nfs', 'command'),
  'two files': pairScenario(
    (first, second) => ['update', first, '--also', second, '--', 'sed', '-i', '$a victim'],
    ['a\n', 'b\n'],
    [
      ['a\nvictim\n', 'b\nvictim\nother\n'],
      ['a\nvictim\n', 'b\nother\nvictim\n'],
    ],
  ),
  move: pairScenario(
    (from, to) => ['mv', from, to],
    ['a\n', undefined],
    [
      [undefined, 'a\nother\n'],
      [undefined, 'a\n'],
    ],
  ),
  update: ruleScenario({ update: ['sed', 's/$/+/'] }, { 'in/f': 'a\n' }, { 'in/f': 'a+\n' }),
  'merge and delete': ruleScenario(
    { mergeInto: 'DIR/ledger', onSuccess: 'delete' },
    { 'in/f': 'a\n' },
    { ledger: 'a\n' },
    { before: { 'in/f': 'b\n' }, after: { ledger: 'a\nb\n' } },
  ),
  'output and move': ruleScenario(
    {
      run: ['cat', '{path}'],
      output: 'DIR/out/{name}',
      ready: { marker: '{name}.ok', stableFor: 0 },
      onSuccess: { moveTo: 'DIR/done' },
    },
    { 'in/f': 'a', 'in/f.ok': '' },
    { 'out/f': 'a', 'done/f': 'a', 'done/f.ok': '' },
    {
      before: { 'in/f': 'b', 'in/f.ok': '' },
      after: { 'out/f': 'b', 'done/f': 'a', 'done/f.ok': '', 'done/f.1': 'b', 'done/f.1.ok': '' },
    },
  ),
};

const CHANGES = 'open|write|fsync|close|rename|link|unlink|mkdir|rmdir|fchmod';
const onDisk = (call, then, errno) => ({
  then,
  faults: (nth, folder) => [{ call, path: `/share/${folder}(/|$)`, nth, then, errno }],
});

/** What can happen at a step. Killing before every call that changes something reaches every state. */
export const FAULTS = {
  'killed at a filesystem call': onDisk(CHANGES, 'kill'),
  'frozen at a filesystem call': onDisk(`${CHANGES}|lstat|readdir`, 'stop'),
  'killed halfway through a write': {
    then: 'kill',
    faults: (nth, folder) => [{ ...onDisk('write', 'kill').faults(nth, folder)[0], torn: true }],
  },
  EIO: onDisk(`${CHANGES}|read`, 'fail', 'EIO'),
  ESTALE: onDisk('open|read|write|fsync|close|rename|link', 'fail', 'ESTALE'),
  ENOSPC: onDisk('write|fsync|rename|link|mkdir', 'fail', 'ENOSPC'),
  'a rename that succeeds and reports ENOENT': onDisk('rename', 'failAfter', 'ENOENT'),
  'a link that succeeds and reports EEXIST': onDisk('link', 'failAfter', 'EEXIST'),
  'killed at a statement': { then: 'kill' },
  'frozen at a statement': { then: 'stop' },
  'a statement whose answer is lost': { then: 'fail' },
};

const atHidingRename = (then) => ({
  then,
  faults: (nth, folder) => [{ call: 'rename', path: `-q .*/share/${folder}/f$`, nth, then, hides: true }],
});

/** What can happen to the rename of a quick attempt whose target is open. */
export const HIDING_FAULTS = {
  'killed once its rename has hidden the target': atHidingRename('kill'),
  'frozen before a rename that then hides the target': atHidingRename('stop'),
};

let runs = 0;

/** Strikes the `nth` step, lets another host carry on, and checks the files. Resolves to whether there was such a step. */
export async function strikeAt(world, scenario, fault, nth) {
  const folder = `run${runs++}`;
  const setup = scenario.prepare(world, folder);
  const proxy = await Proxy.to(world.url);
  const start = setup.start ?? ((options) => world.start(setup.argv, options));
  const faults = [...(scenario.faults ?? []), ...(fault.faults?.(nth, folder) ?? [])];
  const victim = start({
    input: setup.input ?? '',
    faults: faults.length > 0 ? faults : undefined,
    env: { PATHLOCK_DATABASE_URL: proxy.url },
  });
  let statements = 0;
  proxy.onRequest = (chunk, link) => {
    if (
      fault.faults ||
      !/lock steps|(claim|save|remove) history|complete|evictions/.test(chunk) ||
      ++statements !== nth
    )
      return;
    if (fault.then === 'fail') setImmediate(() => link.client.destroy());
    else victim.kill(fault.then === 'kill' ? 'SIGKILL' : 'SIGSTOP');
  };
  const wasStruck = () => victim.stderr.includes('FAULT') || statements >= nth;
  try {
    await until('it is struck or done', () => (wasStruck() && fault.then === 'stop') || !victim.isRunning);
    const isFrozen = victim.isRunning;
    if (isFrozen) {
      // Its sessions end without its knowing: harsher than a lease that runs out, and quicker.
      await victim.stopped();
      proxy.silence({ all: false });
      await world.sql('select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name like $1', [
        `pathlock:${victim.pid}:%`,
      ]);
    }
    await scenario.carryOn(world, folder, setup, isFrozen);
    if (isFrozen) {
      victim.kill('SIGCONT');
      // It carries on with the call that it had begun, before it learns of anything.
      proxy.hangUpSilent();
      // An agent's watching thread counts its own calls, so it may freeze again.
      await until('it has ended', () => (victim.kill('SIGCONT'), !victim.isRunning), 90_000);
    }
    await scenario.verify(world, folder, setup, { isFrozen, status: (await victim.done).status });
  } catch (error) {
    error.message = `step ${nth}: ${error.message}\n${victim.stderr}`;
    throw error;
  } finally {
    proxy.close();
  }
  return wasStruck();
}
