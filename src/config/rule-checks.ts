import fs from 'node:fs';
import path from 'node:path';
import which from 'which';
import { checkActionKeys, checkActionPlace } from './actions/kinds.js';
import type { RuleConfig } from './config.js';
import type { Mistake } from './mistakes.js';
import { checkPlaceholders } from './placeholder-checks.js';
import {
  ALL_PLACEHOLDERS,
  FILE_PLACEHOLDERS,
  placeholdersIn,
  RULE_PLACEHOLDERS,
  splitTemplate,
} from './placeholders.js';
import type { TypedRule } from './schema.js';
import type { KeyPath } from './yaml-file.js';

const SHELL = /(^|\/)(sh|bash|dash|ash|ksh|zsh)$/;

/** Keys that do not go together. */
export function* checkCombination(rule: TypedRule): Generator<Mistake> {
  yield* checkActionKeys(rule);
  if (rule.unit === 'folder' && (!rule.run || rule.output || rule.batch))
    yield { keys: ['unit'], message: 'a folder goes only with run, and with neither output nor batch' };
  const folder = rule.include?.find((glob) => glob.endsWith('/'));
  if (folder)
    yield { keys: ['include'], message: `a pattern matches files. For all in that folder, write "${folder}**"` };
}

/** Placeholders, programs and places. */
export function* checkContent(typed: TypedRule, rule: RuleConfig): Generator<Mistake> {
  const perFile = [...FILE_PLACEHOLDERS, ...RULE_PLACEHOLDERS];
  const { program, isForFolder, hasScratchOutput } = rule.action;
  const perDelivery = isForFolder ? RULE_PLACEHOLDERS : perFile;
  if (rule.onFailureRun) yield* checkCommand(['onFailure', 'run'], rule.onFailureRun, perDelivery, rule);
  if (rule.expect?.argv) yield* checkCommand(['expect', 'run'], rule.expect.argv, RULE_PLACEHOLDERS, rule);
  if (rule.order)
    yield* checkPlaceholders(['order', 'per'], rule.order.per, ['reldir', 'relpath', 'name', 'stem', 'ext']);
  if (program && 'argv' in program) {
    yield* checkCommand([program.key], program.argv, hasScratchOutput ? ALL_PLACEHOLDERS : perDelivery, rule);
  } else if (program && !fs.existsSync(program.module)) {
    yield { keys: [program.key, 'module'], message: `there is no file ${program.module}` };
  }

  yield* checkPlaceholders(['watch'], typed.watch, []);
  yield* checkActionPlace(rule.action, rule.watch);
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
