import { setTimeout as sleep } from 'node:timers/promises';

const [MIN_PAUSE_MS, MAX_PAUSE_MS] = [15, 250];

/** Waits for a state that no event announces, and resolves to the condition's value. */
export async function until(what, condition, patienceMs = 40_000) {
  for (const deadline = Date.now() + patienceMs; ;) {
    const started = Date.now();
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
    // A costly condition, such as one that runs a command, is asked less often, which leaves the CPU to other tests.
    await sleep(Math.min(Math.max(3 * (Date.now() - started), MIN_PAUSE_MS), MAX_PAUSE_MS));
  }
}
