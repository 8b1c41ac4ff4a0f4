import { isLive, listAgents, runsRule } from '../../rules/presence.js';
import { knownRules } from '../../rules/registry.js';
import { Runtime } from '../../runtime/runtime.js';
import { changeMarker } from '../../share/init.js';
import { commitsRecords, FORMAT } from '../../share/marker.js';
import { pause } from '../../support/time.js';
import type { DatabaseFlags } from '../options.js';
import { note, say } from '../output.js';

/** An NFS client trusts what it has cached of the marker for up to a minute, unless it is mounted otherwise. */
const CACHED_MS = 61_000;

/** Shuts earlier releases out first, and lets records be committed only once all of them must have noticed. */
export async function upgrade(dir: string, flags: DatabaseFlags): Promise<void> {
  const { runtime, share } = await Runtime.forPath(dir, flags);
  const { info, io, database } = share;
  try {
    if (!commitsRecords(info)) {
      if (!(await io.call('isOnLocalDisk', undefined))) {
        changeMarker(info, { format: FORMAT, isUpgrading: true });
        note('waiting a minute, until no host can have the old marker cached');
        await pause(CACHED_MS);
      }
      changeMarker(info, { format: FORMAT, isUpgrading: false });
    }
    await say(`${info.root} ${commitsRecords(info) ? 'already has' : 'now has'} share format ${FORMAT}`);

    const rules = await knownRules(database, info.id);
    for (const agent of await listAgents(database)) {
      const worksHere =
        rules.some(({ id }) => runsRule(agent, id)) || agent.shares.some(({ root }) => root === info.root);
      if (isLive(agent) && worksHere && (agent.shareFormat ?? 1) < FORMAT)
        await say(
          `the agent with pid ${agent.pid} on ${agent.host} is older, and does nothing here until you upgrade it`,
        );
    }
  } finally {
    await runtime.close();
  }
}
