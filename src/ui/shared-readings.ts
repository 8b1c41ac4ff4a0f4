import { now } from '../support/time.js';

/** Under the page's two seconds between requests, so that one open page always gets a new reading. */
const FRESH_MS = 1900;
/** After a slow reading, the database gets this many times as long for its other work. */
const REST_FACTOR = 4;
const MAX_REST_MS = 10_000;

/** Lets all open pages share each reading, so that more pages cost the database no more. */
export class SharedReadings {
  readonly #readings = new Map<string, { result: Promise<unknown>; freshUntil: number }>();

  get(key: string, read: () => Promise<unknown>): Promise<unknown> {
    for (const [old, { freshUntil }] of this.#readings) if (freshUntil <= now()) this.#readings.delete(old);
    const known = this.#readings.get(key);
    if (known) return known.result;
    const started = now();
    const reading = { result: read(), freshUntil: Infinity };
    this.#readings.set(key, reading);
    reading.result.then(
      () => (reading.freshUntil = now() + Math.max(FRESH_MS, Math.min((now() - started) * REST_FACTOR, MAX_REST_MS))),
      () => (reading.freshUntil = 0),
    );
    return reading.result;
  }

  /** A verb has changed what they say. */
  clear(): void {
    this.#readings.clear();
  }
}
