import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { placeholdersIn } from '../config/placeholders.js';
import { isRunning } from '../support/command/process-tree.js';
import { ignoring } from '../support/errno.js';
import type { Invocation } from './program.js';

const SCRATCH_PREFIX = 'pathlock-output-';

/** Containers can share a TMPDIR, and a pid means something only within its namespace. */
const pidNamespace = (): number => fs.statSync('/proc/self/ns/pid').ino;

/** Lends `use` a private folder on this host. */
export async function withScratchFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
  const folder = await fs.promises.mkdtemp(
    path.join(os.tmpdir(), `${SCRATCH_PREFIX}${process.pid}-${pidNamespace()}-`),
  );
  try {
    return await use(folder);
  } finally {
    await fs.promises.rm(folder, { recursive: true, force: true });
  }
}

/** Has a rule's program write its output to a scratch file on this host, and lends that file to `use`. */
export function withScratchOutput<T>(
  invocation: Invocation,
  name: string,
  use: (scratch: string, size: number) => Promise<T>,
): Promise<T> {
  return withScratchFolder(async (folder) => {
    const scratch = path.join(folder, name);
    await writeScratch(invocation, scratch);
    const stats = await fs.promises.lstat(scratch).catch(() => undefined);
    if (!stats?.isFile()) throw new Error('the command succeeded, but wrote no file to {output}');
    return use(scratch, stats.size);
  });
}

async function writeScratch(invocation: Invocation, scratch: string): Promise<void> {
  if (!invocation.argv) {
    const returned = await invocation.call({ output: scratch });
    if (typeof returned === 'string' || returned instanceof Uint8Array) await fs.promises.writeFile(scratch, returned);
  } else if (invocation.argv.some((argument) => placeholdersIn(argument).includes('output'))) {
    await invocation.run(scratch);
  } else {
    const file = await fs.promises.open(scratch, 'wx');
    await invocation.filter([], (bytes) => file.appendFile(bytes)).finally(() => file.close());
  }
}

/** Removes the scratch folders of agents that were killed on this host. */
export function removeAbandonedScratch(): void {
  for (const name of ignoring(['ENOENT', 'EACCES'], () => fs.readdirSync(os.tmpdir())) ?? []) {
    const pid = name.startsWith(SCRATCH_PREFIX) && parseInt(name.slice(SCRATCH_PREFIX.length));
    if (!pid || !name.includes(`-${pidNamespace()}-`) || isRunning(pid)) continue;
    const folder = path.join(os.tmpdir(), name);
    ignoring(
      ['ENOENT', 'EACCES', 'EPERM'],
      () => fs.lstatSync(folder).uid === process.geteuid?.() && fs.rmSync(folder, { recursive: true }),
    );
  }
}
