// Preloaded into a share's thread. It stops before each filesystem call until the scheduler in the test lets it go on.
const fs = require('node:fs');
const { errno } = require('node:os').constants;
const { getEnvironmentData } = require('node:worker_threads');

const [STATE, ORDER, FILESYSTEM, TARGET_IS_OPEN, AT_RENAME] = [0, 1, 2, 3, 4];
const [FREE, WAITING] = [0, 2];
const [LIE, CUT_OFF] = [1, 2];
const cells = getEnvironmentData('turnstile');
const real = { ...fs };

/** Gives whether a schedule is in force. A writer that is cut off from the server gets an error for every call. */
function awaitTurn() {
  if (Atomics.load(cells, STATE) === FREE) return false;
  Atomics.store(cells, STATE, WAITING);
  Atomics.wait(cells, STATE, WAITING);
  if (cells[ORDER] === CUT_OFF) throw Object.assign(new Error('cut off'), { errno: -errno.EIO, code: 'EIO' });
  return true;
}

const isTarget = (path) =>
  /^\/proc\/self\/fd\/\d+\/f$/.test(path) && !real.readlinkSync(path.slice(0, -2)).endsWith('.aside');

for (const call of ['open', 'read', 'write', 'lstat', 'readdir', 'rename', 'link', 'unlink', 'mkdir', 'rmdir']) {
  fs[`${call}Sync`] = (...args) => {
    // Unlike a network mount, the disk beneath this one reads past its cache only in whole blocks.
    if (call === 'open' && typeof args[1] === 'number') args[1] &= ~fs.constants.O_DIRECT;
    const run = () => real[`${call}Sync`](...args);
    // Linking a folder only makes a client look a name up, and /proc is not the share.
    const isLocal = (call === 'link' && args[0].endsWith('/.')) || /^\/proc\/(sys|\d|self\/mounts)/.test(args[0]);
    const isInPlace = call === 'write' && typeof args[4] === 'number';
    cells[AT_RENAME] = Number(isInPlace || (call === 'rename' && (isTarget(args[1]) || /committed$/.test(args[1]))));
    if (isLocal || !awaitTurn()) return run();
    // As on NFS and libfuse: an open target first loses its name, whatever then becomes of the rename.
    if (call === 'rename' && cells[TARGET_IS_OPEN] && isTarget(args[1]) && real.existsSync(args[1])) {
      real.unlinkSync(args[1]);
      awaitTurn();
    }
    // A write in place takes several steps, so that others can meet half of it.
    if (isInPlace) args[3] = Math.min(args[3], 2);
    const result = run();
    // As after an NFS retransmission: the call took effect, and reports what a second one would.
    if (cells[ORDER] === LIE && ['rename', 'link'].includes(call)) run();
    return result;
  };
}

fs.statfsSync = (...args) => ({
  ...real.statfsSync(...args),
  ...(cells[FILESYSTEM] && { type: BigInt(cells[FILESYSTEM]) }),
});
