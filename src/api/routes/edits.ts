import { updateTexts } from '../../library/update-texts.js';
import { outerLocks } from '../../locks/nesting.js';
import type { WaitOptions } from '../../locks/wait-deadline.js';
import { deferred } from '../../support/async.js';
import { invalidArgument, PathlockError } from '../../support/errors.js';
import { type Exchange, heldReply, NO_CONTENT, type Reply } from '../exchange.js';
import type { Hold, Holds, Reservation } from '../holds.js';
import { runTask } from '../json/run-task.js';
import { LIMITS } from '../limits.js';
import type { ApiServices, Route } from '../route.js';
import { BYTES_TYPE, refuseTooMuchText, severalPaths, textsReply } from './files.js';

// An edit is an update whose function runs in the client. The first request is answered from inside the update, with the
// content. The update then waits for the second request, which brings the result and is answered after the commit.

interface RemoteUpdate<Before, After> {
  paths: string[];
  update(change: (before: Before) => Promise<After | undefined>, options: WaitOptions): Promise<unknown>;
  show(before: Before): Promise<Reply> | Omit<Reply, 'status'>;
  /** Reads the client's result. */
  receive(commit: Exchange, before: Before): Promise<After>;
}

export const editRoutes: Route[] = [
  { method: 'POST', url: '/v1/edits/*', query: ['timeout', 'format'], answer: editOne },
  { method: 'POST', url: '/v1/edits', query: ['timeout'], answer: editSeveral },
];

async function editOne(exchange: Exchange, { shares, holds }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  const format = exchange.query('format') ?? 'bytes';
  if (format !== 'bytes' && format !== 'json')
    throw invalidArgument(`there is no format ${format}`, 'Give bytes or json.');
  return begin<Buffer | undefined, Uint8Array>(exchange, holds, {
    paths: [given],
    update: (apply, options) =>
      share.editor.edit(given, { kind: 'transform', apply, maxBytes: LIMITS.wholeBytes }, options),
    show: (body) => ({ headers: { ...BYTES_TYPE, 'pathlock-exists': String(body !== undefined) }, body }),
    async receive(commit, before) {
      if (format === 'bytes') return commit.bytes();
      const change = { kind: 'value', body: await commit.jsonBytes(), content: before, path: given } as const;
      return runTask('change', change, commit.connection);
    },
  });
}

async function editSeveral(exchange: Exchange, { shares, holds }: ApiServices): Promise<Reply> {
  const { share, paths } = await shares.findAll((await exchange.jsonOf(severalPaths)).paths);
  await refuseTooMuchText(share, paths);
  return begin<(string | undefined)[], (string | null)[]>(exchange, holds, {
    paths,
    update: (change, options) => updateTexts(share, paths, change, options),
    show: (texts) => textsReply(exchange, texts),
    receive: async (commit) =>
      runTask('texts', { body: await commit.jsonBytes(), count: paths.length }, commit.connection),
  });
}

function begin<Before, After>(exchange: Exchange, holds: Holds, remote: RemoteUpdate<Before, After>): Promise<Reply> {
  const begun = deferred<Reply>();
  let hasBegun = false;

  const askClient = async (reservation: Reservation, before: Before, lost: AbortSignal): Promise<After | undefined> => {
    if (hasBegun) throw mustStartAgain(remote.paths[0]!);
    hasBegun = true;
    const locks = outerLocks();
    // The lease starts only once the answer is ready.
    const shown = await remote.show(before);
    const result = deferred<After | undefined>();
    const finish = (hold: Hold, after: After | undefined): Promise<Reply> => {
      hold.end();
      result.resolve(after);
      return updating.then(() => NO_CONTENT);
    };
    const hold = reservation.open({
      endings: {
        commit: async (commit, hold) => finish(hold, await remote.receive(commit, before)),
        release: (_, hold) => finish(hold, undefined),
      },
      locks,
      signals: [lost, locks[0]?.owner?.signal],
      onLoss: result.reject,
    });
    begun.resolve(heldReply(hold, shown));
    return result.promise.finally(() => hold.users.idle());
  };

  const updating: Promise<void> = holds.reserve(exchange, remote, async (reservation) => {
    await exchange.underLocks(
      (options, lost) => remote.update((before) => askClient(reservation, before, lost), options),
      reservation.signal,
    );
  });
  updating.catch(begun.reject);
  return begun.promise;
}

function mustStartAgain(path: string): PathlockError {
  const hint = 'Nothing was written. Begin the edit again, on the content that the file has now.';
  return new PathlockError('LOCK_LOST', `another writer got to ${path} during this edit`, { hint, path });
}
