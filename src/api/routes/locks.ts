import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import type { HeldLocks } from '../../locks/held-locks.js';
import { heldEnvironment, outerLocks } from '../../locks/nesting.js';
import { MAX_SLOTS } from '../../locks/slots.js';
import { hashKey } from '../../share/key.js';
import { deferred } from '../../support/async.js';
import { type Exchange, heldReply, jsonReply, NO_CONTENT, type Reply } from '../exchange.js';
import type { Reservation } from '../holds.js';
import type { ApiServices, Route } from '../route.js';

const lockRequest = z
  .strictObject({
    paths: z.array(z.string()).default([]),
    names: z.array(z.string()).default([]),
    shared: z.boolean().optional(),
    slots: z.int().min(1).max(MAX_SLOTS).optional(),
  })
  .refine(({ paths, names }) => paths.length + names.length > 0, 'give paths or names');

export const lockRoutes: Route[] = [{ method: 'POST', url: '/v1/locks', query: ['timeout'], answer: lock }];

async function lock(exchange: Exchange, { runtime, shares, holds }: ApiServices): Promise<Reply> {
  const { paths, names, ...how } = await exchange.jsonOf(lockRequest);
  const granted = deferred<Reply>();

  const takeAndKeep = async (reservation: Reservation): Promise<void> => {
    const wanted = [...(await Promise.all(paths.map((path) => shares.find(path)))), ...names.map((name) => ({ name }))];
    const [enclosingLocks, held] = await exchange.underLocks(
      async (options) => [outerLocks(), await runtime.lock(wanted, { ...options, ...how })] as const,
      reservation.signal,
    );
    const locks = [...held.asOuterLocks(), ...enclosingLocks];
    const ended = deferred();
    const proofKey = hashKey(randomUUID());
    let proof: Promise<HeldLocks> | undefined;
    try {
      const hold = reservation.open({
        endings: {
          async release(_, hold) {
            // A holder must not be told that all was well if the database has dropped its lock and we have not noticed
            // yet.
            await held.confirm();
            if (held.lost) throw held.lost;
            hold.end();
            ended.resolve();
            return holding.then(() => NO_CONTENT);
          },
        },
        locks,
        async environment() {
          const target = { key: proofKey, path: `${paths[0] ?? names[0]} (passed to a child)` };
          await (proof ??= runtime.locks.acquire([target], { heldFor: 'function', timeout: 0, outer: [] }));
          return heldEnvironment(locks.map((lock) => (lock.owner ? { ...lock, proofKey } : lock)));
        },
        signals: [exchange.connection.signal, held.signal],
        onLoss: () => ended.resolve(),
      });
      granted.resolve(heldReply(hold, jsonReply({ slot: held.slot ?? null })));
      await ended.promise;
      await hold.users.idle();
    } finally {
      const proven = await proof?.catch(() => undefined);
      await (proven ? runtime.locks.releaseAfterChildren(held, proven) : held.release());
    }
  };

  const holding: Promise<void> = holds.reserve(
    exchange,
    { paths: [...paths, ...names], slots: how.slots },
    takeAndKeep,
  );
  holding.catch(granted.reject);
  return granted.promise;
}
