// For controls: each of these gives the calls of an `Fs` that differ once one mechanism has been taken away.
const { constants, readlinkSync } = require('node:fs');
const { errno } = require('node:os').constants;

const { O_CREAT, O_DIRECT } = constants;
const STAGING_NAME = /(?:^|\/)([0-9a-f]{16}\.[\w-]+)(\.[\w-]+)?$/;
const attemptOf = (name) => STAGING_NAME.exec(name)?.[1];
const refuse = (code) =>
  Promise.reject(Object.assign(new Error(`${code}: a control refuses this`), { code, errno: -errno[code] }));

function unlisting(fs, isHidden) {
  const filtered = (call) => async (folder) => (await fs[call](folder)).filter((name) => !isHidden(name));
  return { readdir: filtered('readdir'), readOpened: filtered('readOpened') };
}

function neverMaking(fs, suffix) {
  return { open: (path, flags, mode) => (path.endsWith(suffix) ? refuse('EEXIST') : fs.open(path, flags, mode)) };
}

/** Links to the backup of a quick attempt report success and do nothing, if they come from a name that `isSkipped`. */
function skippingBackups(fs, isSkipped) {
  return { link: async (from, to) => (to.endsWith('-q.base') && isSkipped(from) ? undefined : fs.link(from, to)) };
}

const MUTATIONS = {
  /** Listings hide the attempts of others. */
  fence(fs) {
    const own = new Set([undefined]);
    return {
      ...unlisting(fs, (name) => !own.has(attemptOf(name))),
      open: (path, flags, mode) => (flags & O_CREAT && own.add(attemptOf(path)), fs.open(path, flags, mode)),
      link: (from, to) => (from !== '/' && own.add(attemptOf(to)), fs.link(from, to)),
    };
  },
  /** Nothing gets past this host's caches: no forced look-up, sibling, listing of data, direct read or dropped page. */
  refresh: (fs) => ({
    link: (from, to) => (from === '/' ? refuse('EEXIST') : fs.link(from, to)),
    open: (path, flags, mode) =>
      path.includes('/.pathlock-refresh.') ? refuse('EACCES') : fs.open(path, flags & ~O_DIRECT, mode),
    dropCache: async () => {},
    readdir: (path) =>
      readlinkSync(path.replace(/\/\.$/, '')).includes('/.pathlock-') ? fs.readdir(path) : refuse('EACCES'),
  }),
  tombstones: (fs) => neverMaking(fs, '.tomb'),
  'the mark of a roll forward': (fs) => neverMaking(fs, '.rolled'),
  backups: (fs) => unlisting(fs, (name) => /\.(base|next)$/.test(name)),
  /** No committed record is listed, whether of an append or of a plan. */
  'committed appends': (fs) => unlisting(fs, (name) => name.endsWith('.committed')),
  'committed plans': (fs) => unlisting(fs, (name) => name.endsWith('-m.committed')),
  'the link before evicting': (fs) => skippingBackups(fs, (from) => !attemptOf(from)),
  'the roll forward': (fs) => skippingBackups(fs, attemptOf),
};

/** Each call looks `fs` up anew, so faults that are put on it later still strike. */
function without(mechanism, fs) {
  const intact = Object.keys(fs).map((name) => [name, (...args) => fs[name](...args)]);
  return { ...Object.fromEntries(intact), ...MUTATIONS[mechanism](fs) };
}

/** The same for both halves of an `FsPair`. They share what the mutation remembers. */
function pairWithout(mechanism, pair) {
  const pooled = without(mechanism, pair.pooled);
  const mutated = Object.keys(MUTATIONS[mechanism](pair.pooled)).map((name) => [name, pooled[name]]);
  return { pooled, blocking: { ...without(mechanism, pair.blocking), ...Object.fromEntries(mutated) } };
}

module.exports = { isAtFs: (mechanism) => mechanism in MUTATIONS, pairWithout, without };
