import path from 'node:path';
import type { Disposal } from '../config/config.js';
import type { Placeholders } from '../config/placeholders.js';
import {
  prepareDetach,
  archiveOrDelete,
  checkDetached,
  detach,
  detachReadyMarker,
  type ArchivedPaths,
  type Destination,
  type Detachment,
} from '../files/protocol/detach.js';
import { findFolder } from '../files/protocol/find-folder.js';
import { newAttemptId } from '../files/protocol/layout.js';
import { hiddenPlace } from '../files/protocol/retire.js';
import type { Folder } from '../files/fs/folder.js';
import { keyOf } from '../share/key.js';
import { childOf, relativeTo, splitPath } from '../share/paths.js';
import { tidyLater } from './chores/tidy.js';
import type { RuleContext } from './context.js';
import { type HistoryEntry, noteDeparture } from './history/entry.js';
import type { Intent } from './history/row.js';
import { plainRelative, type Rule } from './rule.js';
import { noteSetAside } from './set-aside.js';
import type { Version } from './version.js';

type DetachIntent = Intent & { kind: 'take' };

// To move or delete a file, a job records an intent, detaches the file into a folder of its own, forgets its version,
// archives or deletes it, and drops the row. Whoever finds the intent after a crash looks in that folder and carries on.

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
  const [origin, name] = splitPath(entry.path);
  const id = newAttemptId({ key: keyOf(share.info.id, entry.path), name });
  // A bundle's marker is inside it.
  const isBundle = rule.selector.takesFolders;
  const markerName = isBundle ? undefined : rule.selector.markerFor(name);
  const to = disposal.kind === 'move' ? archiveFor(rule, disposal.folder, values) : {};
  share.sweeper.usedFor(origin);
  await prepareDetach(share.tree, { id, folder: version.folder, to, isBundle });
  return {
    kind: 'take',
    id,
    facts: version.content.stat,
    folderIno: version.folder.stat.exactIno,
    signature: version.signature,
    marker: markerName === undefined ? undefined : version.marker && { name: markerName, facts: version.marker },
    ...to,
    memories: await context.overlapping.snapshot(entry),
    lateWritesMs: version.isProvedComplete ? 0 : rule.config.lateWritesMs,
    outline: version.outline,
    wasLinked: version.content.stat.nlink > 1,
    note: error === null ? undefined : `${error}\n`,
  };
}

/** The archive stands for the watched folder, and has its subfolders. A folder for a date is made like its parent. */
function archiveFor(rule: Rule, template: string, values: Placeholders): Destination {
  const [top, { watch }] = [rule.place(template, values), rule.published];
  const names = plainRelative(values.reldir ?? '')
    .split('/')
    .filter(Boolean);
  const below = names.map((_, depth) => names.slice(0, depth + 1).join('/'));
  const mirrors = below.map((each): [string, string] => [childOf(top, each), childOf(watch, each)]);
  return { folder: mirrors.at(-1)?.[0] ?? top, mirrors: [[rule.fixedPartOf(template), watch], ...mirrors] };
}

/** Carries out an intent that this job has just recorded. Resolves to whether the file was removed. */
export async function dispose(
  context: RuleContext,
  entry: HistoryEntry,
  intent: DetachIntent,
  folder: Folder,
): Promise<boolean> {
  const detachment = detachmentOf(entry, intent, folder);
  try {
    const isDetached = await detach(detachment);
    if (!isDetached) await entry.save({ intent: null });
    else {
      const movedTo = await finishDisposal(context, entry, intent, detachment);
      await entry.remove(intent.signature, intent.note === undefined ? { movedTo } : undefined);
    }
    return isDetached;
  } finally {
    context.share.sweeper.usedFor(splitPath(entry.path)[0]);
  }
}

