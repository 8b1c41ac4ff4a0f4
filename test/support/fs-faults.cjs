// Preloaded into a process under test. It makes chosen calls at the seam, node:fs, fail, freeze or die.
//
// FS_FAULTS is a JSON list of { call, path, from, nth, every, then, errno, until }:
//   call, path   regular expressions for the call's name and for its paths (a descriptor counts as its path)
//   from         a file that has to exist first
//   nth          which of the matching calls on a thread is hit (default: the first); `every` hits all from there on
//   then         kill, stop, fail (with errno), lag (for `ms`) or hang (until a file exists); killAfter, stopAfter and
//                failAfter make the call first; pretend gives statfs another `type`, or readFile another `text`
//   torn         a write stores only its first half before the fault
//   hides        a rename first takes its target's name away, as over an open file on NFS: after a stop, before a kill
const fs = require('node:fs');
const { errno } = require('node:os').constants;

const CALLS = [
  'open',
  'close',
  'read',
  'write',
  'fsync',
  'fstat',
  'stat',
  'lstat',
  'readdir',
  'readFile',
  'rename',
  'link',
  'unlink',
  'mkdir',
  'rmdir',
  'fchmod',
  'fchown',
  'statfs',
];
const faults = JSON.parse(process.env.FS_FAULTS).map((fault) => ({ call: '', path: '', nth: 1, seen: 0, ...fault }));
const real = { ...fs };
const O_PATH = 0o10000000;

/** pathlock names files through open folders, as /proc/self/fd/N/name. Faults name them by their real paths. */
function resolved(location) {
  const path = typeof location === 'number' ? `/proc/self/fd/${location}` : String(location);
  return path.replace(/^\/proc\/self\/fd\/\d+/, (link) => real.readlinkSync(link)).replace(/\/\.$/, '');
}

function pathsOf(call, args) {
  try {
    return args
      .slice(0, /rename|link/.test(call) ? 2 : 1)
      .map(resolved)
      .join(' ');
  } catch {
    return '';
  }
}

/** Opening a folder by O_PATH and closing it again change nothing, and reach no server. */
function isFolderHandle(call, [first, flags]) {
  if (call === 'open') return (flags & O_PATH) !== 0;
  return call === 'close' && real.fstatSync(first).isDirectory();
}

const nap = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** Another thread may be the one to take the signal, and this one must not slip its call in before the stop. */
function freeze() {
  process.kill(process.pid, 'SIGSTOP');
  nap(200);
}

function strike({ then, errno: name = 'EIO', until, ms }, call, paths) {
  real.writeSync(2, `FAULT ${then} ${call} ${paths}\n`);
  if (then.startsWith('fail'))
    throw Object.assign(new Error(`${name}: injected, ${call}`), { errno: -(errno[name] ?? name), code: name });
  if (then.startsWith('kill')) process.kill(process.pid, 'SIGKILL');
  if (then.startsWith('stop')) freeze();
  if (then === 'lag') nap(ms);
  while (then === 'hang' && !real.existsSync(until)) nap(20);
}

let inside = false;
for (const call of CALLS) {
  fs[`${call}Sync`] = function (...args) {
    const run = () => real[`${call}Sync`](...args);
    if (inside) return run();
    inside = true;
    try {
      if (isFolderHandle(call, args) && !faults.some(({ then }) => then === 'hang')) return run();
      const paths = pathsOf(call, args);
      const matching = faults.filter(
        (fault) =>
          (!fault.from || real.existsSync(fault.from)) &&
          new RegExp(`^(${fault.call || '.*'})$`).test(call) &&
          new RegExp(fault.path).test(paths),
      );
      const fault = matching.filter((each) => ++each.seen === each.nth || (each.every && each.seen > each.nth))[0];
      if (!fault) return run();
      if (fault.then === 'pretend') return fault.text ?? { ...run(), type: BigInt(fault.type) };
      // A descriptor is closed even when closing it fails.
      const after = fault.then.endsWith('After') || (call === 'close' && fault.then === 'fail');
      const result = after ? run() : undefined;
      if (fault.torn) real.writeSync(args[0], args[1], args[2], args[3] >> 1, args[4]);
      if (fault.hides && fault.then === 'kill') real.rmSync(args[1]);
      strike(fault, call, paths);
      if (fault.hides) real.rmSync(args[1]);
      return after ? result : run();
    } finally {
      inside = false;
    }
  };
}
