import { z } from 'zod';
import { outerLocks } from '../../locks/nesting.js';
import { deferred } from '../../support/async.js';
import { type Exchange, heldReply, jsonReply, NO_CONTENT, type Reply } from '../exchange.js';
import type { Reservation } from '../holds.js';
import type { ApiServices, Route } from '../route.js';

const lockRequest = z
  .strictObject({
    paths: z.array(z.string()).default([]),
    names: z.array(z.string()).default([]),
    shared: z.boolean().optional(),
    slots: z.number().optional(),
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
    try {
      const hold = reservation.open({
        endings: {
          async release(_, hold) {
            // A holder must not be told that all was well if the database has dropped its lock without a word.
            await held.confirm();
            if (held.lost) throw held.lost;
            hold.end();
            ended.resolve();
            return holding.then(() => NO_CONTENT);
          },
        },
        locks,
        signals: [exchange.connection.signal, held.signal],
        onLoss: () => ended.resolve(),
      });
      granted.resolve(heldReply(hold, jsonReply({ slot: held.slot ?? null })));
      await ended.promise;
      await hold.users.idle();
    } finally {
      await runtime.locks.releaseAfterChildren(held);
    }
  };

  const holding: Promise<void> = holds.reserve(exchange, [...paths, ...names], takeAndKeep);
  holding.catch(granted.reject);
  return granted.promise;
}
