import { Proxy } from '../../test/support/proxy.js';
import { PROJECT } from '../../test/support/child.js';
import { contest, PEERS } from '../contest.js';
import { WORK } from './updates.js';

/** The first two kinds of update again, away from a local disk and from loopback. */
export default async function remote(bench, only) {
  const both = async (label, options) => {
    for (const [title, work] of [WORK.hot, WORK.spread])
      await contest(bench, `${title}, ${label}`, {
        ...work,
        ...options,
        contenders: ['pathlock', ...PEERS.filter((peer) => peer !== 'advisory-lock')],
        warmUpMs: 2000,
      });
  };
  if (only === 'mounted')
    return both('on GlusterFS', { mounts: [process.env.A, process.env.B], stored: process.env.BRICK });
  if (only !== 'gluster') {
    const proxies = [];
    const route = async (url) => proxies[proxies.push(await Proxy.to(url, { delayMs: 1 })) - 1].url;
    await both('1 ms from the lock server', { route }).finally(() => proxies.forEach((proxy) => proxy.close()));
  }
  if (only === 'delay') return;
  const inside = bench.spawn(
    [`${PROJECT}/test/lab/gluster.sh`, process.execPath, `${PROJECT}/bench/run.js`, 'remote:mounted'],
    { stdio: 'inherit' },
  );
  if ((await inside.exited) !== 0)
    throw new Error('the run on GlusterFS failed; it needs root, and: sh scripts/setup.sh lab');
}
