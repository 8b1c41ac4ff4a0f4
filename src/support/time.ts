import { setTimeout as delay } from 'node:timers/promises';
import parse from 'parse-duration';

/** Node's timers hold 31 bits, and fire at once when given more. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Milliseconds on a monotonic clock that all threads of the process share. */
export function now(): number {
  return process.uptime() * 1000;
}

/** Waits, but no longer than until `signal` aborts. With `ref` off, the wait does not keep the process alive. */
export async function pause(ms: number, signal?: AbortSignal, { ref = true } = {}): Promise<void> {
  await delay(Math.min(Math.max(ms, 0), MAX_TIMER_MS), undefined, { signal, ref }).catch(() => undefined);
}

// The parser skips what it cannot read, so `30` would be 30 ms and `1,5h` fifteen hours.
const DURATION = /^\s*(0|(\d+(\.\d+)?\s*(ms|(milli)?sec(ond)?s?|min(ute)?s?|h(ou)?rs?|days?|weeks?|[smhdw])\s*)+)\s*$/i;

export const DURATION_HINT = 'Give a number and a unit, such as 500ms, 30s, 10m, 2h or 1d.';

/** Milliseconds in a text such as `90s` or `1h 30m`. */
export function parseDuration(text: string): number | undefined {
  return text.length < 100 && DURATION.test(text) ? (parse(text) ?? undefined) : undefined;
}

export const SECONDS_HINT = 'Give seconds, such as 0.5, or a duration, such as 2m.';

/** Milliseconds in a number of seconds, as flock takes them, or in a duration with a unit. */
export function parseSeconds(text: string): number | undefined {
  return text.trim() !== '' && Number(text) >= 0 ? Number(text) * 1000 : parseDuration(text);
}
