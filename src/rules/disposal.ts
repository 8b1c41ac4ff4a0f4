import path from 'node:path';
import type { Disposal } from '../config/config.js';
import type { Placeholders } from '../config/placeholders.js';
import { newAttemptId } from '../files/io/names.js';
import type { Taking } from '../files/io/take.js';
import { keyOf } from '../share/key.js';
import { childOf, relativeTo } from '../share/paths.js';
import type { RuleContext } from './context.js';
import type { Entry, Intent } from './history.js';
import { noteSetAside } from './set-aside.js';
import type { Version } from './version.js';

type TakeIntent = Intent & { kind: 'take' };

// A disposal goes: intend, take the file into a folder of our own, forget its version, deliver it, drop the row.
// Whoever finds the intent after a crash looks in that folder and carries on from there.

/** Makes the attempt's folder. The caller records the intent, and then calls `dispose`. */
export async function intendDisposal(
  context: RuleContext,
  entry: Entry,
  version: Version,
  disposal: Disposal,
  values: Placeholders,
  error: string | null,
): Promise<TakeIntent> {
  const { mount, rule } = context;
  const id = newAttemptId(keyOf(mount.share.id, entry.path));
  const markerName = rule.selector.markerFor(path.basename(entry.path));
  const folder =
    disposal.kind === 'move' ? path.join(rule.place(disposal.folder, values), values.reldir ?? '') : undefined;
  mount.sweeper.usedFor(version.path);
  await mount.disk.call('makeTakingFolder', { attempt: { id, target: version.path }, to: { folder } });
  return {
    kind: 'take',
    id,
    facts: version.content.facts,
    signature: version.signature,
    marker: version.marker && { name: markerName!, facts: version.marker },
    folder,
    memories: error === null ? undefined : await context.siblings.recollect(entry.path),
    note: error === null ? undefined : `${error}\n`,
  };
}

/** Carries out an intent of our own, or with `resume` ends someone else's. Resolves to whether the file was taken. */
export async function dispose(
  context: RuleContext,
  entry: Entry,
  intent: TakeIntent,
  { resume = false } = {},
): Promise<boolean> {
  const { mount, siblings, report } = context;
  const taking: Taking = { ...intent, target: childOf(mount.share.root, entry.path) };
  try {
    if (!(await mount.disk.call(resume ? 'settleTaking' : 'take', taking))) {
      // With its version forgotten already, it was taken, and its delivery was all but complete.
      if (entry.memory.digest === null)
        await noteSetAside(context, entry.path, intent, await mount.disk.call('deliver', { taking, to: intent }));
      await entry.save({ intent: null });
      return false;
    }
    await Promise.all([entry.forget(intent), siblings.announceRemoval(entry.path)]);
    if (intent.marker && (await isMarkerFree(context, entry.path, intent.marker.name)))
      await mount.disk.call('takeMarker', taking);
    const delivered = await mount.disk.call('deliver', { taking, to: intent });
    await noteSetAside(context, entry.path, intent, delivered);
    const movedTo = (delivered.file && relativeTo(mount.share.root, delivered.file)) ?? intent.folder ?? null;
    await (resume
      ? entry.save({ intent: null })
      : entry.remove(intent.signature, intent.note === undefined ? { movedTo } : undefined));
    if (delivered.file !== undefined) report({ kind: 'moved', path: taking.target, to: delivered.file });
    return true;
  } finally {
    mount.sweeper.usedFor(taking.target);
  }
}

/** A marker like `{stem}.done` may stand for several files, and then leaves with the last of them. */
async function isMarkerFree({ mount, rule }: RuleContext, file: string, markerName: string): Promise<boolean> {
  if (rule.config.marker?.includes('{name}')) return true;
  const folder = path.dirname(file);
  const names = await mount.disk.call('namesStartingWith', {
    folder: path.join(mount.share.root, folder),
    prefix: path.parse(file).name,
  });
  return !names.some((name) => rule.selector.markerFor(name) === markerName && rule.selects(path.join(folder, name)));
}
