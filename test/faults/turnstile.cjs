// Preloaded into a share's thread. It stops before each filesystem call until the scheduler in the test lets it go on.
const fs = require('node:fs');
const { getEnvironmentData } = require('node:worker_threads');

const [STATE, ORDER, FILESYSTEM] = [0, 1, 2];
const [FREE, RUNNING, WAITING] = [0, 1, 2];
const LIE = 1;
const cells = getEnvironmentData('turnstile');

for (const call of ['open', 'read', 'write', 'lstat', 'readdir', 'rename', 'link', 'unlink', 'mkdir', 'rmdir']) {
  const real = fs[`${call}Sync`];
  fs[`${call}Sync`] = (...args) => {
    if (Atomics.compareExchange(cells, STATE, RUNNING, WAITING) === FREE) return real(...args);
    Atomics.wait(cells, STATE, WAITING);
    const result = real(...args);
    // As after an NFS retransmission: the call took effect, and reports what a second one would.
    if (cells[ORDER] === LIE && ['rename', 'link'].includes(call)) real(...args);
    return result;
  };
}

const statfs = fs.statfsSync;
fs.statfsSync = (...args) => ({ ...statfs(...args), ...(cells[FILESYSTEM] && { type: BigInt(cells[FILESYSTEM]) }) });
