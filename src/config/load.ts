import { PathlockError } from '../support/errors.js';
import { type Config, withDefaults } from './config.js';
import { findLoop, findSharedArchives } from './loops.js';
import { describeIssues, type Mistake } from './mistakes.js';
import { checkCombination, checkContent } from './rule-checks.js';
import { configSchema, type TypedConfig } from './schema.js';
import { readYamlFile } from './yaml-file.js';

const MAX_MISTAKES_SHOWN = 20;

/** Several lines, each about one mistake. */
class ConfigError extends PathlockError {
  readonly mistakes = true;
}

/** Reads and checks a config file. It touches neither the database nor the shares. */
export function loadConfig(file: string): Config {
  const yaml = readYamlFile(file);
  const refuse = (mistakes: Mistake[]): void => {
    if (mistakes.length === 0) return;
    const lines = mistakes.slice(0, MAX_MISTAKES_SHOWN).map(({ keys, message }) => {
      const key = keys.map((part) => (typeof part === 'number' ? `[${part}]` : `.${String(part)}`)).join('');
      return `${yaml.locate(keys)}: ${key.slice(1) || 'the file'}: ${message}`;
    });
    throw new ConfigError('BAD_CONFIG', lines.join('\n'), {
      hint: `Mend it, and try it with: pathlock config check ${file}`,
      path: file,
    });
  };

  const parsed = configSchema.safeParse(yaml.value ?? {}, { reportInput: true });
  refuse(describeIssues(parsed.error?.issues ?? []));
  const typed = parsed.data!;
  const rules = typed.rules ?? [];
  refuse([...checkWhole(typed), ...rules.flatMap((rule, index) => inRule(index, checkCombination(rule)))]);
  const config = withDefaults(typed, file);
  refuse(rules.flatMap((rule, index) => inRule(index, checkContent(rule, config.rules[index]!))));

  for (const rule of config.rules) rule.sharedArchives = findSharedArchives(rule, config.rules);
  const loop = findLoop(config.rules);
  if (loop) {
    const message = `these rules would feed each other for ever: ${loop.map(({ name }) => name).join(' -> ')}. Narrow an include, or send the files elsewhere`;
    refuse([{ keys: ['rules', config.rules.indexOf(loop[0]!)], message }]);
  }
  return config;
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

function* checkWhole({ database, databaseFile, api, rules = [] }: TypedConfig): Generator<Mistake> {
  if (!database && !databaseFile && !api && rules.length === 0)
    yield { keys: [], message: 'names no database and has no rules. Is it empty, or saved with CR line endings?' };
  if (database && databaseFile) yield { keys: ['databaseFile'], message: 'give database or databaseFile, not both' };
  for (const [index, { name }] of rules.entries()) {
    if (rules.findIndex((other) => other.name === name) < index)
      yield { keys: ['rules', index, 'name'], message: `an earlier rule is named ${name} too` };
  }
}

function inRule(index: number, mistakes: Iterable<Mistake>): Mistake[] {
  return [...mistakes].map(({ keys, message }) => ({ keys: ['rules', index, ...keys], message }));
}
