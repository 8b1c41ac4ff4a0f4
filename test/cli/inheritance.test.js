import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI } from '../support/child.js';
import { test } from '../support/world.js';

/** Runs a bash script in which "$@" is a locker with its lock file. Bytes come back as hexadecimal. */
const through = (world, locker, script) => world.spawn(['bash', '-c', script, 'bash', ...locker, 'f']).done;

const ENVIRONMENT = `env -0 | grep -azvE '^(PATHLOCK_(HELD|RUN)|_)=' | sort -z | od -An -v -tx1`;
const STATE = `grep -hE 'SigIgn|SigBlk|Max' /proc/self/status /proc/self/limits`;

describe('the command gets what it would get from flock', () => {
  test.for([
    ['nothing unusual', `"$@" ${STATE}; "$@" ${ENVIRONMENT}`],
    ['ignored signals', `trap '' INT QUIT USR2 PIPE; "$@" ${STATE}`],
    ['nohup', `nohup "$@" ${STATE} </dev/null`],
    ['a start in the background', `"$@" ${STATE} & wait`],
    ['descriptors', `exec 3>&1 10>&1 200>&1; "$@" bash -c 'for n in 3 10 200; do echo $n >&$n; done'`],
    ['limits', `( ulimit -Sn 333; ulimit -St 999; exec "$@" ${STATE} )`],
    ['bytes that are not UTF-8', `CITY=$'K\\xf6ln \\\\c %s\\n\\n' "$@" ${ENVIRONMENT}`],
    ['names that no shell takes', `env 'app.key= $HOME "x"' $'caf\\xe9=\\xff' IFS=, "$@" ${ENVIRONMENT}`],
    ['such names beside a limit', `ulimit -Sn 333; env -u PWD 'a-b=1' "$@" ${ENVIRONMENT}`],
    ['an exported function', `greet() { echo hello; }; export -f greet; trap '' HUP; "$@" bash -c greet`],
    ['a large environment', `for n in 1 2 3; do export "V$n=$(seq 20000)"; done; trap '' HUP; "$@" ${ENVIRONMENT}`],
    ['a program with = in its path', `ln -sf /bin/echo a=b; trap '' HUP; env x.y=1 "$@" ./a=b ran`],
    ['a program that is missing', `trap '' HUP; "$@" ./missing 2>/dev/null; echo $?`],
  ])('%s', async ([, script], { world }) => {
    const theirs = await through(world, ['flock'], script);
    expect(theirs.stdout, 'what flock gives').not.toBe('');
    expect(await through(world, [CLI, 'lock'], script)).toEqual(theirs);
  });
});

describe.for([
  ['as a program', [CLI]],
  ['through node', [process.execPath, CLI]],
])('started %s', ([, cli]) => {
  test.for(['lock', 'update'])('%s and its command outlast a hang-up under nohup', async (command, { world }) => {
    world.write('f', 'old');
    const gate = world.gate();
    const argv = [...cli, command, 'f', '--', 'sh', '-c', `${gate.wait}; echo new`];
    const shell = world.spawn(['bash', '-c', 'nohup "$@" & echo "pid $!"; wait $!', 'bash', ...argv]);
    const [, pid] = await shell.prints(/pid (\d+)\n/);
    await gate.reached();
    const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'latin1').trim().split(' ');
    for (const each of [pid, ...children]) process.kill(Number(each), 'SIGHUP');
    gate.open();
    expect(await shell.exited, shell.stderr).toBe(0);
  });

  test("the command has the shell's limit on open files", async ({ world }) => {
    const { stdout } = await through(world, [...cli, 'lock'], `ulimit -Sn 333; "$@" sh -c 'ulimit -n'; :`);
    expect(stdout).toBe('333\n');
  });
});
