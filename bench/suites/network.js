import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { openShare } from 'pathlock';
import { CLI, PROJECT } from '../../test/support/child.js';
import { buildRelease } from '../../test/support/releases.js';
import { until } from '../../test/support/until.js';
import { FIRST_RELEASE } from '../bench.js';
import { drawChart } from '../chart.js';
import { contest } from '../contest.js';
import { figure, makeFiles, median, printTable, range, timed } from '../measure.js';
import { startAgents } from './agent.js';

// Two kernel clients of one file server, in the lab's emulated machine. SETUP is nfs4, nfs3 or cifs, and LINK_MS is the
// time that the link adds to each request. POOL is the size of libuv's pool for each contender.
const { A, B, SERVER, SETUP = 'nfs4', LINK_MS = '25', POOL = '64' } = process.env;

const WORK = {
  single: ['One file, 1 host x 1 caller', { processes: 1, callers: 1, files: 1 }],
  turns: ['One file, 2 hosts x 1 caller', { processes: 2, callers: 1, files: 1 }],
  hot: ['One file, 2 hosts x 16 callers', { processes: 2, callers: 16, files: 1 }],
  folder: ['256 files in one folder, 2 hosts x 16 callers', { processes: 2, callers: 16, files: 256 }],
  folders: ['256 files in 16 folders, 2 hosts x 16 callers', { processes: 2, callers: 16, files: 256, folders: 16 }],
};

export default async function network(bench, only) {
  if (!A) return runInMachine(bench, only);
  execFileSync('modprobe', ['sch_netem']);
  const parts = { ...Object.fromEntries(Object.keys(WORK).map((name) => [name, updates])), calls, scan, agent };
  for (const name of only?.split(',') ?? Object.keys(WORK)) await parts[name](bench, name);
}

async function runInMachine(bench, only) {
  execFileSync('sh', [`${PROJECT}/scripts/setup.sh`, 'vm'], { stdio: 'inherit' });
  buildRelease('0.1.0');
  const run = [process.execPath, `${PROJECT}/bench/run.js`, only ? `network:${only}` : 'network'];
  const machine = [
    `${PROJECT}/test/lab/vm.sh`,
    SETUP,
    'env',
    `SETUP=${SETUP}`,
    `LINK_MS=${LINK_MS}`,
    `POOL=${POOL}`,
    ...run,
  ];
  const { status, stdout, stderr } = await bench.spawn(machine).done;
  console.log(stdout + stderr);
  if (status !== 0) throw new Error('the run in the emulated machine failed; it needs root');
  if (only || SETUP !== 'nfs4' || LINK_MS !== '25' || POOL !== '64') return;
  // What the machine writes stays in its memory, so the chart is drawn from what it has printed.
  const tables = [...stdout.matchAll(/^(\S.*), on nfs4.*\n.*\n((?: {2}\w.*\n)+)/gm)];
  const ratesIn = (rows) => [...rows.matchAll(/^ {2}(\S+) +([\d.]+)/gm)].map(([, name, rate]) => [name, Number(rate)]);
  const groups = tables.map(([, title, rows]) => [`${title}: updates a second`, Object.fromEntries(ratesIn(rows))]);
  drawChart(`${PROJECT}/docs/updates.svg`, Object.fromEntries(groups));
}

function delayLink(ms) {
  for (const device of ['client1', 'client2'])
    execFileSync('tc', ['qdisc', 'replace', 'dev', device, 'root', 'netem', 'delay', `${ms}ms`]);
}

/** All that both clients have sent, by their own counters. */
function countRequests() {
  const counts =
    SETUP === 'cifs'
      ? fs.readFileSync('/proc/fs/cifs/Stats', 'latin1').matchAll(/^SMBs: (\d+)/gm)
      : fs.readFileSync('/proc/self/mountstats', 'latin1').matchAll(/^\s+[A-Z_]+: (\d+) /gm);
  return [...counts].reduce((sum, [, count]) => sum + Number(count), 0);
}

/** Makes both clients forget that they have seen a name as absent. */
function forgetAbsences(...folders) {
  for (const folder of folders) {
    fs.writeFileSync(`${folder}/.seen`, '');
    fs.unlinkSync(`${folder}/.seen`);
  }
}

async function updates(bench, name) {
  const [title, work] = WORK[name];
  const roundMs = Math.max(7000, 80 * Number(LINK_MS));
  delayLink(LINK_MS);
  await contest(bench, `${title}, on ${SETUP} with a link of ${LINK_MS} ms`, {
    ...work,
    contenders: ['pathlock', 'pg.Pool', 'proper-lockfile'],
    mounts: [A, B],
    stored: SERVER,
    // Under emulation, it takes a while until the code has been compiled.
    ...{ rounds: 3, roundMs, warmUpMs: work.files > 1 ? 25_000 : 10_000 },
    countRequests,
    onFilled: (root) => forgetAbsences(B, root, root.replace(A, B)),
  });
}

