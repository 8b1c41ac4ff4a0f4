import fs from 'node:fs';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';
import { codeBlocks } from '../support/docs.js';
import { testExamples } from '../support/manual.js';
import { test } from '../support/world.js';
import { cloneInto, runWithNpm } from './clone.js';
import { install } from './installation.js';

const CONSUMER = `
import { type FilterHandler, type Job, openQueue, openShare, PathlockError } from 'pathlock';

export const shout: FilterHandler = ({ content }) => content.toString().toUpperCase();

await using share = await openShare('share');
const text: string = await share.update('n', (old) => String(Number(old ?? 0) + 1));
const value = await share.updateJson<{ runs: number }>('j', (old) => ({ runs: (old?.runs ?? 0) + 1 }));
await using lock = await share.lock(['a', 'b'], { shared: true, timeout: 100 });
await using queue = await openQueue<{ to: string }>('mail');
await queue.push({ to: 'someone' });
const stop = new AbortController();
await queue.work((job: Job<{ to: string }>) => (console.log(text, value?.runs, lock.signal.aborted, job.message.to), stop.abort()), { signal: stop.signal });
// @ts-expect-error The types are real, not any.
await share.write('n', 5).catch((error: unknown) => console.log(error instanceof PathlockError && error.code));
`;

test.for(['tarball', 'git'])(
  'installed from a %s, it runs the main job, and a strict consumer compiles',
  async (source, { world }) => {
    const folder = install(source, '@types/node@20');
    world.defer(() => fs.rmSync(folder, { recursive: true }));
    const env = {
      PATH: `${folder}/node_modules/.bin:${process.env.PATH}`,
      PATHLOCK_DATABASE_URL: '',
      XDG_STATE_HOME: folder,
    };
    const shell = (script) => world.spawn(['sh', '-ec', script], { cwd: folder, env }).done;
    world.defer(() => shell('pathlock db stop'));

    const agent = await shell(`
    pathlock init share; mkdir share/inbox share/lists; cp node_modules/pathlock/config/demo.yaml .
    echo order > share/inbox/1; printf 'b\\na\\n' > share/lists/l.txt
    pathlock lock share/job pathlock agent --config demo.yaml --once; cat share/ledger.log share/lists/l.txt`);
    expect(agent).toMatchObject({ status: 0, stdout: expect.stringMatching(/2 done, 0 failed.*\norder\na\nb\n$/) });

    const python = `from pathlock import Share; print(Share("share").update("p", lambda _: "from Python"))`;
    const client = await shell(`PYTHONPATH=node_modules/pathlock/clients/python python3 -c '${python}'`);
    expect(client).toEqual({ status: 0, stdout: 'from Python\n', stderr: '' });

    fs.writeFileSync(`${folder}/consumer.ts`, CONSUMER);
    const consumer = await shell(
      `"${PROJECT}/node_modules/.bin/tsc" --strict --target es2022 --module nodenext consumer.ts; node consumer.js`,
    );
    expect(consumer).toEqual({ status: 0, stdout: '1 1 false someone\nINVALID_ARGUMENT\n', stderr: '' });
  },
);

testExamples(
  'README.md#install',
  async ({ world, next }) => {
    const [clone, project, prefix] = ['pathlock', 'project', 'global'].map((name) => `${world.top}/${name}`);
    await runWithNpm(world, next('sh'), { cwd: cloneInto(clone), prefix });
    world.write(`${project}/package.json`, '{}');
    await runWithNpm(world, next('sh'), { cwd: project, prefix });
    fs.rmSync(clone, { recursive: true });
    expect(world.read(`${prefix}/share/man/man1/pathlock.1`), 'the man page').toContain('.TH PATHLOCK 1');

    world.write(`${project}/example.mjs`, codeBlocks('README.md', 'js')[0]);
    const script = 'pathlock init nas >/dev/null; node example.mjs; cat nas/audit.log';
    const env = { PATH: `${prefix}/bin:${process.env.PATH}` };
    expect(await world.spawn(['sh', '-ec', script], { cwd: project, env }).done).toMatchObject({
      status: 0,
      stdout: 'web 1.9\n',
    });
  },
  test,
);
