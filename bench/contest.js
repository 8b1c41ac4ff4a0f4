import fs from 'node:fs';
import { figure, interleave, median, percentile, printTable, range } from './measure.js';

export const PEERS = ['proper-lockfile', 'redis-semaphore', 'advisory-lock', 'pg.Pool'];
export const CEILINGS = ['flock', 'no lock'];

/** These gain nothing from a long warm-up. */
const SLOW = ['advisory-lock', 'flock'];
const ROUNDS = 5;
const ROUND_MS = 1000;

/**
 * Runs one kind of work through pathlock and its peers, and prints the outcome. Resolves to each one's median rate.
 * `mounts` are views of one folder, which the processes take in turn, and `stored` is one that has no cache.
 * `route` puts something between the processes and a server.
 */
export async function contest(
  bench,
  title,
  { processes, contenders, mounts = [bench.top], stored = mounts[0], route = (url) => url, warmUpMs = 5000, ...work },
) {
  const teams = {};
  for (const contender of contenders) {
    const { root, url } = await bench.place(mounts[0]);
    if (!work.lockOnly) for (const index of range(work.files)) fs.writeFileSync(`${root}/f${index}`, '0');
    const servers = { url: await route(url), redisUrl: await route(bench.redisUrl) };
    const members = range(processes).map((index) =>
      bench.program(contender === 'flock' ? 'flock.py' : 'updater.js', {
        ...work,
        ...servers,
        contender,
        root: root.replace(mounts[0], mounts[index % mounts.length]),
      }),
    );
    teams[contender] = { root, members, acknowledged: 0 };
  }
  const results = await interleave(contenders, ROUNDS + 1, async (name, round) => {
    const ms = round > 0 || SLOW.includes(name) ? ROUND_MS : warmUpMs;
    const replies = await Promise.all(teams[name].members.map((member) => member.ask({ ms })));
    teams[name].acknowledged += replies.reduce((sum, { count }) => sum + count, 0);
    return {
      rate: replies.reduce((sum, { rate }) => sum + rate, 0),
      latencies: replies.flatMap(({ latencies }) => latencies),
    };
  });

  const countIn = (text) => (work.appends ? text.split('\n').length - 1 : Number(text));
  const rows = [];
  for (const name of contenders) {
    const { root, members, acknowledged } = teams[name];
    await Promise.all(members.map((member) => member.kill()));
    const folder = root.replace(mounts[0], stored);
    const counted = work.lockOnly
      ? acknowledged
      : range(work.files).reduce((sum, index) => sum + countIn(fs.readFileSync(`${folder}/f${index}`, 'latin1')), 0);
    if (name === 'pathlock' && counted !== acknowledged)
      throw new Error(`pathlock acknowledged ${acknowledged} updates, and the files hold ${counted}`);
    // The first round is the warm-up.
    const rounds = results[name].slice(1);
    const latencies = rounds.flatMap((round) => round.latencies);
    rows.push({
      name,
      rate: median(rounds.map(({ rate }) => rate)),
      p50: median(latencies),
      p99: percentile(latencies, 0.99),
      lost: acknowledged - counted,
    });
  }
  const [ours] = rows;
  const best = rows.filter(({ name }) => PEERS.includes(name)).sort((a, b) => b.rate - a.rate)[0];
  printTable(
    title,
    [
      ['', 'per second', 'p50 ms', 'p99 ms', 'lost', 'pathlock is'],
      ...rows.map(({ name, rate, p50, p99, lost }) => [
        CEILINGS.includes(name) ? `(${name})` : name,
        rate,
        p50,
        p99,
        String(lost),
        `${figure(ours.rate / rate)}x`,
      ]),
    ],
    best &&
      `${figure(ours.rate / best.rate)}x ${best.name}, the best peer, with ${figure(ours.p99 / best.p99)} of its p99`,
  );
  return Object.fromEntries(rows.filter(({ name }) => !CEILINGS.includes(name)).map(({ name, rate }) => [name, rate]));
}
