import { ioTimeoutMs } from '../../config/environment.js';
import { Database } from '../../db/database.js';
import { LimitedFs } from '../../files/fs/limits.js';
import { REMOTE_MARKER_MS, ShareTree } from '../../files/fs/tree.js';
import { isLive, listAgents, runsRule } from '../../rules/presence.js';
import { knownRules } from '../../rules/registry.js';
import { changeMarker } from '../../share/init.js';
import { FORMAT, settledFormat } from '../../share/marker.js';
import { absoluteFrom } from '../../share/paths.js';
import { formatDuration } from '../../support/format-duration.js';
import { pause } from '../../support/time.js';
import type { DatabaseFlags } from '../options.js';
import { note, say } from '../output.js';

/** An NFS client trusts what it has cached of the marker for up to a minute, unless it is mounted otherwise. */
const CACHED_MS = 61_000 + REMOTE_MARKER_MS;

/** For each format in turn, it shuts earlier releases out, and lets the format be used once all must have noticed. */
export async function upgrade(dir: string, flags: DatabaseFlags): Promise<void> {
  const tree = await ShareTree.find(new LimitedFs(absoluteFrom(process.cwd(), dir), ioTimeoutMs(undefined)));
  const { info } = tree;
  const database = await Database.find(flags, info);
  try {
    await database.assertBound(info);
    using root = await tree.folder('');
    for (let format = settledFormat(info) + 1; format <= FORMAT && !root!.isLocal; format++) {
      changeMarker(info, { format, isUpgrading: true });
      const left = formatDuration((FORMAT - format + 1) * CACHED_MS);
      note(`waiting until no host can have a marker of format ${format - 1} cached; the upgrade ends in ${left}`);
      await pause(CACHED_MS);
    }
    const isLatest = settledFormat(info) === FORMAT;
    if (!isLatest) changeMarker(info, { format: FORMAT, isUpgrading: false });
    await say(`${info.root} ${isLatest ? 'already has' : 'now has'} share format ${FORMAT}`);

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
    await Promise.all([tree.close(), database.close()]);
  }
}
