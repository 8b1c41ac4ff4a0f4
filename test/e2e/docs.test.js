import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';
import { parsePage, readPage, testedSections, testExamples } from '../support/manual.js';
import { test } from '../support/world.js';

const PAGES = [
  'README.md',
  ...fs
    .readdirSync(`${PROJECT}/docs`)
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

/** These pages have test files of their own. */
const UNCHECKED_PAGES = ['docs/containers.md'];

/** The files that run the blocks which this one does not. Each has to name its sections, as `testExamples` does. */
const RUN_ELSEWHERE = {
  'docs/recipes.md': 'test/e2e/recipes.test.js',
  'docs/operations.md': 'test/e2e/operations.test.js',
  'docs/page.md': 'test/e2e/operations.test.js',
  'README.md#install': 'test/package/install.test.js',
  'docs/three-hosts.md': 'test/package/three-hosts.test.js',
};

test('every code block of the manual is run by a test', () => {
  const isRun = ({ section }) => {
    const file = RUN_ELSEWHERE[section] ?? RUN_ELSEWHERE[section.split('#')[0]];
    return testedSections.has(section) || (file && readPage(file).includes(`'${section}'`));
  };
  const blocks = PAGES.filter((page) => !UNCHECKED_PAGES.includes(page)).flatMap((page) => parsePage(page).blocks);
  expect(blocks.filter((block) => block.language !== 'mermaid' && !isRun(block))).toEqual([]);
});

test('every link between the pages leads somewhere', () => {
  for (const page of [...PAGES, 'CHANGELOG.md']) {
    for (const [link, file, anchor] of readPage(page).matchAll(/\]\(([^)#]*)#?([^)]*)\)/g)) {
      const target = file ? path.join(path.dirname(page), file) : page;
      expect(
        fs.existsSync(path.join(PROJECT, target)) && (!anchor || parsePage(target).anchors.includes(anchor)),
        `${page}: ${link}`,
      ).toBe(true);
    }
  }
});

// These commands run the tests themselves, so it is CI that runs them.
testExamples('README.md#pathlock', ({ next }) => {
  const commands = next('console').replace(/ *#.*/g, '').trim().split('\n');
  expect(readPage('.ci/run').split('\n')).toEqual(expect.arrayContaining(commands));
});

testExamples('README.md#use', async ({ world, reader, next }) => {
  reader.startFromNothing();
  expect(await reader.sh(next('sh'))).toMatch(/one host at a time\n1 done, 0 failed/);
  expect(world.read('ledger.log')).toBe('order 1\n');
  await reader.js(next('js'));
  await reader.python(next('python'));
  await reader.serve();
  await reader.sh(next('sh'));
  expect(JSON.parse(world.read('versions.json'))).toEqual({ api: '2.4', web: '1.9', jobs: '3.0', docs: '1.1' });
});

testExamples('docs/config.md#examples', async ({ world, reader, next }) => {
  // Not `sh`, because this block replaces /mnt/nas by itself.
  await reader.run(['sh', '-ec', next('sh')]);
  expect(world.read('state/a.json')).toBe('{\n  "a": 2,\n  "b": 1\n}\n');
});

testExamples('docs/config.md#handlers', async ({ world, reader, next }) => {
  const module = reader.save('handler.js', next('js'));
  world.write('in/a.txt', 'quiet');
  await world.settled(world.config({ update: { module } }));
  expect(world.read('in/a.txt')).toBe('QUIET');
});

testExamples('docs/cli.md#several-files', async ({ world, reader, next }) => {
  world.write('data.csv', 'b\na\n');
  await reader.sh(`cd nas; ${next('sh')}`);
  expect(world.read('data.csv')).toBe('a\nb\n');
  expect(world.read('data.sum')).toBe(await reader.sh('cksum < nas/data.csv'));
});

testExamples('docs/cli.md#slow-changes-without-a-lock', async ({ world, reader, next }) => {
  world.write('data.csv', 'a\nb\n');
  await reader.sh(`cd nas; ${next('sh')}`);
  expect(world.read('data.csv')).toBe('b\na\n');
});

testExamples('docs/flock.md#from-flock', async ({ world, reader, next }) => {
  reader.program('make-report', 'echo report');
  reader.program('createrepo_c', 'echo index > "$1/repodata"');
  world.mkdir('repo');
  expect(await reader.sh(next('sh').replace('/srv/mirror', 'mirror'))).toBe('report\n');
  expect(world.read('../mirror/repodata')).toBe('index\n');
});

testExamples('docs/flock.md#descriptors', async ({ reader, next }) => {
  reader.program('make-report', 'echo report');
  expect(await reader.sh(next('sh'))).toBe('report\nreport\n');
});

testExamples('docs/flock.md#once-per-period', async ({ reader, next }) => {
  reader.program('hourly-job', 'echo ran');
  expect((await reader.cronOnThreeHosts(next('crontab'))).join('')).toBe('ran\n');
});

testExamples('docs/flock.md#nesting', async ({ world, reader, next }) => {
  world.write('n', '0\n');
  const increment = next('sh');
  await Promise.all([reader.sh(increment), reader.sh(increment)]);
  expect(world.read('n')).toBe('2\n');
});

testExamples(['docs/library.md#library', 'docs/library.md#several-files'], async ({ world, reader, next }) => {
  expect(await reader.js(next('js'))).toBe('1\n');
  expect(world.read('b')).toBe('nothing');
  expect(await reader.js(next('js'))).toBe("[ 'cook\\n', 'wash\\n' ]\n");
});

testExamples(['docs/queue.md#queue', 'docs/queue.md#sql'], async ({ reader, next }) => {
  expect(await reader.js(next('js'))).toMatch(/^\d+ 1 \{ to: 'ops@example.com' \}\n$/);
  expect(await reader.sh(next('sh'))).toMatch(/^a.png\nmaking b.png\nQUEUE/);
  expect(await reader.psql(next('sql'))).toMatch(/pending .*dev@example.com/);
});

testExamples('docs/api.md#python', async ({ world, reader, next }) => {
  expect(await reader.python(next('python'))).toBe('1\nops@example.com\n');
  expect(JSON.parse(world.read('state.json'))).toEqual({ api: '2.4' });
  expect(world.read('report.txt')).toBe('run 1\n');
});

testExamples(['docs/api.md#starting-a-server', 'docs/api.md#curl'], async ({ world, reader, next }) => {
  const config = reader.save('api.yaml', next('yaml').replace('/run/pathlock', reader.home));
  await reader.start(['pathlock', 'agent', '--config', config]).prints('listening');
  world.write('audit.log', 'zone 2\n');
  await reader.sh(`PATHLOCK_SOCKET=api.sock; ${next('sh')}`);
  expect(JSON.parse(world.read('versions.json'))).toEqual({ api: '2.4', web: '1.9' });
  expect(world.read('audit.log')).toBe('web 1.9\nzone 2\n');
});

/** Prints "try: 1" if someone holds the lock of the examples, and otherwise "try: 0". */
const TRY_REPORT_LOCK = 'pathlock lock -n nas/reports/daily.csv true; echo "try: $?"';

testExamples('docs/other-languages.md#psql', async ({ world, reader, next }) => {
  reader.program('make-report', TRY_REPORT_LOCK);
  world.mkdir('reports');
  expect(await reader.psql(next('sql').replace(/0{8}-[\d-]+/, world.shareId))).toContain('try: 1\n');
});

const SYSTEM_PYTHON = '/usr/bin/python3';
const hasPsycopg = spawnSync(SYSTEM_PYTHON, ['-c', 'import psycopg']).status === 0;

testExamples(
  'docs/other-languages.md#python',
  async ({ world, reader, next }) => {
    reader.program('make-report', TRY_REPORT_LOCK);
    world.mkdir('reports');
    const makeReport = 'def make_report(): os.system("make-report")';
    const program = [next('python'), makeReport, next('python'), 'make_report()'].join('\n');
    expect(await reader.python(program, SYSTEM_PYTHON)).toBe('try: 1\ntry: 0\n');
  },
  test.concurrent.runIf(hasPsycopg),
);

testExamples('docs/three-hosts.md#moving-from-the-private-server', async ({ world, reader, next }) => {
  reader.startFromNothing();
  await world.sql('drop schema pathlock cascade');
  await reader.sh('pathlock init nas; pathlock queue push q kept');
  await reader.sh(next('sh').replace('/etc/pathlock/database.url', reader.save('database.url', world.url)));
  const useNewDatabase = `export PATHLOCK_DATABASE_URL=${world.url} PATHLOCK_LEASE=1s`;
  expect(await reader.sh(`${useNewDatabase}; pathlock lock nas/f pathlock queue pop q`)).toBe('kept\n');
});

testExamples('docs/queue.md#failed-messages', async ({ reader, next }) => {
  await reader.sh(
    `printf 'a\\nb\\n' | pathlock queue push thumbnails; ! pathlock queue work --attempts 1 --until-empty thumbnails -- false`,
  );
  expect(await reader.sh(next('sh'))).toMatch(/false exited with 1\n1 message queued again\n1 message deleted\n$/);
});

testExamples('docs/cli.md#completion-and-the-man-page', async ({ reader, next }) => {
  expect(await reader.run(['bash', '-ec', `${next('bash')} complete -p pathlock`])).toContain('-F _pathlock');
});