/** Each call and command by itself, on a folder that is in use. */
async function calls(bench) {
  delayLink(0);
  const place = await bench.place(A);
  const { root, url, env } = place;
  makeFiles(root.replace(A, SERVER), 3);
  forgetAbsences(root);
  const share = await openShare(root, { database: url, lease: 60_000 });
  const increment = (text) => String(Number(text) + 1);
  const command = (line) => () =>
    bench
      .spawn([process.execPath, CLI, ...line.split(' ')], { env, cwd: root, input: '1' })
      .done.then(({ status, stderr }) => status && Promise.reject(new Error(stderr)));
  const work = {
    '(readFile)': () => fs.promises.readFile(`${root}/d0/f0`),
    read: () => share.read('d0/f0'),
    update: () => share.update('d0/f0', increment),
    '(appendFile and fsync)': () => fs.promises.appendFile(`${root}/d0/f2`, '1', { flush: true }),
    append: () => share.append('d0/f2', '1'),
    'updateAll, two files': () => share.updateAll(['d0/f0', 'd0/f1'], (texts) => texts.map(increment)),
    'lock and release': () => share.withLock('d0/f0', () => {}),
    ...Object.fromEntries(
      ['key d0/f0', 'lock d0/f0 true', 'update d0/f0 -- rev', 'write d0/f0', 'append d0/f2'].map((line) => [
        `pathlock ${line}`,
        command(line),
      ]),
    ),
  };
  delayLink(LINK_MS);
  const rows = [];
  for (const [name, call] of Object.entries(work)) {
    const isCommand = name.startsWith('pathlock');
    const runs = [];
    while (runs.length < (isCommand ? 3 : 20)) {
      const before = countRequests();
      runs.push({ ms: await timed(call), requests: countRequests() - before });
    }
    const warm = runs.slice(isCommand ? 0 : 10);
    rows.push([name, median(warm.map(({ requests }) => requests)), median(warm.map(({ ms }) => ms))]);
  }
  await share.close();
  printTable(`Each call, on ${SETUP} with a link of ${LINK_MS} ms`, [['', 'requests', 'ms'], ...rows]);
}

async function scan(bench) {
  const rows = [];
  for (const folders of [1, 100]) {
    delayLink(0);
    const place = await bench.place(A);
    makeFiles(`${place.root.replace(A, SERVER)}/in`, 10_000, folders);
    forgetAbsences(place.root);
    delayLink(LINK_MS);
    const rule = { name: 'rule', watch: `${place.root}/in`, run: ['true'], ready: { stableFor: '1h' } };
    const running = bench.agent(place, { rules: [rule], logLevel: 'debug' });
    const scans = () => [...running.stderr.matchAll(/"(?:watching|scanned) .*?\((.*?)\)/g)];
    for (const [index, which] of ['first', 'second'].entries()) {
      const before = countRequests();
      await until('it has scanned', async () => (await sleep(250), scans()[index]), 600_000);
      rows.push([
        `${folders === 1 ? 'one folder' : `${folders} folders`}, ${which} scan`,
        countRequests() - before,
        scans()[index][1],
      ]);
    }
    await running.kill();
  }
  printTable(`An agent scans 10,000 files, on ${SETUP} with a link of ${LINK_MS} ms`, [
    ['', 'requests', 'time'],
    ...rows,
  ]);
}

async function agent(bench) {
  const files = 100;
  const rows = [];
  for (const contender of ['pathlock', FIRST_RELEASE]) {
    delayLink(0);
    const place = await bench.place(A, contender);
    const stored = place.root.replace(A, SERVER);
    fs.writeFileSync(`${place.root}/ledger`, '');
    const rule = { mergeInto: `${place.root}/ledger`, onSuccess: 'delete' };
    const [running] = await startAgents(bench, place, 1, rule, { scanEvery: '2s' });
    delayLink(LINK_MS);
    const deliver = (round) =>
      timed(async () => {
        for (const index of range(files)) fs.writeFileSync(`${stored}/in/${round}.${index}`, `${round}.${index}\n`);
        while (fs.readdirSync(`${stored}/in`).some((name) => !name.startsWith('.'))) await sleep(250);
      });
    await deliver('warm-up');
    const before = countRequests();
    const ms = await deliver('measured');
    rows.push([contender, (1000 * files) / ms, (countRequests() - before) / files]);
    await running.kill();
    const merged = fs.readFileSync(`${stored}/ledger`, 'latin1').split('\n').length - 1;
    if (merged !== 2 * files) throw new Error(`${contender} has merged ${merged} of ${2 * files} files`);
  }
  printTable(
    `One agent merges and deletes ${files} files, on ${SETUP} with a link of ${LINK_MS} ms`,
    [['', 'files a second', 'requests'], ...rows],
    `${figure(rows[0][1] / rows[1][1])}x ${FIRST_RELEASE}`,
  );
}
