// Preloaded into a process under test. It makes chosen calls of the engine's `Fs` fail, freeze or die.
//
// FS_FAULTS is a JSON list of { call, path, from, nth, every, then, errno, until }:
//   call, path   regular expressions for the call's name and for its paths (a descriptor counts as its path). Every way
//                to list a folder is called `readdir`, and the link that only forces a look-up is called `recheck`.
//   from         a file that has to exist first
//   nth          which of the matching calls on a thread is hit (default: the first); `every` hits all from there on
//   then         kill, stop, fail (with errno), lag (for `ms`) or hang (until a file exists); killAfter, stopAfter and
//                failAfter make the call first; pretend gives statfs another `type`, or a read another `text`
//   torn         a write stores only its first half before the fault
//   hides        a rename first takes its target's name away, as over an open file on NFS: after a stop, before a kill
const fs = require('node:fs');
const { errno } = require('node:os').constants;
const { setTimeout: sleep } = require('node:timers/promises');

const faults = JSON.parse(process.env.FS_FAULTS).map((fault) => ({ call: '', path: '', nth: 1, seen: 0, ...fault }));
const O_PATH = 0o10000000;

/** pathlock names files through open folders, as /proc/self/fd/N/name. Faults name them by their real paths. */
function pathsOf(call, args) {
  const resolved = (location) =>
    (typeof location === 'number' ? `/proc/self/fd/${location}` : (location.path ?? location))
      .replace(/^\/proc\/self\/fd\/\d+/, (link) => fs.readlinkSync(link))
      .replace(/\/\.$/, '');
  try {
    return args
      .slice(0, /^(rename|link|recheck)$/.test(call) ? 2 : 1)
      .map(resolved)
      .join(' ');
  } catch {
    return '';
  }
}

/** These change nothing, and reach no server. */
function isLocalCall(call, [first, flags]) {
  if (call === 'open') return (flags & O_PATH) !== 0;
  return call === 'closedir' || (call === 'close' && fs.fstatSync(first).isDirectory());
}

async function strike({ then, errno: name = 'EIO', until, ms }, call, paths) {
  fs.writeSync(2, `FAULT ${then} ${call} ${paths}\n`);
  if (then.startsWith('fail'))
    throw Object.assign(new Error(`${name}: injected, ${call}`), { errno: -(errno[name] ?? name), code: name });
  if (/^(kill|stop)/.test(then)) {
    process.kill(process.pid, then.startsWith('kill') ? 'SIGKILL' : 'SIGSTOP');
    // Another thread may be the one to take the signal, and this one must not slip its call in before that.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
  }
  if (then === 'lag') await sleep(ms);
  while (then === 'hang' && !fs.existsSync(until)) await sleep(20);
}

async function withFaults(name, real, args) {
  const call = /^read(Entries|Opened)$/.test(name) ? 'readdir' : name === 'link' && args[0] === '/' ? 'recheck' : name;
  // Unlike NFS, the disk beneath a pretended mount goes past its cache only in whole blocks.
  if (call === 'open' && faults.some(({ type }) => type === 0x6969)) args[1] &= ~fs.constants.O_DIRECT;
  const run = () => real(...args);
  if (isLocalCall(call, args) && !faults.some(({ then }) => then === 'hang')) return run();
  const paths = pathsOf(call, args);
  const matching = faults.filter(
    (fault) =>
      (!fault.from || fs.existsSync(fault.from)) &&
      new RegExp(`^(${fault.call || '.*'})$`).test(call) &&
      new RegExp(fault.path).test(paths),
  );
  const fault = matching.filter((each) => ++each.seen === each.nth || (each.every && each.seen > each.nth))[0];
  if (!fault) return run();
  if (fault.then === 'pretend') return 'text' in fault ? fault.text : { ...(await run()), type: BigInt(fault.type) };
  // A descriptor is closed even when closing it fails.
  const after = fault.then.endsWith('After') || (call === 'close' && fault.then === 'fail');
  const result = after ? await run() : undefined;
  if (fault.torn) fs.writeSync(args[0], args[1], 0, args[1].length >> 1, args[2]);
  if (fault.hides && fault.then === 'kill') fs.rmSync(args[1]);
  await strike(fault, call, paths);
  if (fault.hides) fs.rmSync(args[1]);
  return after ? result : run();
}

// A test may run a copy of the build, which has the module beside its own command.
const besideCommand = process.argv[1]?.replace(/bin\/pathlock\.cjs$/, 'files/fs/system.cjs');
for (const calls of Object.values(
  require(besideCommand !== process.argv[1] ? besideCommand : '../../dist/files/fs/system.cjs'),
))
  for (const [name, real] of Object.entries(calls)) calls[name] = (...args) => withFaults(name, real, args);
