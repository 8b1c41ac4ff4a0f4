// The program that a share's threads run, and their helpers too.
import { parentPort, workerData } from 'node:worker_threads';
import { findShare } from '../../share/find.js';
import type { ShareRoot } from '../../share/marker.js';
import { fromWire, toWire, type WireError } from '../../support/wire-error.js';
import { ENDED, type HelperLink, Helpers, IDLE } from './helpers.js';
import { operations, type Operations } from './operations.js';
import { type Delegate, type Outcome, Phase, runInPhases } from './phases.js';
import { raiseFlag } from './shared-buffer.js';

export interface Batch {
  /** Missing for the one call that finds the share. */
  share: ShareRoot | undefined;
  /** Each operation's name and then its request: a flat list is the cheapest to clone. */
  calls: unknown[];
  /** The thread is to keep helpers. */
  hasHelpers?: boolean;
  /** Comes with a thread's first batch. The thread counts each step that it finishes there. */
  progress?: Int32Array | undefined;
}

export interface Replies {
  values: unknown[];
  errors: [index: number, error: WireError][];
  /** The batch has found the share to be on NFS. */
  isOnNfs: boolean;
  /** The thread has more to do, and sends empty replies when that is done. */
  isTidying?: true | undefined;
}

const LARGE_BYTES = 64 << 10;
const NAMES = new Map<unknown, string>(Object.entries(operations).map(([name, operation]) => [operation, name]));

// Failed calls are routine here, and no stack leaves the thread, so recording one would only cost time.
Error.stackTraceLimit = 0;

const link = workerData as HelperLink | undefined;
const port = link?.port ?? parentPort!;
let helpers: Helpers | undefined;
let steps: Int32Array | undefined;

port.on('message', ({ share, calls, hasHelpers, progress }: Batch) => {
  steps ??= progress;
  const work: ((phase: Phase) => unknown)[] = [];
  for (let index = 0; index < calls.length; index += 2) {
    const request = calls[index + 1] as never;
    work.push(
      share ? (phase) => operations[calls[index] as keyof Operations](phase, request) : () => findShare(request),
    );
  }
  if (hasHelpers) helpers ??= new Helpers();
  const phase = new Phase(share!, work.length === 1 && helpers?.areReady ? delegateTo(helpers, share) : undefined);
  const outcomes = runInPhases(phase, work, () => steps && Atomics.add(steps, 0, 1));
  const replies: Replies = { values: [], errors: [], isOnNfs: phase.isKnownOnNfs };
  const transfers: ArrayBuffer[] = [];
  for (const [index, outcome] of outcomes.entries()) {
    const value = 'value' in outcome ? outcome.value : undefined;
    replies.values.push(value);
    if ('error' in outcome) replies.errors.push([index, toWire(outcome.error)]);
    if (value instanceof Uint8Array && value.length > LARGE_BYTES) transfers.push(value.buffer as ArrayBuffer);
  }
  if (phase.isUntidy) port.postMessage({ ...replies, isTidying: true }, transfers);
  phase.end();
  if (phase.isUntidy) port.postMessage({ ...replies, values: [], errors: [] });
  else port.postMessage(replies, transfers);
  if (link) raiseFlag(link.state, IDLE);
});
if (link) {
  process.on('exit', () => raiseFlag(link.state, ENDED));
  raiseFlag(link.state, IDLE);
}

function delegateTo(ready: Helpers, share: ShareRoot | undefined): Delegate {
  return (operation, request) => {
    const sent = ready.send({ share, calls: [NAMES.get(operation), request] });
    const result = (): Outcome => {
      const { values, errors } = sent.result();
      return errors[0] ? { error: fromWire(errors[0][1]) } : { value: values[0] };
    };
    return { ...sent, result };
  };
}
