import { availableParallelism, homedir } from 'node:os';
import path from 'node:path';
import type { Resolvers } from './actions/action.js';
import { type Action, readAction } from './actions/kinds.js';
import type { TypedConfig, TypedRule } from './schema.js';

export type Disposal = { kind: 'keep' } | { kind: 'delete' } | { kind: 'move'; folder: string };

export interface Order {
  by: 'name' | 'mtime';
  /** A template. The files for which it gives the same text form a group. */
  per: string;
  onFailure: 'block' | 'skip';
}

/** A rule with its defaults filled in and its paths made absolute. */
export interface RuleConfig {
  name: string;
  renamedFrom: string[];
  unit: 'folder' | undefined;
  watch: string;
  include: string[];
  exclude: string[];
  skipExisting: boolean;
  stableForMs: number;
  lateWritesMs: number;
  marker: string | undefined;
  action: Action;
  allowEmpty: boolean;
  order: Order | undefined;
  /** On each host, and over all of them. */
  concurrency: number;
  totalConcurrency: number | undefined;
  timeoutMs: number | undefined;
  retry: { attempts: number; backoff: number };
  giveUpOn: number[];
  onSuccess: Disposal;
  onFailure: Disposal;
  onFailureRun: string[] | undefined;
  expect: { everyMs: number; argv: string[] | undefined } | undefined;
  removeEmptyFolders: boolean;
  timezone: string | undefined;
  sharedArchives: string[];
  env: Record<string, string>;
  /** Where commands run: the folder of the file that has the rule. */
  cwd: string;
}

export interface Config {
  file: string;
  /** These two are as typed. `findDatabaseSetting` decides which database is used. */
  database: string | undefined;
  databaseFile: string | undefined;
  scanEveryMs: number;
  concurrency: number;
  drainTimeoutMs: number;
  logLevel: string;
  metrics: { port: number; host: string } | undefined;
  api: { socket: string; shares: string[] } | undefined;
  rules: RuleConfig[];
}

export function withDefaults(typed: TypedConfig, file: string, rules: RuleConfig[]): Config {
  const folder = path.dirname(path.resolve(file));
  return {
    file,
    database: typed.database,
    databaseFile: typed.databaseFile,
    scanEveryMs: typed.scanEvery ?? 30_000,
    concurrency: typed.concurrency ?? 256,
    drainTimeoutMs: typed.drainTimeout ?? 60_000,
    logLevel: typed.logLevel ?? 'info',
    metrics: typed.metrics && { port: typed.metrics.port, host: typed.metrics.host ?? '127.0.0.1' },
    api: typed.api && {
      socket: resolveFrom(folder, typed.api.socket),
      shares: (typed.api.shares ?? []).map((share) => resolveFrom(folder, share)),
    },
    rules,
  };
}

function resolveFrom(folder: string, given: string): string {
  return path.resolve(folder, given.replace(/^~(?=\/)/, homedir));
}

/** A rule with the config's `defaults` for what it leaves out. A batch rule has no single files to order or take away. */
export function inheriting(own: TypedRule, { defaults = {} }: TypedConfig): TypedRule {
  const { onFailure } = defaults;
  const alertOnly = typeof onFailure === 'object' && onFailure.run ? { run: onFailure.run } : undefined;
  const unfit = own.batch
    ? { order: undefined, onSuccess: undefined, removeEmptyFolders: undefined, onFailure: alertOnly }
    : {};
  const rule = { ...defaults, ...unfit, ...own };
  return {
    ...rule,
    // A rule that sets only onFailure.moveTo keeps the onFailure.run of the defaults.
    ...(typeof own.onFailure === 'object' && { onFailure: { ...alertOnly, ...own.onFailure } }),
    ready: { ...defaults.ready, ...own.ready },
    retry: { ...defaults.retry, ...own.retry },
    env: { ...defaults.env, ...own.env },
  };
}

export function ruleWithDefaults(rule: TypedRule, cwd: string, timezone: string | undefined): RuleConfig {
  const fromHere = (given: string): string => resolveFrom(cwd, given);
  const watch = fromHere(rule.watch);
  const place = (given: string): string =>
    fromHere(
      given
        .replace(/^\{dir\}/, () => watch)
        .replace(/^\{path\}/, () => `${watch}/{relpath}`)
        .replace(/^\{parent\}/, () => `${watch}/{reldir}`),
    );
  const program: Resolvers['program'] = (key, given) =>
    Array.isArray(given) ? { key, argv: given } : { key, module: fromHere(given.module) };
  const disposal = (given: TypedRule['onSuccess' | 'onFailure'] = 'keep'): Disposal =>
    typeof given === 'string'
      ? { kind: given }
      : given.moveTo
        ? { kind: 'move', folder: place(given.moveTo) }
        : { kind: 'keep' };
  const { perHost, total } = typeof rule.concurrency === 'object' ? rule.concurrency : { perHost: rule.concurrency };

  const action = readAction(rule, { place, program });

  return {
    name: rule.name,
    renamedFrom: rule.renamedFrom ?? [],
    unit: rule.unit === 'folder' ? 'folder' : undefined,
    watch,
    include: rule.include ?? ['**'],
    exclude: rule.exclude ?? [],
    skipExisting: rule.existing === 'skip',
    stableForMs: rule.ready?.stableFor ?? 2000,
    lateWritesMs: rule.ready?.lateWrites ?? 600_000,
    marker: rule.ready?.marker,
    action,
    allowEmpty: rule.allowEmpty ?? false,
    order: rule.order && { by: rule.order.by, per: rule.order.per ?? '', onFailure: rule.order.onFailure ?? 'block' },
    concurrency: Math.min(perHost ?? usualConcurrency(action), total ?? Infinity),
    totalConcurrency: total,
    timeoutMs: rule.timeout,
    retry: { attempts: rule.retry?.attempts ?? 3, backoff: rule.retry?.backoff ?? 1000 },
    giveUpOn: rule.retry?.giveUpOn ?? [],
    onSuccess: disposal(rule.onSuccess),
    onFailure: disposal(rule.onFailure),
    onFailureRun: typeof rule.onFailure === 'object' ? rule.onFailure.run : undefined,
    expect: rule.expect && { everyMs: rule.expect.every, argv: rule.expect.run },
    removeEmptyFolders: rule.removeEmptyFolders ?? false,
    timezone,
    sharedArchives: [],
    env: rule.env ?? {},
    cwd,
  };
}

/** Commands are bounded by the CPUs. Work inside the agent gains from being wide, because it then shares commits. */
function usualConcurrency({ isForFolder, program }: Action): number {
  if (isForFolder) return 16;
  return program && 'argv' in program ? Math.min(availableParallelism(), 4) : 64;
}
