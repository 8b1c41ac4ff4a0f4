// Preloaded into a process under test. It makes chosen calls at the seam, node:fs, fail, freeze or die.
//
// FS_FAULTS is a JSON list of { call, path, from, nth, every, then, errno, until }:
//   call, path   regular expressions for the call's name and for its paths (a descriptor counts as its path)
//   from         a file that has to exist first
//   nth          which of the matching calls on a thread is hit (default: the first); `every` hits all from there on
//   then         kill, stop, fail (with errno) or hang (until a file exists); killAfter, stopAfter and failAfter make
//                the call first; pretend gives statfs another `type`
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

function pathsOf(call, args) {
  try {
    return typeof args[0] === 'number'
      ? real.readlinkSync(`/proc/self/fd/${args[0]}`)
      : args.slice(0, /rename|link/.test(call) ? 2 : 1).join(' ');
  } catch {
    return '';
  }
}

const nap = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** Another thread may be the one to take the signal, and this one must not slip its call in before the stop. */
function freeze() {
  process.kill(process.pid, 'SIGSTOP');
  nap(200);
}

function strike({ then, errno: name = 'EIO', until }, call, paths) {
  real.writeSync(2, `FAULT ${then} ${call} ${paths}\n`);
  if (then.startsWith('fail'))
    throw Object.assign(new Error(`${name}: injected, ${call}`), { errno: -errno[name], code: name });
  if (then.startsWith('kill')) process.kill(process.pid, 'SIGKILL');
  if (then.startsWith('stop')) freeze();
  while (then === 'hang' && !real.existsSync(until)) nap(20);
}

let inside = false;
for (const call of CALLS) {
  fs[`${call}Sync`] = function (...args) {
    const run = () => real[`${call}Sync`](...args);
    if (inside) return run();
    inside = true;
    try {
      const paths = pathsOf(call, args);
      const matching = faults.filter(
        (fault) =>
          (!fault.from || real.existsSync(fault.from)) &&
          new RegExp(`^(${fault.call || '.*'})$`).test(call) &&
          new RegExp(fault.path).test(paths),
      );
      const fault = matching.filter((each) => ++each.seen === each.nth || (each.every && each.seen > each.nth))[0];
      if (!fault) return run();
      if (fault.then === 'pretend') return { ...run(), type: BigInt(fault.type) };
      // A descriptor is closed even when closing it fails.
      const after = fault.then.endsWith('After') || (call === 'close' && fault.then === 'fail');
      const result = after ? run() : undefined;
      strike(fault, call, paths);
      return after ? result : run();
    } finally {
      inside = false;
    }
  };
}
