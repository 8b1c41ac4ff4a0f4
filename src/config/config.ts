import { availableParallelism, homedir } from 'node:os';
import path from 'node:path';
import type { TypedConfig, TypedRule } from './schema.js';

export type Program = { argv: string[] } | { module: string };

export type Action =
  | { kind: 'update'; program: Program }
  | { kind: 'merge'; target: string; program: Program | undefined; initial: string; format: 'lines' | 'bytes' }
  | { kind: 'run'; program: Program; output: string | undefined; ifExists: IfExists | undefined }
  | { kind: 'batch'; program: Program; quietForMs: number; maxWaitMs: number };

export type IfExists = 'replace' | 'keepBoth' | 'fail';

export type Disposal = { kind: 'keep' } | { kind: 'delete' } | { kind: 'move'; folder: string };

/** A rule with its defaults filled in and its paths made absolute. */
export interface RuleConfig {
  name: string;
  watch: string;
  include: string[];
  exclude: string[];
  skipExisting: boolean;
  stableForMs: number;
  lateWritesMs: number;
  marker: string | undefined;
  action: Action;
  allowEmpty: boolean;
  concurrency: number;
  timeoutMs: number | undefined;
  retry: { attempts: number; backoff: number };
  onSuccess: Disposal;
  onFailure: Disposal;
  sharedArchives: string[];
  env: Record<string, string>;
  /** Where commands run: the config file's folder. */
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

export function withDefaults(typed: TypedConfig, file: string): Config {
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
    rules: (typed.rules ?? []).map((rule) => ruleWithDefaults(rule, folder)),
  };
}

function resolveFrom(folder: string, given: string): string {
  return path.resolve(folder, given.replace(/^~(?=\/)/, homedir));
}

function ruleWithDefaults(rule: TypedRule, cwd: string): RuleConfig {
  const fromHere = (given: string): string => resolveFrom(cwd, given);
  const watch = fromHere(rule.watch);
  const place = (given: string): string =>
    fromHere(given.replace(/^\{dir\}/, () => watch).replace(/^\{path\}/, () => `${watch}/{relpath}`));
  const program = (given: NonNullable<TypedRule['run']>): Program =>
    Array.isArray(given) ? { argv: given } : { module: fromHere(given.module) };
  const disposal = (given: TypedRule['onSuccess'] = 'keep'): Disposal =>
    typeof given === 'string' ? { kind: given } : { kind: 'move', folder: place(given.moveTo) };

  let action: Action;
  if (rule.update) action = { kind: 'update', program: program(rule.update) };
  else if (rule.mergeInto)
    action = {
      kind: 'merge',
      target: place(rule.mergeInto),
      program: rule.with && program(rule.with),
      initial: rule.initial ?? '',
      format: rule.format ?? 'lines',
    };
  else if (rule.batch)
    action = {
      kind: 'batch',
      program: program(rule.run!),
      quietForMs: rule.batch.quietFor,
      maxWaitMs: rule.batch.maxWait ?? 3_600_000,
    };
  else
    action = {
      kind: 'run',
      program: program(rule.run!),
      output: rule.output && place(rule.output),
      ifExists: rule.ifExists,
    };

  return {
    name: rule.name,
    watch,
    include: rule.include ?? ['**'],
    exclude: rule.exclude ?? [],
    skipExisting: rule.existing === 'skip',
    stableForMs: rule.ready?.stableFor ?? 2000,
    lateWritesMs: rule.ready?.lateWrites ?? 600_000,
    marker: rule.ready?.marker,
    action,
    allowEmpty: rule.allowEmpty ?? false,
    concurrency: rule.concurrency ?? usualConcurrency(action),
    timeoutMs: rule.timeout,
    retry: { attempts: rule.retry?.attempts ?? 3, backoff: rule.retry?.backoff ?? 1000 },
    onSuccess: disposal(rule.onSuccess),
    onFailure: disposal(rule.onFailure),
    sharedArchives: [],
    env: rule.env ?? {},
    cwd,
  };
}

/** Commands are bounded by the CPUs. Work inside the agent gains from being wide, because it then shares commits. */
function usualConcurrency({ kind, program }: Action): number {
  if (kind === 'batch') return 16;
  return program && 'argv' in program ? Math.min(availableParallelism(), 4) : 64;
}
