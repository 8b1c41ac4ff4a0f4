import path from 'node:path';
import type { Config, Disposal } from '../config/config.js';
import { ioTimeoutMs } from '../config/environment.js';
import { filePlaceholders, fill, fillArgument, type Placeholders, rulePlaceholders } from '../config/placeholders.js';
import type { Database } from '../db/database.js';
import { finishedDigests } from '../rules/history/entry.js';
import { knownRules } from '../rules/registry.js';
import type { Rule } from '../rules/rule.js';
import { Version } from '../rules/version.js';
import { Runtime } from '../runtime/runtime.js';
import { relativeTo } from '../share/paths.js';
import { deferred } from '../support/async.js';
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
  const { name, skipExisting } = rule.config;
  const known = (await knownRules(database, share.info.id)).find((other) => other.name === name);
  const due: string[] = [];
  const crash = deferred<never>();
  const isNew = async (file: string, finished: string[] | undefined): Promise<boolean> => {
    if (!finished) return true;
    const version = await Version.open(share, file);
    return version !== undefined && !finished.includes(await version.digestAndClose());
  };
  const watcher = new Watcher(
    { share: share.info, selections: [rule.published], hints: false },
    {
      async changes(_, changes) {
        const files = changes.map(([file]) => file);
        const finished = known ? await finishedDigests(database, known.id, files).catch(crash.reject) : undefined;
        for (const file of files) if (await isNew(file, finished?.get(file)).catch(() => true)) due.push(file);
      },
      problem: (_, file, message) => say(`[${name}] ${file}: skipped: ${message}`),
      crashed: crash.reject,
    },
  );
  assertScanned(await Promise.race([watcher.scan(0), crash.promise]).finally(() => watcher.close()));
  if (due.length === 0 || (skipExisting && !known?.scanned)) return 0;

  if (rule.published.batch) {
    say(`[${name}] ${rule.dir}: would ${describe(rule, rulePlaceholders(rule.dir))}`);
    return 1;
  }
  for (const file of due.sort()) {
    const values = filePlaceholders(rule.dir, relativeTo(rule.published.watch, file)!);
    say(`[${name}] ${values.path}: would ${describe(rule, values)}${describeDisposal(rule.config.onSuccess, values)}`);
  }
  return due.length;
}

function describe({ config: { action } }: Rule, values: Placeholders): string {
  const { program } = action;
  const quote = (word: string): string =>
    /^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
  const command =
    program &&
    ('argv' in program ? program.argv.map((word) => quote(fillArgument(word, values))).join(' ') : program.module);
  if (action.kind === 'update') return `rewrite it with ${command}`;
  if (action.kind === 'merge')
    return command
      ? `merge it into ${fill(action.target, values)} with ${command}`
      : `append it to ${fill(action.target, values)}`;
  return `run ${command}${action.kind === 'run' && action.output ? ` to make ${path.normalize(fill(action.output, values))}` : ''}`;
}

function describeDisposal(disposal: Disposal, values: Placeholders): string {
  if (disposal.kind === 'keep') return '';
  return disposal.kind === 'delete' ? ', then delete it' : `, then move it to ${fill(disposal.folder, values)}`;
}
