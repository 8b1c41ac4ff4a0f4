import { Database } from '../../dist/db/database.js';
import { Disk } from '../../dist/files/disk.js';
import { Mount } from '../../dist/files/mount.js';

/** A hold that everyone is granted at once, and that nobody ever loses. */
export const NO_LOCK = {
  signal: new AbortController().signal,
  unlocksInOrder: true,
  validUntil: () => Infinity,
  asOuterLocks: () => [],
  release: async () => {},
};

/** The real commit code with the lock taken away, so that only the fence stands between writers. */
export async function openLockless(root, url) {
  const disk = new Disk(root, 600_000);
  const share = await disk.findShare();
  const database = await Database.find({ database: url }, share);
  const mount = new Mount(share, { disk, database, locks: { acquire: async () => NO_LOCK } });
  return {
    mount,
    database,
    append: (file, line) =>
      mount.editor.edit(file, { kind: 'transform', apply: (old) => Buffer.from(`${old ?? ''}${line}`) }),
    close: () => mount.close().then(() => database.close()),
  };
}
