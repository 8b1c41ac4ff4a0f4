// npm run test:lab [-- SETUP... | native]   Runs the conformance suite on real filesystems. It needs root.
import { execFileSync } from 'node:child_process';
import { Child, PROJECT } from '../support/child.js';

const NATIVE = ['bindfs', 'gluster'];
const EMULATED = ['nfs3', 'nfs3-coarse', 'nfs4', 'cifs'];

const given = process.argv.slice(2).flatMap((word) => (word === 'native' ? NATIVE : word));
const setups = given.length > 0 ? given : [...EMULATED, ...NATIVE];
if (process.geteuid() !== 0 || setups.some((name) => ![...NATIVE, ...EMULATED].includes(name))) {
  console.error(`Run this as root, with any of: ${[...EMULATED, ...NATIVE].join(' ')} native`);
  process.exit(64);
}
execFileSync('sh', [`${PROJECT}/scripts/setup.sh`, setups.some((name) => EMULATED.includes(name)) ? 'vm' : 'lab'], {
  stdio: 'inherit',
});

async function runNext() {
  for (let setup; (setup = setups.shift());) {
    const runner = NATIVE.includes(setup)
      ? [`${import.meta.dirname}/${setup}.sh`]
      : [`${import.meta.dirname}/vm.sh`, setup];
    const only = process.env.ONLY ? [`--test-name-pattern=${process.env.ONLY}`] : [];
    const suite = [process.execPath, '--test-reporter=spec', ...only, `${import.meta.dirname}/conformance.js`, setup];
    const { status, stdout, stderr } = await new Child([...runner, ...suite], { cwd: PROJECT }).done;
    console.log(`\n=== ${setup}: ${status === 0 ? 'passed' : 'FAILED'}\n${stdout}${stderr}`);
    if (status !== 0) process.exitCode = 1;
  }
}
await Promise.all([runNext(), runNext()]);
