import { once } from 'node:events';
import path from 'node:path';
import { ApiServer } from '../../api/server.js';
import { Claimants } from '../../queue/claimant.js';
import { Runtime } from '../../runtime/runtime.js';
import { ignore, linkedController } from '../../support/async.js';
import type { DatabaseFlags } from '../options.js';
import { note, say } from '../output.js';
import { trapSignals } from '../signals.js';

const DRAIN_MS = 60_000;

export async function serve(
  folders: string[],
  flags: DatabaseFlags & { socket: string; untilStdinEnds?: boolean },
): Promise<void> {
  const { stop, hurry } = trapSignals();
  const ended = linkedController(stop);
  if (flags.untilStdinEnds)
    process.stdin
      .on('close', () => ended.abort())
      .on('error', ignore)
      .resume();
  process.stderr.on('error', ignore);
  const [socket, shares] = [path.resolve(flags.socket), folders.map((folder) => path.resolve(folder))];
  const runtime =
    shares[0] === undefined ? await Runtime.connect(flags) : (await Runtime.forPath(shares[0], flags)).runtime;
  const claimants = new Claimants(runtime.database);
  try {
    const server = await ApiServer.start({
      socket,
      mode: 0o600,
      shares,
      needsShares: true,
      runtime,
      claimants,
      log: { error: note },
    });
    // It may have been started from a folder on the share, and must not keep that mount busy.
    process.chdir('/');
    await say(`listening on ${socket}`).catch(ignore);
    if (!ended.signal.aborted) await once(ended.signal, 'abort');
    await server.close(DRAIN_MS, hurry);
  } finally {
    await Promise.all([runtime.close(), claimants.close()]);
  }
}
