// The program that a share's threads run.
import { parentPort } from 'node:worker_threads';
import { findShare } from '../../share/find.js';
import type { ShareRoot } from '../../share/marker.js';
import { toWire, type WireError } from '../../support/wire-error.js';
import { operations, type Operations } from './operations.js';
import { runInPhases, type Phase } from './phases.js';

export interface Batch {
  /** Missing for the one call that finds the share. */
  share: ShareRoot | undefined;
  /** Each operation's name and then its request: a flat list is the cheapest to clone. */
  calls: unknown[];
}

export interface Replies {
  values: unknown[];
  errors: [index: number, error: WireError][];
}

const LARGE_BYTES = 64 << 10;

parentPort?.on('message', ({ share, calls }: Batch) => {
  const work: ((phase: Phase) => unknown)[] = [];
  for (let index = 0; index < calls.length; index += 2) {
    const request = calls[index + 1] as never;
    work.push(
      share ? (phase) => operations[calls[index] as keyof Operations](phase, request) : () => findShare(request),
    );
  }
  const replies: Replies = { values: [], errors: [] };
  const transfers: ArrayBuffer[] = [];
  for (const [index, outcome] of runInPhases(share!, work).entries()) {
    const value = 'value' in outcome ? outcome.value : undefined;
    replies.values.push(value);
    if ('error' in outcome) replies.errors.push([index, toWire(outcome.error)]);
    if (value instanceof Uint8Array && value.length > LARGE_BYTES) transfers.push(value.buffer as ArrayBuffer);
  }
  parentPort?.postMessage(replies, transfers);
});
