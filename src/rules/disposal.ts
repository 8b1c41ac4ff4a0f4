import path from 'node:path';
import type { Disposal } from '../config/config.js';
import type { Placeholders } from '../config/placeholders.js';
import { newAttemptId } from '../files/io/names.js';
import type { Detachment } from '../files/io/detach.js';
import { keyOf } from '../share/key.js';
import { childOf, relativeTo } from '../share/paths.js';
import type { RuleContext } from './context.js';
import type { HistoryEntry, Intent } from './history.js';
import { noteSetAside } from './set-aside.js';
import type { Version } from './version.js';

type DetachIntent = Intent & { kind: 'take' };

// A disposal goes: intend, take the file into a folder of our own, forget its version, deliver it, drop the row.
// Whoever finds the intent after a crash looks in that folder and carries on from there.

/** Makes the attempt's folder. The caller records the intent, and then calls `dispose`. */
export async function intendDisposal(
  context: RuleContext,
  entry: HistoryEntry,
  version: Version,
  disposal: Disposal,
  values: Placeholders,
  error: string | null,
): Promise<DetachIntent> {
  const { share, rule } = context;
  const id = newAttemptId(keyOf(share.info.id, entry.path));
  const markerName = rule.selector.markerFor(path.basename(entry.path));
  const folder =
    disposal.kind === 'move' ? path.join(rule.place(disposal.folder, values), values.reldir ?? '') : undefined;
  share.sweeper.usedFor(version.path);
  await share.io.call('prepareDetach', { attempt: { id, target: version.path }, to: { folder } });
  return {
    kind: 'take',
    id,
    facts: version.content.facts,
    signature: version.signature,
    marker: version.marker && { name: markerName!, facts: version.marker },
    folder,
    memories: error === null ? undefined : await context.overlapping.snapshot(entry.path),
    note: error === null ? undefined : `${error}\n`,
  };
}

/** Carries out an intent of our own, or with `resume` ends someone else's. Resolves to whether the file was taken. */
export async function dispose(
  context: RuleContext,
  entry: HistoryEntry,
  intent: DetachIntent,
  { resume = false } = {},
): Promise<boolean> {
  const { share, overlapping, report } = context;
  const detachment: Detachment = { ...intent, target: childOf(share.info.root, entry.path) };
  try {
    if (!(await share.io.call(resume ? 'finishDetach' : 'take', detachment))) {
      // With its version forgotten already, it was taken, and its delivery was all but complete.
      if (entry.row.digest === null)
        await noteSetAside(context, entry.path, intent, await share.io.call('deliver', { detachment, to: intent }));
      await entry.save({ intent: null });
      return false;
    }
    await Promise.all([entry.forget(intent), overlapping.announceRemoval(entry.path)]);
    if (intent.marker && (await isMarkerFree(context, entry.path, intent.marker.name)))
      await share.io.call('detachReadyMarker', detachment);
    const archived = await share.io.call('deliver', { detachment, to: intent });
    await noteSetAside(context, entry.path, intent, archived);
    const movedTo = (archived.file && relativeTo(share.info.root, archived.file)) ?? intent.folder ?? null;
    await (resume
      ? entry.save({ intent: null })
      : entry.remove(intent.signature, intent.note === undefined ? { movedTo } : undefined));
    if (archived.file !== undefined) report({ kind: 'moved', path: detachment.target, to: archived.file });
    return true;
  } finally {
    share.sweeper.usedFor(detachment.target);
  }
}

/** A marker like `{stem}.done` may stand for several files, and then leaves with the last of them. */
async function isMarkerFree({ share, rule }: RuleContext, file: string, markerName: string): Promise<boolean> {
  if (rule.config.marker?.includes('{name}')) return true;
  const folder = path.dirname(file);
  const names = await share.io.call('namesStartingWith', {
    folder: path.join(share.info.root, folder),
    prefix: path.parse(file).name,
  });
  return !names.some((name) => rule.selector.markerFor(name) === markerName && rule.selects(path.join(folder, name)));
}
