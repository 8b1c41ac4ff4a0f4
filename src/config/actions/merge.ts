import type { Mistake } from '../mistakes.js';
import { checkPlaceholders } from '../placeholder-checks.js';
import { splitTemplate } from '../placeholders.js';
import type { TypedRule } from '../schema.js';
import { choice, program, verbatim, withVariables } from '../values.js';
import { type ActionTraits, type Resolvers, USE_UPDATE } from './action.js';

export interface MergeAction extends ActionTraits {
  kind: 'merge';
  place: string;
  initial: string;
  format: 'lines' | 'bytes' | 'csv';
}

export const keys = {
  mergeInto: withVariables.optional().describe('Appends the file to this one, or folds it in through `with`.'),
  with: program.optional().describe('Filters the merge target: its content on stdin, its new content from stdout.'),
  initial: verbatim.optional().describe('What a missing or empty merge target starts as. Default: empty.'),
  format: choice('lines', 'bytes', 'csv')
    .optional()
    .describe(
      'Whether arrivals are appended as lines of text (the default), exactly as they are, or as rows under one header.',
    ),
};

export function* checkKeys(rule: TypedRule): Generator<Mistake> {
  const { mergeInto, format } = rule;
  const mistake = (message: string): Mistake => ({ keys: ['mergeInto'], message });
  for (const key of ['with', 'initial', 'format'] as const)
    if (rule[key] !== undefined && !mergeInto) yield { keys: [key], message: 'goes only with mergeInto' };
  if (format && rule.with)
    yield { keys: ['format'], message: 'does not go with a filter, which reads the arrival itself' };
  if (mergeInto?.endsWith('/')) yield mistake('must name a file');
  if (!mergeInto || rule.with) return;
  if (/\.[ct]sv$/i.test(mergeInto) && !format)
    yield mistake('say how to merge: format: csv keeps one header, and format: lines appends every line');
  if (!rule.onSuccess)
    yield mistake(
      'say what becomes of a merged file, with onSuccess: delete, { moveTo: DIR } or keep. Of a kept file, what is added at its end is appended, and all of it again after any other change',
    );
}

export function* checkPlace(place: string, watch: string): Generator<Mistake> {
  yield* checkPlaceholders(['mergeInto'], place, ['date', 'mtime', 'reldir']);
  if (splitTemplate(place).fixed === watch)
    yield {
      keys: ['mergeInto'],
      message: 'the rule would merge its own target. Put the target in a subfolder, or outside the watched folder',
    };
}

export function read(rule: TypedRule, resolve: Resolvers): MergeAction | undefined {
  if (!rule.mergeInto) return undefined;
  const { initial = '', format = 'lines' } = rule;
  return {
    kind: 'merge',
    name: 'merge',
    place: resolve.place(rule.mergeInto),
    initial,
    format,
    program: rule.with && resolve.program('with', rule.with),
    resultSettings: [initial, format],
    isForFolder: false,
    quietForMs: 0,
    isFenced: true,
    // A second merge would double the file's content.
    isRepeatable: false,
    publishes: true,
    rewritesInput: false,
    hasScratchOutput: false,
    ownChangeHint: USE_UPDATE,
    description: rule.with
      ? 'merge it into {place} with {command}'
      : `append ${format === 'csv' ? 'its rows' : 'it'} to {place}`,
  };
}
