import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { ignore } from '../async.js';

export interface Pipe {
  read: number;
  write: number;
}

// Holds three pipes, as descriptors 3 to 5, and prints its pid.
const HOLDER = `exec 6<&0; : | { exec 3<&0; : | { exec 4<&0; : | { exec 5<&0; read -r pid _ </proc/self/stat; echo $pid; read -r _ <&6; }; }; }`;

/**
 * Three real pipes. What Node calls a pipe is a socket, which Linux will not open as /dev/stdin or /dev/stdout, so that
 * `cat /dev/stdin; echo more` would lose a file's content. Node cannot make a pipe, but it can open a shell's.
 */
export async function makePipes(): Promise<Pipe[]> {
  const holder = spawn('/bin/sh', ['-c', HOLDER], { stdio: ['pipe', 'pipe', 'ignore'], env: {}, detached: true });
  // A child that could not be started has no streams.
  await once(holder, 'spawn');
  holder.stdin.on('error', ignore);
  const opened: number[] = [];
  try {
    const pid = parseInt(String((await holder.stdout[Symbol.asyncIterator]().next()).value));
    const open = (descriptor: number, flags: number): number =>
      opened[opened.push(fs.openSync(`/proc/${pid}/fd/${descriptor}`, flags)) - 1]!;
    return [3, 4, 5].map((descriptor) => ({
      read: open(descriptor, fs.constants.O_RDONLY),
      write: open(descriptor, fs.constants.O_WRONLY),
    }));
  } catch (error) {
    for (const descriptor of opened) fs.closeSync(descriptor);
    throw error;
  } finally {
    holder.stdin.end();
    holder.stdout.destroy();
    // Until it has gone, it is a reader of each pipe, and a writer would not learn that the real one has left.
    if (holder.exitCode === null) await once(holder, 'exit');
  }
}
