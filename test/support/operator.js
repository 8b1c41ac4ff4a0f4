import { expect } from 'vitest';

export const ONE_ATTEMPT = { retry: { attempts: 1 } };

/** Runs a command that has to succeed, and gives what it has printed. */
export async function told(world, ...args) {
  const { status, stdout, stderr } = await world.cli(args);
  expect(status, stderr).toBe(0);
  return stdout;
}

export const toldAsJson = async (world, ...args) => JSON.parse(await told(world, ...args, '--json'));

/** A command that records its file's name. It fails on a file with "bad" in it until `mend`, and hangs on "hang". */
export function fussy(world) {
  const hang = `echo $$ > ${world.top}/hung; exec sleep 600`;
  const more = `[ -e ${world.top}/mended ] || case $(cat "$1") in *bad*) cat "$1" >&2; exit 3;; *hang*) ${hang};; esac`;
  return world.recorder('$(basename "$1")', more);
}

export const mend = (world) => world.write(`${world.top}/mended`, '');

export const logOf = (agent) =>
  agent.stderr
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));
