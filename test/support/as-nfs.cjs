// Preloaded into a process under test, which then takes every folder for an NFS mount and gives its I/O thread helpers.
// The file $HOME/helped appears once a helper has opened a file. With SAME_STATS, a server with a coarse clock gives
// each new version of a file the inode number of an earlier one.
const fs = require('node:fs');
const { workerData } = require('node:worker_threads');

const real = { ...fs };
const { O_DIRECT } = fs.constants;

fs.statfsSync = (...args) => ({ ...real.statfsSync(...args), type: 0x6969n });
fs.readFileSync = (path, ...rest) =>
  path === '/proc/self/mounts' ? Buffer.from('nas:/ / nfs4 rw') : real.readFileSync(path, ...rest);

// Unlike NFS, a disk reads past the cache only in whole blocks.
fs.openSync = (path, flags, mode) => {
  if (typeof flags !== 'number' || !(flags & O_DIRECT)) return real.openSync(path, flags, mode);
  if (workerData) real.closeSync(real.openSync(`${process.env.HOME}/helped`, 'w'));
  return real.openSync(path, flags & ~O_DIRECT, mode);
};

for (const call of process.env.SAME_STATS ? ['lstatSync', 'fstatSync'] : []) {
  fs[call] = (...args) => {
    const stats = real[call](...args);
    return args[1]?.bigint && stats?.isFile() ? Object.assign(stats, { ino: 7n, mtimeNs: 0n, ctimeNs: 0n }) : stats;
  };
}
