import fs from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { CLI, PROJECT } from '../support/child.js';
import { codeBlocks } from '../support/docs.js';
import { newDatabase, test } from '../support/world.js';

/** An empty folder in which pathlock is installed, and no database is configured. */
function newcomer(world) {
  const cwd = `${world.top}/home`;
  world.mkdir(`${cwd}/node_modules`, '../bin');
  fs.symlinkSync(PROJECT, `${cwd}/node_modules/pathlock`);
  fs.symlinkSync(CLI, `${world.top}/bin/pathlock`);
  const options = { cwd, env: { PATH: `${world.top}/bin:${process.env.PATH}`, PATHLOCK_DATABASE_URL: '' } };
  const run = async (argv) => {
    const { status, stdout, stderr } = await world.spawn(argv, options).done;
    expect(status, stderr).toBe(0);
    return stdout;
  };
  world.defer(() => run(['pathlock', 'db', 'stop']));
  options.env.PYTHONPATH = `${PROJECT}/clients/python`;
  return {
    serve: () => world.spawn(['pathlock', 'serve', '--socket', 'api.sock', 'nas'], options).prints('listening'),
    python: (program) => run(['python3', '-Bc', program]),
    sh: (script) => run(['sh', '-ec', script]),
    js: (program) => run([process.execPath, '--input-type=module', '-e', program]),
  };
}

test("the README's examples work, and so do those of the library and the queue", async ({ world }) => {
  const { sh, js, python, serve } = newcomer(world);
  expect(await sh(codeBlocks('README.md', 'sh')[0])).toMatch(/one host at a time\n1 done, 0 failed/);
  await js(codeBlocks('README.md', 'js')[0]);
  await python(codeBlocks('README.md', 'python')[0]);
  await serve();
  await sh(codeBlocks('README.md', 'sh')[1]);
  expect([JSON.parse(world.read('../home/nas/versions.json')), world.read('../home/nas/ledger.log')]).toEqual([
    { api: '2.4', web: '1.9', jobs: '3.0', docs: '1.1' },
    'order 1\n',
  ]);

  expect(await js(codeBlocks('docs/library.md', 'js')[0])).toBe('1\n');
  expect(await js(codeBlocks('docs/library.md', 'js')[1])).toBe("[ 'cook\\n', 'wash\\n' ]\n");
  await sh(`cd nas; printf 'b\\na\\n' > data.csv; ${codeBlocks('docs/cli.md', 'sh')[0]}`);
  expect(await sh('cksum < nas/data.csv')).toBe(world.read('../home/nas/data.sum'));
  expect(await sh(`cd nas; ${codeBlocks('docs/cli.md', 'sh')[1]} cat data.csv`)).toBe('b\na\n');
  const descriptors = codeBlocks('docs/flock.md', 'sh')[1]
    .replaceAll('/mnt/nas', 'nas')
    .replaceAll('make-report', 'echo ran');
  expect(await sh(descriptors)).toBe('ran\nran\n');
  expect(await js(codeBlocks('docs/queue.md', 'js')[0])).toMatch(/^\d+ 1 \{ to: 'ops@example.com' \}\n$/);
  expect(await sh(codeBlocks('docs/queue.md', 'sh')[0])).toMatch(/^a.png\nmaking b.png\nQUEUE/);
  const script = world.write('../push.sql', codeBlocks('docs/queue.md', 'sql')[0]);
  expect(await sh(`psql -X -v ON_ERROR_STOP=1 "$(pathlock db url)" -f ${script}`)).toMatch(/pending .*dev@example.com/);
});

test("the API's examples work", async ({ world }) => {
  const { sh, python, serve } = newcomer(world);
  await sh('pathlock init nas');
  expect(await python(codeBlocks('docs/api.md', 'python')[0])).toBe('1\nops@example.com\n');
  await serve();
  await sh(`PATHLOCK_SOCKET=api.sock; ${codeBlocks('docs/api.md', 'sh')[0]}`);
  expect(await sh('cd nas; jq -c . state.json versions.json; cat report.txt audit.log')).toBe(
    '{"api":"2.4"}\n{"api":"2.4","web":"1.9"}\nrun 1\napi 2.4\nweb 1.9\n',
  );
});

test('a share moves from the private server with its history', async ({ world }) => {
  const { sh } = newcomer(world);
  const url = await newDatabase();
  const dump = codeBlocks('docs/three-hosts.md', 'sh').at(-1).replace('$(cat /etc/pathlock/database.url)', url);
  await sh(`pathlock init nas; pathlock queue push q kept; ${dump}`);
  expect(
    await sh(`export PATHLOCK_DATABASE_URL=${url} PATHLOCK_LEASE=1s; pathlock lock nas/f pathlock queue pop q`),
  ).toBe('kept\n');
});

test('every link between the pages leads somewhere', () => {
  const pages = [
    'README.md',
    'CHANGELOG.md',
    ...fs
      .readdirSync(`${PROJECT}/docs`)
      .filter((name) => name.endsWith('.md'))
      .map((name) => `docs/${name}`),
  ];
  const textOf = (file) => fs.readFileSync(path.join(PROJECT, file), 'utf8');
  const anchorsOf = (file) =>
    [...textOf(file).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  for (const page of pages) {
    for (const [link, file, anchor] of textOf(page).matchAll(/\]\(([^)#]*)#?([^)]*)\)/g)) {
      const target = file ? path.join(path.dirname(page), file) : page;
      expect(
        fs.existsSync(path.join(PROJECT, target)) && (!anchor || anchorsOf(target).includes(anchor)),
        `${page}: ${link}`,
      ).toBe(true);
    }
  }
});
