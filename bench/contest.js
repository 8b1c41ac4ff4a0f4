import fs from 'node:fs';
import path from 'node:path';
import { FIRST_RELEASE } from './bench.js';
import { fileName, figure, interleave, median, percentile, printTable, range } from './measure.js';

export const PEERS = ['proper-lockfile', 'redis-semaphore', 'advisory-lock', 'pg.Pool'];
export const CEILINGS = ['flock', 'no lock'];
/** These run in Python. The first is pathlock's client, and all its processes share one server. */
export const IN_PYTHON = ['pathlock.py', 'psycopg', 'flock'];

/** These gain nothing from a long warm-up. */
const SLOW = ['advisory-lock', 'flock'];

/**
 * Runs one kind of work through pathlock and its peers, and prints the outcome.
 * `mounts` are views of one folder, which the processes take in turn, and `stored` is one that has no cache.
 * `route` puts something between the processes and a server. `onFilled` is told of each share once its files are there.
 */
export async function contest(bench, title, options) {
  const { processes, contenders, mounts = [bench.top], stored = mounts[0], route = (url) => url, ...rest } = options;
  const { rounds = 5, roundMs = 1000, warmUpMs = 5000, countRequests, onFilled, ...work } = rest;
  const names = range(work.files).map((index) => fileName(index, work));
  const teams = {};
  for (const contender of contenders) {
    const { root, url, cli, env } = await bench.place(mounts[0], contender);
    // A GlusterFS brick is no way to deliver a file.
    const filled = onFilled ? root.replace(mounts[0], stored) : root;
    for (const name of work.lockOnly ? [] : names) {
      fs.mkdirSync(path.dirname(`${filled}/${name}`), { recursive: true });
      fs.writeFileSync(`${filled}/${name}`, '0');
    }
    onFilled?.(root);
    const library = ['pathlock', FIRST_RELEASE].includes(contender) && path.join(cli, '../../index.js');
    const servers = { url: await route(url), redisUrl: await route(bench.redisUrl) };
    const server = contender === 'pathlock.py' ? await bench.serve({ root, env }) : undefined;
    const members = range(processes).map((index) =>
      bench.program(
        IN_PYTHON.includes(contender) ? 'updater.py' : 'updater.js',
        {
          ...work,
          ...servers,
          contender,
          library,
          socket: server?.socket,
          root: root.replace(mounts[0], mounts[index % mounts.length]),
        },
        // On a network share, the peers need a thread for each caller.
        { ...env, ...(countRequests && { UV_THREADPOOL_SIZE: process.env.POOL ?? '64' }) },
      ),
    );
    teams[contender] = { root, members, server, acknowledged: 0 };
  }
  const results = await interleave(contenders, rounds + 1, async (name, round) => {
    const ms = round > 0 || SLOW.includes(name) ? roundMs : warmUpMs;
    const requestsBefore = countRequests?.();
    const replies = await Promise.all(teams[name].members.map((member) => member.ask({ ms })));
    const done = replies.reduce((sum, { count }) => sum + count, 0);
    teams[name].acknowledged += done;
    return {
      requests: (countRequests?.() - requestsBefore) / done,
      rate: replies.reduce((sum, { rate }) => sum + rate, 0),
      latencies: replies.flatMap(({ latencies }) => latencies),
    };
  });

  const countIn = (text) => (work.appends ? text.split('\n').length - 1 : Number(text));
  const rows = [];
  for (const name of contenders) {
    const { root, members, server, acknowledged } = teams[name];
    await Promise.all([...members, server].map((member) => member?.kill()));
    const folder = root.replace(mounts[0], stored);
    const counted = work.lockOnly
      ? acknowledged
      : names.reduce((sum, file) => sum + countIn(fs.readFileSync(`${folder}/${file}`, 'latin1')), 0);
    if (name.startsWith('pathlock') && counted !== acknowledged)
      throw new Error(`pathlock acknowledged ${acknowledged} updates, and the files hold ${counted}`);
    // The first round is the warm-up.
    const measured = results[name].slice(1);
    const latencies = measured.flatMap((round) => round.latencies);
    rows.push({
      name,
      rate: median(measured.map(({ rate }) => rate)),
      requests: median(measured.map(({ requests }) => requests)),
      p50: median(latencies),
      p99: percentile(latencies, 0.99),
      lost: acknowledged - counted,
    });
  }
  const [ours] = rows;
  const best = rows.filter(({ name }) => [...PEERS, 'psycopg'].includes(name)).sort((a, b) => b.rate - a.rate)[0];
  printTable(
    title,
    [
      ['', 'per second', 'p50 ms', 'p99 ms', 'lost', 'pathlock is', ...(countRequests ? ['requests'] : [])],
      ...rows.map(({ name, rate, p50, p99, lost, requests }) => [
        CEILINGS.includes(name) ? `(${name})` : name,
        rate,
        p50,
        p99,
        String(lost),
        `${figure(ours.rate / rate)}x`,
        ...(countRequests ? [requests] : []),
      ]),
    ],
    best &&
      `${figure(ours.rate / best.rate)}x ${best.name}, the best peer, with ${figure(ours.p99 / best.p99)} of its p99`,
  );
}
