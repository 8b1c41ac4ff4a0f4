import type { Mistake } from '../mistakes.js';
import type { TypedRule } from '../schema.js';
import type { Resolvers } from './action.js';
import * as batch from './batch.js';
import * as merge from './merge.js';
import * as output from './output.js';
import * as run from './run.js';
import * as update from './update.js';

// A new kind of action needs a file in this folder, its entries here, and its case in `rules/actions/act.ts`.

export type Action = update.UpdateAction | merge.MergeAction | batch.BatchAction | output.OutputAction | run.RunAction;

interface Kind {
  /** The mistakes in how a rule combines this kind's keys. It is asked about every rule. */
  checkKeys?(rule: TypedRule): Iterable<Mistake>;
  checkPlace?(place: string, watch: string): Iterable<Mistake>;
  /** Gives nothing for a rule of another kind. */
  read(rule: TypedRule, resolve: Resolvers): Action | undefined;
}

/** The first that reads a rule has it, so `run` comes after the kinds that build on it. */
const KINDS: Record<Action['kind'], Kind> = { update, merge, batch, output, run };

export const actionKeys = { ...update.keys, ...merge.keys, ...run.keys, ...output.keys, ...batch.keys };

export function* checkActionKeys(rule: TypedRule): Generator<Mistake> {
  const chosen = (['update', 'mergeInto', 'run'] as const).filter((key) => rule[key]);
  if (chosen.length !== 1)
    yield { keys: chosen.slice(1, 2), message: 'a rule needs exactly one of update, mergeInto and run' };
  for (const kind of Object.values(KINDS)) yield* kind.checkKeys?.(rule) ?? [];
}

export function checkActionPlace({ kind, place }: Action, watch: string): Iterable<Mistake> {
  return (place !== undefined && KINDS[kind].checkPlace?.(place, watch)) || [];
}

/** The rule must have passed `checkActionKeys`. */
export function readAction(rule: TypedRule, resolve: Resolvers): Action {
  return Object.values(KINDS).flatMap((kind) => kind.read(rule, resolve) ?? [])[0]!;
}
