import { constants } from 'node:os';
import { ignore } from '../support/async.js';
import { isIgnoredByCaller } from '../support/command/inheritance.js';

export const ENDING_SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP'] as const;
/** Those that `pathlock lock` answers for. */
export const PASSED_SIGNALS = [...ENDING_SIGNALS, 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'] as const;

export class Interrupted extends Error {
  readonly status: number;

  constructor(signal: NodeJS.Signals) {
    super(`interrupted by ${signal}`);
    this.status = 128 + constants.signals[signal];
  }
}

/** Goes on ignoring those of some signals that the caller had ignored, as nohup does, and gives the others. */
export function unlessIgnored(signals: readonly NodeJS.Signals[]): NodeJS.Signals[] {
  for (const signal of signals.filter(isIgnoredByCaller)) process.on(signal, ignore);
  return signals.filter((signal) => !isIgnoredByCaller(signal));
}

/** `stop` aborts on the first of some signals, and `hurry` on the second. */
export function trapSignals(signals: readonly NodeJS.Signals[] = ['SIGTERM', 'SIGINT', ...unlessIgnored(['SIGHUP'])]): {
  stop: AbortSignal;
  hurry: AbortSignal;
} {
  const [stop, hurry] = [new AbortController(), new AbortController()];
  for (const signal of signals)
    process.on(signal, () => (stop.signal.aborted ? hurry : stop).abort(new Interrupted(signal)));
  return { stop: stop.signal, hurry: hurry.signal };
}