/** Finishes or cancels the intent of a job that was cut short, wherever the file's folder is now. */
export async function resumeDisposal(context: RuleContext, entry: HistoryEntry, intent: DetachIntent): Promise<void> {
  const { tree, sweeper } = context.share;
  using folder = await findFolder(tree, { id: intent.id, relative: entry.path, folderIno: intent.folderIno });
  // Its version is forgotten once it has been found detached. Only a rule that retires it will see it again.
  const wasChecked = entry.row.digest === null && Boolean(intent.lateWritesMs);
  const detachment = folder && { ...detachmentOf(entry, intent, folder), wasChecked };
  const isDetached = detachment && (await checkDetached(detachment));
  // With its version forgotten, a file that is not there was detached and has since left. Only its companions may remain.
  if (detachment && (isDetached || entry.row.digest === null)) {
    const movedTo = isDetached
      ? await finishDisposal(context, entry, intent, detachment)
      : await noteWhereItWent(context, entry, intent, detachment, await archiveOrDelete(tree, detachment, intent));
    if (intent.note === undefined) await noteDeparture(context.database, context.id, entry.path, movedTo);
  }
  await entry.save({ intent: null });
  sweeper.usedFor(splitPath(entry.path)[0]);
}

/** Resolves to where the file went, or to null if it was deleted. */
async function finishDisposal(
  context: RuleContext,
  entry: HistoryEntry,
  intent: DetachIntent,
  detachment: Detachment,
): Promise<string | null> {
  const { share, overlapping, report } = context;
  await Promise.all([entry.forget(intent), overlapping.announceRemoval(entry.path)]);
  if (intent.marker && (await isMarkerFree(context, entry.path, detachment.folder, intent.marker.name)))
    await detachReadyMarker(detachment);
  const archived = await archiveOrDelete(share.tree, detachment, intent);
  const movedTo = await noteWhereItWent(context, entry, intent, detachment, archived);
  await tidyLater(context, splitPath(entry.path)[0], detachment.folder.stat.exactIno);
  const { root } = share.info;
  const from = childOf(root, entry.path);
  report(
    movedTo === null ? { kind: 'deleted', path: from } : { kind: 'moved', path: from, to: childOf(root, movedTo) },
  );
  return movedTo;
}

async function noteWhereItWent(
  context: RuleContext,
  entry: HistoryEntry,
  intent: DetachIntent,
  { folder, name }: Detachment,
  archived: ArchivedPaths,
): Promise<string | null> {
  const { id, facts: stat, memories, outline } = intent;
  // After a crash, only its likely place may be known.
  const archivedAs = archived.file ?? (intent.folder === undefined ? undefined : childOf(intent.folder, name));
  const note = intent.note === undefined ? undefined : (archived.note ?? `${archivedAs}.error`);
  if (archivedAs !== undefined && note !== undefined)
    await noteSetAside(context, entry.path, intent, { ...archived, file: archivedAs, note });
  if (!archived.retired) return archivedAs ?? null;
  const path = childOf(relativeTo(context.share.info.root, folder.path)!, name);
  const place = archived.retired.isHidden ? hiddenPlace(path, id) : archivedAs!;
  // An intent that asks for this has the rule's own memory first.
  const handled = { stat, digest: memories![0]!.digest!, outline, wasLinked: intent.wasLinked ?? false, memories };
  const file = {
    folderIno: folder.stat.exactIno,
    place,
    archivedAs,
    archivedMarker: archived.readyMarker,
    note,
    ...handled,
  };
  await context.retirements.add({ id, path, file, forMs: archived.retired.forMs });
  return archivedAs ?? null;
}

function detachmentOf(entry: HistoryEntry, { id, facts, marker }: DetachIntent, folder: Folder): Detachment {
  const readyMarker = marker && { name: marker.name, stat: marker.facts };
  return { id, folder, name: splitPath(entry.path)[1], stat: facts, readyMarker };
}

/** A marker like `{stem}.done` may stand for several files, and then leaves with the last of them. */
async function isMarkerFree({ rule }: RuleContext, file: string, folder: Folder, markerName: string): Promise<boolean> {
  if (rule.config.marker?.includes('{name}')) return true;
  const stem = path.parse(file).name;
  const names = (await folder.list()).filter((name) => name.startsWith(stem));
  const isSelected = (name: string): boolean => rule.selects(childOf(splitPath(file)[0], name));
  return !names.some((name) => rule.selector.markerFor(name) === markerName && isSelected(name));
}
