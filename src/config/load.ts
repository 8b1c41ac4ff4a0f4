import path from 'node:path';
import type { z } from 'zod';
import { PathlockError } from '../support/errors.js';
import { type Config, inheriting, type RuleConfig, ruleWithDefaults, withDefaults } from './config.js';
import { findLoop, findSharedArchives, findUnitClash } from './loops.js';
import { describeIssues, type Mistake } from './mistakes.js';
import { checkCombination, checkContent } from './rule-checks.js';
import { findRuleFiles, readRuleFile, type RuleSource } from './rule-files.js';
import { configSchema, MAX_RULES, ruleSchema, type TypedConfig, type TypedRule } from './schema.js';
import { readYamlFile } from './yaml-file.js';

const MAX_MISTAKES_SHOWN = 20;

/** Several lines, each about one mistake. */
class ConfigError extends PathlockError {
  readonly mistakes = true;
}

/** Reads and checks a config file. It touches neither the database nor the shares. */
export function loadConfig(file: string): Config {
  const main: RuleSource = { file, yaml: readYamlFile(file), keys: [] };
  const refuse = (lines: string[]): void => {
    if (lines.length === 0) return;
    throw new ConfigError('BAD_CONFIG', lines.slice(0, MAX_MISTAKES_SHOWN).join('\n'), {
      hint: `Mend it, and try it with: pathlock config check ${file}`,
      path: file,
    });
  };

  const parsed = configSchema.safeParse(main.yaml.value ?? {}, { reportInput: true });
  refuse(located(main, describeIssues(parsed.error?.issues ?? [])));
  const typed = parsed.data!;
  const included = findRuleFiles(typed.rulesFrom ?? [], file)
    .flatMap(readRuleFile)
    .map(({ value, source }) => ({ source, ...ruleSchema.safeParse(value, { reportInput: true }) }));
  const issuesOf = (error: z.ZodError | undefined): Mistake[] =>
    describeIssues(error?.issues ?? [], ['rules', 0]).map(({ keys, message }) => ({ keys: keys.slice(2), message }));
  refuse(included.flatMap(({ source, error }) => located(source, issuesOf(error))));

  const sources = [
    ...(typed.rules ?? []).map((_, index) => ({ ...main, keys: ['rules', index] })),
    ...included.map(({ source }) => source),
  ];
  const typedRules = [...(typed.rules ?? []), ...included.map(({ data }) => data!)].map((rule) =>
    inheriting(rule, typed),
  );
  const inEachRule = (check: (rule: TypedRule, index: number) => Iterable<Mistake>): string[] =>
    typedRules.flatMap((rule, index) => located(sources[index]!, check(rule, index)));
  refuse(located(main, checkWhole(typed, typedRules.length)));
  refuse(inEachRule((rule, index) => [...checkName(rule, index, typedRules), ...checkCombination(rule)]));
  const rules = typedRules.map((rule, index) =>
    ruleWithDefaults(rule, path.dirname(path.resolve(sources[index]!.file)), typed.timezone),
  );
  refuse(inEachRule((rule, index) => checkContent(rule, rules[index]!)));

  for (const rule of rules) rule.sharedArchives = findSharedArchives(rule, rules);
  refuse(inEachRule((_, index) => checkUnit(rules[index]!, rules)));
  const loop = findLoop(rules);
  if (loop) {
    const message = `these rules would feed each other for ever: ${loop.map(({ name }) => name).join(' -> ')}. Narrow an include, or send the files elsewhere`;
    refuse(located(sources[rules.indexOf(loop[0]!)]!, [{ keys: [], message }]));
  }
  return withDefaults(typed, file, rules);
}

/** Only an agent that keeps running `serves` the API. */
export function loadAgentConfig(file: string, { serves }: { serves: boolean }): Config {
  const config = loadConfig(file);
  if (config.rules.length > 0 || (serves && config.api)) return config;
  throw new PathlockError('BAD_CONFIG', `${file} has no rules`, {
    hint: 'Add one under rules:, as in the examples that come with pathlock.',
    path: file,
  });
}

function* checkWhole({ database, databaseFile, api, rulesFrom }: TypedConfig, rules: number): Generator<Mistake> {
  if (!database && !databaseFile && !api && !rulesFrom && rules === 0)
    yield { keys: [], message: 'names no database and has no rules. Is it empty, or saved with CR line endings?' };
  if (database && databaseFile) yield { keys: ['databaseFile'], message: 'give database or databaseFile, not both' };
  if (rules > MAX_RULES)
    yield { keys: ['rulesFrom'], message: `gives ${rules} rules in all, and an agent runs up to ${MAX_RULES}` };
}

function* checkName({ name, renamedFrom = [] }: TypedRule, index: number, rules: TypedRule[]): Generator<Mistake> {
  if (rules.findIndex((other) => other.name === name) < index)
    yield { keys: ['name'], message: `an earlier rule is named ${name} too` };
  const taken = renamedFrom.find((old) =>
    rules.some((other, at) => other.name === old || (at < index && other.renamedFrom?.includes(old))),
  );
  if (taken)
    yield { keys: ['renamedFrom'], message: `only one rule can have the history of ${taken}, and another has it` };
}

function* checkUnit(rule: RuleConfig, rules: RuleConfig[]): Generator<Mistake> {
  const other = findUnitClash(rule, rules);
  if (other)
    yield {
      keys: ['unit'],
      message: `rule ${other.name} takes single files from these folders, and one rule could take them away before the other has had them. Let one move them to a folder that the other watches`,
    };
}

/** Each mistake as a line that starts with its file and line. */
function located({ yaml, keys: outer }: RuleSource, mistakes: Iterable<Mistake>): string[] {
  return [...mistakes].map(({ keys: inner, message }) => {
    const keys = [...outer, ...inner];
    const key = keys.map((part) => (typeof part === 'number' ? `[${part}]` : `.${String(part)}`)).join('');
    return `${yaml.locate(keys)}: ${key.replace(/^\./, '') || 'the file'}: ${message}`;
  });
}
