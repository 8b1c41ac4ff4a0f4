import type { TypedRule } from '../schema.js';
import { program } from '../values.js';
import type { ActionTraits, Resolvers } from './action.js';

export interface UpdateAction extends ActionTraits {
  kind: 'update';
}

export const keys = {
  update: program.optional().describe('Rewrites the file: old content on stdin, new content from stdout.'),
};

export function read(rule: TypedRule, resolve: Resolvers): UpdateAction | undefined {
  if (!rule.update) return undefined;
  return {
    kind: 'update',
    name: 'update',
    program: resolve.program('update', rule.update),
    place: undefined,
    resultSettings: [],
    isForFolder: false,
    quietForMs: 0,
    isFenced: true,
    isRepeatable: true,
    publishes: true,
    rewritesInput: true,
    hasScratchOutput: false,
    ownChangeHint: 'That change stands. A filter reads stdin and prints the new content: leave out -i and {path}.',
    description: 'rewrite it with {command}',
  };
}
