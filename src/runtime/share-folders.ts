import { execFile } from 'node:child_process';
import { hostname } from 'node:os';
import type { Queryable } from '../db/database.js';
import { isLive, listAgents } from '../rules/presence.js';
import type { LiveStat } from '../share/file-stat.js';
import { MARKER_FILE, type ShareRoot } from '../share/marker.js';
import { PathlockError } from '../support/errors.js';

// A copy of a share has the same id, so rules would take the two for one and merge files twice. Each host notes where it
// has found a share, and which file the marker is. This file owns the table `share_folders`.

interface KnownFolder {
  host: string;
  root: string;
  inode: string;
  changedMs: string;
}

const LOOK_TIMEOUT_MS = 3000;

/** Refuses a folder while another with its share id is live. Otherwise it becomes the share, as after a restore or a move. */
export async function refuseSecondFolder(
  database: Queryable,
  { id, root }: ShareRoot,
  marker: Pick<LiveStat, 'exactIno' | 'ctimeMs'>,
): Promise<void> {
  const own: KnownFolder = {
    host: hostname(),
    root,
    inode: marker.exactIno,
    changedMs: String(Math.floor(marker.ctimeMs)),
  };
  const known = await database.query<KnownFolder>(
    `select host, root, marker_inode as inode, marker_changed_ms as "changedMs" from pathlock.share_folders where share_id = $1`,
    [id],
  );
  const isHere = (folder: KnownFolder): boolean => folder.host === own.host && folder.root === root;
  // Either may differ for one file: some clients make up inode numbers, and a chmod changes the time. A copy differs in both.
  const isCopy = (folder: KnownFolder): boolean => folder.inode !== own.inode && folder.changedMs !== own.changedMs;
  const others = known.filter((folder) => !isHere(folder) && isCopy(folder));
  const isNoted = known.some(
    (folder) => isHere(folder) && folder.inode === own.inode && folder.changedMs === own.changedMs,
  );
  if (isNoted && others.length === 0) return;

  for (const other of others) {
    if (!(await (other.host === own.host ? isStillThere(other, id) : hasLiveAgent(database, other)))) continue;
    throw new PathlockError(
      'NOT_A_SHARE',
      `${root} is a copy of the share ${other.root}, which is live on ${other.host}`,
      {
        hint: 'To use both, delete .pathlock in the copy and run pathlock init on it. If the copy takes over, stop the agents on the other folder and unmount or remove it.',
        path: root,
      },
    );
  }
  // The rows of the folder that this one replaces go, and so do old rows of hosts that run no agent, such as containers.
  await database.query(
    `with replaced as (
       delete from pathlock.share_folders
       where share_id = $1 and (host, root) <> ($2, $3)
         and (marker_inode <> $4 and marker_changed_ms <> $5 or host <> $2 and noted_at < now() - interval '30 days' and host <> all($6)))
     insert into pathlock.share_folders values ($1, $2, $3, $4, $5)
     on conflict (share_id, host, root) do update set marker_inode = $4, marker_changed_ms = $5
     returning set_config('synchronous_commit', 'off', true)`,
    [id, own.host, root, own.inode, own.changedMs, (await listAgents(database)).map(({ host }) => host)],
  );
}

/** Where hosts have found a share, this host's places first. */
export async function knownRoots(database: Queryable, shareId: string): Promise<string[]> {
  const text =
    'select root from pathlock.share_folders where share_id = $1 group by root order by bool_or(host = $2) desc limit 20';
  return (await database.query<{ root: string }>(text, [shareId, hostname()])).map(({ root }) => root);
}

/** The other folder may be on a server that is gone, so a process that can be killed looks at it. */
function isStillThere({ root, inode }: KnownFolder, shareId: string): Promise<boolean> {
  const script = 'test -f "$1" && stat -c %i -- "$1" && head -c 8192 -- "$1"';
  return new Promise((resolve) => {
    const options = { timeout: LOOK_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
    execFile('sh', ['-c', script, 'sh', `${root}/${MARKER_FILE}`], options, (error, output) =>
      resolve(!error && output.startsWith(`${inode}\n`) && output.includes(shareId)),
    );
  });
}

async function hasLiveAgent(database: Queryable, { host, root }: KnownFolder): Promise<boolean> {
  return (await listAgents(database)).some(
    (agent) =>
      isLive(agent) && agent.host === host && agent.shares.some((share) => share.root === root && share.state === 'up'),
  );
}

/** For each share's id, where it is mounted: on this host if it has been found here, and otherwise on another. */
export async function shareRoots(database: Queryable): Promise<Map<string, string>> {
  const text =
    'select distinct on (share_id) share_id as id, root from pathlock.share_folders order by share_id, host = $1 desc, noted_at desc';
  const rows = await database.query<{ id: string; root: string }>(text, [hostname()]);
  return new Map(rows.map(({ id, root }) => [id, root]));
}
