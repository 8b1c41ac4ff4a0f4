import { setTimeout as sleep } from 'node:timers/promises';

/** Waits for a state that no event announces, and resolves to the condition's value. */
export async function until(what, condition, patienceMs = 40_000) {
  for (const deadline = Date.now() + patienceMs; ; await sleep(15)) {
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
  }
}
