import type { Mistake } from '../mistakes.js';
import { checkPlaceholders } from '../placeholder-checks.js';
import { placeholdersIn } from '../placeholders.js';
import type { TypedRule } from '../schema.js';
import { choice, withVariables } from '../values.js';
import type { ActionTraits, Resolvers } from './action.js';
import * as run from './run.js';

export type IfExists = 'replace' | 'keepBoth' | 'fail';

export interface OutputAction extends ActionTraits {
  kind: 'output';
  place: string;
  ifExists: IfExists | undefined;
}

export const keys = {
  output: withVariables.optional().describe('The file that `run` makes, from {output} or else from its stdout.'),
  ifExists: choice('replace', 'keepBoth', 'fail')
    .optional()
    .describe(
      'What to do if the output exists. Default: replace it only if it was made from this source, and otherwise keep both.',
    ),
};

export function* checkKeys(rule: TypedRule): Generator<Mistake> {
  const { output, ifExists } = rule;
  if (ifExists && !output) yield { keys: ['ifExists'], message: 'goes only with output' };
  if (!output) return;
  if (!rule.run) yield { keys: ['output'], message: 'goes only with run' };
  if (output.endsWith('/')) yield { keys: ['output'], message: `must name a file, like "${output}{relpath}"` };
  const isNamedAfterFile = placeholdersIn(output).some((name) => ['path', 'relpath', 'name', 'stem'].includes(name));
  if (!ifExists && rule.onSuccess === 'delete' && !isNamedAfterFile)
    yield {
      keys: ['output'],
      message:
        'every file would get the same output, and its source is deleted. Put {name} or {stem} in it, or set ifExists',
    };
}

export function checkPlace(place: string): Iterable<Mistake> {
  return checkPlaceholders(['output'], place, ['relpath', 'reldir', 'name', 'stem', 'ext', 'mtime', 'date']);
}

export function read(rule: TypedRule, resolve: Resolvers): OutputAction | undefined {
  if (!rule.output) return undefined;
  return {
    ...run.read(rule, resolve)!,
    kind: 'output',
    place: resolve.place(rule.output),
    ifExists: rule.ifExists,
    resultSettings: [rule.ifExists],
    publishes: true,
    hasScratchOutput: true,
    description: 'run {command} to make {place}',
  };
}
