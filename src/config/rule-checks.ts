import fs from 'node:fs';
import path from 'node:path';
import which from 'which';
import type { RuleConfig } from './config.js';
import type { Mistake } from './mistakes.js';
import { FILE_PLACEHOLDERS, placeholdersIn, RULE_PLACEHOLDERS, splitTemplate } from './placeholders.js';
import type { TypedRule } from './schema.js';
import { suggest } from './suggest.js';
import type { KeyPath } from './yaml-file.js';

const ALL_PLACEHOLDERS = [...FILE_PLACEHOLDERS, ...RULE_PLACEHOLDERS, 'output'];
const SHELL = /(^|\/)(sh|bash|dash|ash|ksh|zsh)$/;

/** Keys that do not go together. */
export function* checkCombination(rule: TypedRule): Generator<Mistake> {
  const actions = (['update', 'mergeInto', 'run'] as const).filter((key) => rule[key]);
  if (actions.length !== 1)
    yield { keys: actions.slice(1, 2), message: 'a rule needs exactly one of update, mergeInto and run' };
  for (const [key, needs] of [
    ['with', 'mergeInto'],
    ['initial', 'mergeInto'],
    ['format', 'mergeInto'],
    ['output', 'run'],
    ['ifExists', 'output'],
    ['batch', 'run'],
  ] as const) {
    if (rule[key] !== undefined && !rule[needs]) yield { keys: [key], message: `goes only with ${needs}` };
  }
  if (rule.format && rule.with)
    yield { keys: ['format'], message: 'does not go with a filter, which reads the arrival itself' };
  const movesFailures = typeof rule.onFailure === 'object' && rule.onFailure.moveTo !== undefined;
  if (rule.mergeInto && /\.[ct]sv$/i.test(rule.mergeInto) && !rule.with && !rule.format)
    yield {
      keys: ['mergeInto'],
      message: 'say how to merge: format: csv keeps one header, and format: lines appends every line',
    };
  if (rule.unit === 'folder' && (!rule.run || rule.output || rule.batch))
    yield { keys: ['unit'], message: 'a folder goes only with run, and with neither output nor batch' };
  for (const key of ['output', 'onSuccess', 'onFailure', 'order', 'removeEmptyFolders'] as const) {
    if (rule.batch && (key === 'onFailure' ? movesFailures : rule[key] && rule[key] !== 'keep'))
      yield { keys: [key], message: 'does not go with batch, which runs for the folder as a whole' };
  }
  for (const key of ['mergeInto', 'output'] as const) {
    if (rule[key]?.endsWith('/'))
      yield { keys: [key], message: `must name a file${key === 'output' ? `, like "${rule[key]}{relpath}"` : ''}` };
  }
  if (
    rule.output &&
    !rule.ifExists &&
    rule.onSuccess === 'delete' &&
    !placeholdersIn(rule.output).some((name) => ['path', 'relpath', 'name', 'stem'].includes(name))
  ) {
    yield {
      keys: ['output'],
      message:
        'every file would get the same output, and its source is deleted. Put {name} or {stem} in it, or set ifExists',
    };
  }
  const folder = rule.include?.find((glob) => glob.endsWith('/'));
  if (folder)
    yield { keys: ['include'], message: `a pattern matches files. For all in that folder, write "${folder}**"` };
  if (rule.mergeInto && !rule.with && !rule.onSuccess) {
    yield {
      keys: ['mergeInto'],
      message:
        'say what becomes of a merged file, with onSuccess: delete, { moveTo: DIR } or keep. Of a kept file, what is added at its end is appended, and all of it again after any other change',
    };
  }
}

