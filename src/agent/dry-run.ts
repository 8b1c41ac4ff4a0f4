import path from 'node:path';
import type { Config, Disposal } from '../config/config.js';
import { ioTimeoutMs } from '../config/environment.js';
import { filePlaceholders, fill, fillArgument, type Placeholders, rulePlaceholders } from '../config/placeholders.js';
import type { Database } from '../db/database.js';
import { openDelivery } from '../rules/bundle-version.js';
import { finishedDigests } from '../rules/history/entry.js';
import { groupOf, placeOf } from '../rules/order/turns.js';
import { knownRules } from '../rules/registry.js';
import type { Rule } from '../rules/rule.js';
import { Runtime } from '../runtime/runtime.js';
import { mtimeOfSignature } from '../share/file-stat.js';
import { relativeTo } from '../share/paths.js';
import { deferred } from '../support/async.js';
import { shellWord } from '../support/text.js';
import { assertScanned, Watcher } from '../watch/watcher.js';
import { type LiveShare, Shares } from './shares.js';

/** Says what the rules would do with the files that are there now. It runs nothing, and leaves their history as it is. */
export async function dryRun(config: Config, database: Database, say: (line: string) => void): Promise<number> {
  const runtime = new Runtime(database);
  const shares = new Shares(runtime);
  let count = 0;
  try {
    const { live, troubles } = await shares.survey(config.rules, ioTimeoutMs());
    if (troubles[0]) throw troubles[0].error;
    for (const share of live) for (const rule of share.rules) count += await preview(database, share, rule, say);
    return count;
  } finally {
    await runtime.close();
  }
}

async function preview(
  database: Database,
  { share }: LiveShare,
  rule: Rule,
  say: (line: string) => void,
): Promise<number> {
  const { name, renamedFrom, skipExisting, order, timezone, expect } = rule.config;
  const rules = await knownRules(database, share.info.id);
  const known =
    rules.find((other) => other.names.includes(name)) ??
    rules.findLast((other) => renamedFrom.some((old) => other.names.includes(old)));
  const due: { file: string; signature: string }[] = [];
  const crash = deferred<never>();
  const isNew = async (file: string, finished: string[] | undefined): Promise<boolean> => {
    // An ordered rule's scan also reports the files that are not ready.
    if (!finished && !order) return true;
    if (rule.placeHeldBy(file)) return false;
    const version = await openDelivery(share, rule.selector, file);
    try {
      return version !== undefined && !version.awaited && !(finished && (await version.isAmong(finished)));
    } finally {
      await version?.close();
    }
  };
  const watcher = new Watcher(
    { share: share.info, selections: [rule.published], hints: false },
    {
      async changes(_, changes) {
        const files = changes.map(([file]) => file);
        const finished = known ? await finishedDigests(database, known.id, files).catch(crash.reject) : undefined;
        for (const [file, signature] of changes)
          if (await isNew(file, finished?.get(file)).catch(() => true)) due.push({ file, signature: signature! });
      },
      problem: (_, file, message) => say(`[${name}] ${file}: skipped: ${message}`),
      crashed: crash.reject,
    },
  );
  assertScanned(await Promise.race([watcher.scan(0), crash.promise]).finally(() => watcher.close()));
  if (known && known.pausedMs !== null)
    say(`[${name}] ${rule.dir}: the rule is paused, so nothing runs before it is resumed`);
  if (expect && due.length === 0 && (known?.silentMs ?? 0) > expect.everyMs)
    say(`[${name}] ${rule.dir}: would report that a file is overdue`);
  if (due.length === 0 || (skipExisting && !known?.scanned)) return 0;

  if (rule.published.batch) {
    say(`[${name}] ${rule.dir}: would ${describe(rule, rulePlaceholders(rule.dir, rule.config))}`);
    return 1;
  }
  const keyed = due.map((each) => ({
    ...each,
    group: groupOf(rule.published, each.file),
    place: placeOf(rule.published, each.file, each.signature),
  }));
  keyed.sort((a, b) => a.group.localeCompare(b.group) || Buffer.compare(a.place, b.place));
  for (const { file, signature, group } of keyed) {
    const values = filePlaceholders(rule.dir, relativeTo(rule.published.watch, file)!, {
      timezone,
      mtimeMs: mtimeOfSignature(signature),
    });
    const turn = order ? `, in its turn${order.per && ` in the group ${group}`},` : '';
    say(
      `[${name}] ${values.path}: would${turn} ${describe(rule, values)}${describeDisposal(rule.config.onSuccess, values)}${describeAlert(rule, values)}`,
    );
  }
  return due.length;
}

function commandLine(argv: string[], values: Placeholders): string {
  return argv.map((word) => shellWord(fillArgument(word, values))).join(' ');
}

function describeAlert({ config: { onFailureRun } }: Rule, values: Placeholders): string {
  return onFailureRun ? `; if that fails, it would run ${commandLine(onFailureRun, values)}` : '';
}

function describe({ config: { action } }: Rule, values: Placeholders): string {
  const { program } = action;
  const command = program && ('argv' in program ? commandLine(program.argv, values) : program.module);
  const place = action.place && path.normalize(fill(action.place, values));
  return action.description.replace(/\{(command|place)\}/g, (_, name) => (name === 'command' ? command : place)!);
}

function describeDisposal(disposal: Disposal, values: Placeholders): string {
  if (disposal.kind === 'keep') return '';
  return disposal.kind === 'delete' ? ', then delete it' : `, then move it to ${fill(disposal.folder, values)}`;
}
