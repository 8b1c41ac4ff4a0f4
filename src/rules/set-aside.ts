import path from 'node:path';
import { isAbsent } from '../files/lookups.js';
import { restoreFile, checkRestore, type RestorePlan } from '../files/protocol/bring-back.js';
import { Postpone } from '../queue/job.js';
import { childOf } from '../share/paths.js';
import type { FileChange } from '../watch/protocol.js';
import { openDelivery } from './bundle-version.js';
import type { RuleContext } from './context.js';
import { restoreSnapshots } from './history/across-rules.js';
import { type HistorySnapshot, type Intent, lineageOf } from './history/row.js';
import { hasJobFor } from './history/queries.js';
import type { BringBackMessage } from './jobs.js';
import { reportChanges } from './report-changes.js';
import { addSetAside, type Companions, listPlaces, markGone, readSetAside, type SetAside } from './set-aside-table.js';

/** Between one failed delivery and the next of the same name. */
const NEXT_RETURN_MS = 500;

/** Notes where a failed file went, for `pathlock retry`. */
export async function noteSetAside(
  { id, database }: RuleContext,
  origin: string,
  { id: attempt, folder = '', note: error = '', marker, memories = [] }: Intent & { kind: 'take' },
  archived: { file: string; note: string; readyMarker?: string | undefined },
): Promise<void> {
  const companions: Companions = {
    marker: marker && [archived.readyMarker ?? childOf(folder, marker.name), marker.name],
    note: archived.note,
    memories,
  };
  const row = { attempt, path: origin, movedTo: archived.file, companions, error: error.trimEnd() };
  await addSetAside(database, id, ownLineage(id, memories), row);
}

/** A failure ends when someone deletes its file. */
export async function noteDeletions({ database, id, share }: RuleContext): Promise<void> {
  const places = await listPlaces(database, id);
  const absent = await Promise.all(places.map(({ movedTo }) => isAbsent(share.tree, movedTo)));
  await markGone(
    database,
    places.flatMap(({ attempt }, index) => (absent[index] ? attempt : [])),
  );
}

/** Returns set-aside files to where they came from, the oldest first. */
export async function bringBack(
  context: RuleContext,
  { bringBack: first, attempts, force }: BringBackMessage,
): Promise<void> {
  const rows = await readSetAside(context.database, first, attempts);
  const [row, ...waiting] = rows.filter(({ state }) => state === 'failed' || (force && state !== 'gone'));
  if (!row) return;
  // The one before has the name for as long as its own job takes.
  if (row.id === first || !(await hasJobFor(context.database, context.id, row.path))) {
    await returnFile(context, row);
    await queueJobFor(context, row.path);
    if (waiting.length === 0) return;
  }
  throw new Postpone('a later delivery of the same name is next', NEXT_RETURN_MS);
}

async function returnFile({ database, id, share }: RuleContext, row: SetAside): Promise<void> {
  const { marker, note, memories } = row.companions;
  const plan: RestorePlan = {
    file: [row.movedTo, row.path],
    readyMarker: marker && [marker[0], path.join(path.dirname(row.path), marker[1])],
    note,
  };
  // Under its lock the file cannot be handled, and leave again, while it still has both names.
  const held = await share.lock([row.path, row.movedTo], {});
  try {
    if (await checkRestore(share.tree, plan)) await restoreSnapshots(database, row.path, memories);
    await restoreFile(share.tree, plan);
    await markGone(database, [row.attempt], ownLineage(id, memories));
  } finally {
    await held.release();
  }
}

/** A watcher may be slow to notice the file, and the next one of its name waits only while it has a job. */
async function queueJobFor(context: RuleContext, relative: string): Promise<void> {
  const version = await openDelivery(context.share, context.rule.selector, relative);
  await version?.close();
  if (!version) return;
  const changes: FileChange[] = [[relative, version.signature, 0]];
  // A folder that is moved keeps its signature.
  await context.turns?.enter(changes, { again: true });
  await reportChanges(context, changes);
}

function ownLineage(ruleId: number, memories: HistorySnapshot[]): string | undefined {
  const own = memories.find((memory) => memory.rule_id === ruleId);
  return own && lineageOf(own);
}
