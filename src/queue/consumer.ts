import type { Database } from '../db/database.js';
import { WakeSignal, onAbort } from '../support/async.js';
import { type ErrorCode, hasCode } from '../support/errors.js';
import { pause } from '../support/time.js';
import type { Claimants } from './claimant.js';
import { Claims } from './claims.js';
import { ConsumerLoop, type ConsumerLoopOptions } from './consumer-loop.js';
import { PRUNE } from './statements.js';

export interface ConsumeOptions extends ConsumerLoopOptions {
  /** How long finished messages are kept. */
  keepDoneMs: number;
  /** Told of each outage, which the consumer then rides out. */
  onError: (error: unknown) => void;
  /** Other failures to connect that count as outages. */
  outlasts?: ErrorCode[];
}

const RECONNECT_MS = 200;
const PRUNE_EVERY_MS = 60_000;
const PRUNED_AT_ONCE = 5000;

/** Works a queue until `stop`, through any number of lost sessions. Rejects only for a set-up that is wrong. */
export async function consume(
  database: Database,
  claimants: Claimants,
  queue: string,
  options: ConsumeOptions,
): Promise<void> {
  const { stop, onError } = options;
  const wakeSignal = new WakeSignal();
  let loop: ConsumerLoop | undefined;
  const ended = new AbortController();
  const stopListening = onAbort(stop, () => wakeSignal.wake());
  const unsubscribe = claimants.subscribe(queue, () => {
    loop?.noteChange();
    wakeSignal.wake();
  });
  const pruning = pruneUntil(ended.signal, database, queue, options);
  try {
    while (!stop.aborted) {
      let claims: Claims | undefined;
      try {
        claims = new Claims(database, await claimants.get(), queue);
        loop = new ConsumerLoop(claims, options, wakeSignal);
        await loop.run();
      } catch (error) {
        if (!claims && !hasCode(error, 'DATABASE_UNREACHABLE', ...(options.outlasts ?? []))) throw error;
        // After a failed statement nobody knows which claims stand. Ending the session returns them all.
        claims?.claimant.session.destroy();
        onError(error);
        await loop?.abandon();
        await pause(RECONNECT_MS, stop);
      }
    }
  } finally {
    stopListening();
    unsubscribe();
    ended.abort();
    await pruning;
  }
}

/** The first pruning comes at once, for consumers that never run for long. */
async function pruneUntil(
  ended: AbortSignal,
  database: Database,
  queue: string,
  { keepDoneMs }: ConsumeOptions,
): Promise<void> {
  while (!ended.aborted) {
    // An outage is the consumer's to report.
    const rows = await database.query<{ count: number }>(PRUNE, [queue, keepDoneMs, PRUNED_AT_ONCE]).catch(() => []);
    if (rows[0]?.count !== PRUNED_AT_ONCE) await pause(Math.min(Math.max(keepDoneMs, 100), PRUNE_EVERY_MS), ended);
  }
}
