import { PROJECT } from './child.js';

/** A lock that everyone is granted at once, and that nobody ever loses. */
export const NO_LOCK = {
  signal: new AbortController().signal,
  unlocksInOrder: true,
  validUntil: () => Infinity,
  confirm: async () => {},
  guardingKeys: () => ({ all: [], exclusive: [] }),
  outwaitEarlierHolders() {},
  isInsideRewriteOf: () => false,
  asOuterLocks: () => [],
  release: async () => {},
};

/** The real commit code with the lock taken away, so that only the fence stands between writers. */
export async function openLockless(
  root,
  url,
  { dist = `${PROJECT}/dist`, locks = { acquire: async () => NO_LOCK }, calls, database: lent } = {},
) {
  const { Database } = await import(`${dist}/db/database.js`);
  const { LimitedFs } = await import(`${dist}/files/fs/limits.js`);
  const { ShareTree } = await import(`${dist}/files/fs/tree.js`);
  const { OpenShare } = await import(`${dist}/files/open-share.js`);
  const { updateTexts } = await import(`${dist}/library/update-texts.js`);
  const tree = await ShareTree.find(new LimitedFs(root, 600_000, calls));
  const database = lent ?? (await Database.find({ database: url }, tree.info));
  const share = new OpenShare({ tree, database, locks: { query: async () => [], ...locks } });
  return {
    share,
    database,
    append: (file, line) =>
      share.editor.edit(file, { kind: 'transform', apply: (old) => Buffer.from(`${old ?? ''}${line}`) }),
    appendInPlace: (file, line) => share.editor.edit(file, { kind: 'append', bytes: Buffer.from(line) }),
    appendToAll: (files, line) => updateTexts(share, files, (texts) => texts.map((text) => (text ?? '') + line), {}),
    close: () => share.close().then(() => lent || database.close()),
  };
}
