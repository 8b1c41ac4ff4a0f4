import { Database } from '../../dist/db/database.js';
import { IoThreadPool } from '../../dist/files/io/pool.js';
import { OpenShare } from '../../dist/files/open-share.js';

/** A lock that everyone is granted at once, and that nobody ever loses. */
export const NO_LOCK = {
  signal: new AbortController().signal,
  unlocksInOrder: true,
  validUntil: () => Infinity,
  asOuterLocks: () => [],
  release: async () => {},
};

/** The real commit code with the lock taken away, so that only the fence stands between writers. */
export async function openLockless(root, url) {
  const io = new IoThreadPool(root, 600_000);
  const info = await io.findShare();
  const database = await Database.find({ database: url }, info);
  const share = new OpenShare(info, { io, database, locks: { acquire: async () => NO_LOCK } });
  return {
    share,
    database,
    append: (file, line) =>
      share.editor.edit(file, { kind: 'transform', apply: (old) => Buffer.from(`${old ?? ''}${line}`) }),
    close: () => share.close().then(() => database.close()),
  };
}