/** Placeholders, programs and places. */
export function* checkContent(typed: TypedRule, rule: RuleConfig): Generator<Mistake> {
  const perFile = [...FILE_PLACEHOLDERS, ...RULE_PLACEHOLDERS];
  const key = (['update', 'with', 'run'] as const).find((name) => typed[name]) ?? 'run';
  const { program } = rule.action;
  const perDelivery = typed.batch ? RULE_PLACEHOLDERS : perFile;
  if (rule.onFailureRun) yield* checkCommand(['onFailure', 'run'], rule.onFailureRun, perDelivery, rule);
  if (rule.expect?.argv) yield* checkCommand(['expect', 'run'], rule.expect.argv, RULE_PLACEHOLDERS, rule);
  if (rule.order)
    yield* checkPlaceholders(['order', 'per'], rule.order.per, ['reldir', 'relpath', 'name', 'stem', 'ext']);
  if (program && 'argv' in program) {
    yield* checkCommand([key], program.argv, typed.output ? ALL_PLACEHOLDERS : perDelivery, rule);
  } else if (program && !fs.existsSync(program.module)) {
    yield { keys: [key, 'module'], message: `there is no file ${program.module}` };
  }

  yield* checkPlaceholders(['watch'], typed.watch, []);
  if (rule.action.kind === 'merge')
    yield* checkPlaceholders(['mergeInto'], rule.action.target, ['date', 'mtime', 'reldir']);
  if (rule.action.kind === 'run' && rule.action.output)
    yield* checkPlaceholders(
      ['output'],
      rule.action.output,
      perFile.filter((name) => !['path', 'dir', 'parent'].includes(name)),
    );
  if (rule.marker !== undefined && rule.unit) {
    yield* checkPlaceholders(['ready', 'marker'], rule.marker, []);
  } else if (rule.marker !== undefined) {
    yield* checkPlaceholders(['ready', 'marker'], rule.marker, ['name', 'stem', 'ext']);
    if (rule.marker.includes('/') || !/\{(name|stem)\}/.test(rule.marker) || /^(\{\w+\})+$/.test(rule.marker)) {
      yield {
        keys: ['ready', 'marker'],
        message: 'a marker lies beside its file and is named after it, like "{name}.done"',
      };
    }
  }
  for (const name of ['onSuccess', 'onFailure'] as const) {
    const disposal = rule[name];
    if (disposal.kind !== 'move') continue;
    yield* checkPlaceholders([name, 'moveTo'], disposal.folder, ['date', 'mtime']);
    if (splitTemplate(disposal.folder).fixed === rule.watch)
      yield {
        keys: [name, 'moveTo'],
        message: 'the rule would handle its own archive for ever. Name a subfolder, like done',
      };
  }
  if (rule.action.kind === 'merge' && splitTemplate(rule.action.target).fixed === rule.watch) {
    yield {
      keys: ['mergeInto'],
      message: 'the rule would merge its own target. Put the target in a subfolder, or outside the watched folder',
    };
  }
}

function* checkPlaceholders(keys: KeyPath, template: string, allowed: readonly string[]): Generator<Mistake> {
  for (const name of placeholdersIn(template).filter((found) => !allowed.includes(found))) {
    const message = ALL_PLACEHOLDERS.includes(name)
      ? `{${name}} has no value here. ${allowed.length > 0 ? `These have: ${allowed.map((other) => `{${other}}`).join(', ')}.` : ''}`
      : `unknown placeholder {${name}}. ${suggest(
          `{${name}}`,
          ALL_PLACEHOLDERS.map((other) => `{${other}}`),
        )}`;
    yield { keys, message: `${message} For the braces themselves, write {{${name}}}` };
  }
}

function* checkCommand(
  keys: KeyPath,
  argv: string[],
  allowed: readonly string[],
  { cwd, env }: RuleConfig,
): Generator<Mistake> {
  for (const [index, argument] of argv.entries()) yield* checkPlaceholders([...keys, index], argument, allowed);
  const [program = ''] = argv;
  const fromFile = (argument: string): string | undefined =>
    placeholdersIn(argument).find(
      (name) => !['dir', 'date', 'mtime'].includes(name) && ALL_PLACEHOLDERS.includes(name),
    );
  if (placeholdersIn(program).length > 0) {
    yield {
      keys: [...keys, 0],
      message: 'the program cannot be a placeholder: whoever can write to the share would choose what runs',
    };
  } else if (
    !which.sync(program.includes('/') ? path.resolve(cwd, program) : program, { nothrow: true, path: env.PATH })
  ) {
    const cure = /\s/.test(program)
      ? 'Give each word as its own item, like [gzip, -9]'
      : 'Install it, make it executable, or give its full path';
    yield { keys: [...keys, 0], message: `there is no command "${program}". ${cure}` };
  }
  const shell = argv.findIndex((argument) => SHELL.test(argument));
  const flag = argv.findIndex((argument, index) => shell >= 0 && index > shell && /^-[a-z]*c[a-z]*$/.test(argument));
  const pasted = flag > 0 && fromFile(argv[flag + 1] ?? '');
  if (pasted) {
    yield {
      keys: [...keys, flag + 1],
      message: `{${pasted}} inside a shell script would let a file's name run as code. Pass it as an argument: [sh, -c, 'cat "$1"', sh, "{${pasted}}"]`,
    };
  }
}
