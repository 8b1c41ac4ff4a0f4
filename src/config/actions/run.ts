import type { TypedRule } from '../schema.js';
import { program } from '../values.js';
import { type ActionTraits, type Resolvers, USE_UPDATE } from './action.js';

export interface RunAction extends ActionTraits {
  kind: 'run';
}

export const keys = { run: program.optional().describe('Runs a command for the file.') };

export function read(rule: TypedRule, resolve: Resolvers): RunAction | undefined {
  if (!rule.run) return undefined;
  return {
    kind: 'run',
    name: 'run',
    program: resolve.program('run', rule.run),
    place: undefined,
    resultSettings: [],
    isForFolder: false,
    quietForMs: 0,
    isFenced: false,
    isRepeatable: true,
    publishes: false,
    rewritesInput: false,
    hasScratchOutput: false,
    ownChangeHint: USE_UPDATE,
    description: 'run {command}',
  };
}
