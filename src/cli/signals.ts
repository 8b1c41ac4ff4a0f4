import { constants } from 'node:os';

export const ENDING_SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP'] as const;

export class Interrupted extends Error {
  readonly status: number;

  constructor(signal: NodeJS.Signals) {
    super(`interrupted by ${signal}`);
    this.status = 128 + constants.signals[signal];
  }
}

/** `stop` aborts on the first of some signals, and `hurry` on the second. */
export function trapSignals(signals: readonly NodeJS.Signals[] = ENDING_SIGNALS): {
  stop: AbortSignal;
  hurry: AbortSignal;
} {
  const [stop, hurry] = [new AbortController(), new AbortController()];
  for (const signal of signals)
    process.on(signal, () => (stop.signal.aborted ? hurry : stop).abort(new Interrupted(signal)));
  return { stop: stop.signal, hurry: hurry.signal };
}
