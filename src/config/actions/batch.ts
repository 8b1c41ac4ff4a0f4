import { z } from 'zod';
import type { Mistake } from '../mistakes.js';
import type { TypedRule } from '../schema.js';
import { duration } from '../values.js';
import type { ActionTraits, Resolvers } from './action.js';
import * as run from './run.js';

export interface BatchAction extends ActionTraits {
  kind: 'batch';
  maxWaitMs: number;
}

export const keys = {
  batch: z
    .strictObject({
      quietFor: duration(0).describe('Run once nothing has changed for this long.'),
      maxWait: duration(0).optional().describe('Run after this long even if changes keep coming. Default: 1h.'),
    })
    .optional(),
};

export function* checkKeys(rule: TypedRule): Generator<Mistake> {
  if (!rule.batch) return;
  if (!rule.run) yield { keys: ['batch'], message: 'goes only with run' };
  const movesFailures = typeof rule.onFailure === 'object' && rule.onFailure.moveTo !== undefined;
  for (const key of ['output', 'onSuccess', 'onFailure', 'order', 'removeEmptyFolders'] as const) {
    if (key === 'onFailure' ? movesFailures : rule[key] && rule[key] !== 'keep')
      yield { keys: [key], message: 'does not go with batch, which runs for the folder as a whole' };
  }
}

export function read(rule: TypedRule, resolve: Resolvers): BatchAction | undefined {
  if (!rule.batch) return undefined;
  return {
    ...run.read(rule, resolve)!,
    kind: 'batch',
    name: 'batch',
    isForFolder: true,
    quietForMs: rule.batch.quietFor,
    maxWaitMs: rule.batch.maxWait ?? 3_600_000,
    ownChangeHint: "Put the command's own files in the rule's exclude.",
  };
}
