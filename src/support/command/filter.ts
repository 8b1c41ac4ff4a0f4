import type { Readable, Writable } from 'node:stream';
import { once } from 'node:events';
import { ignore, linkedController, onAbort } from '../async.js';
import { type Command, CommandFailed } from './command.js';

export type Bytes = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/**
 * Pipes `input` through a command and yields what it prints. The output ends normally only if the command exits 0 and
 * its input could be read: a filter that saw half a file must not pass for one that saw all of it.
 */
export async function* filterThrough(
  start: (signal: AbortSignal) => Command,
  input: Bytes,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const stop = linkedController(signal);
  try {
    const command = start(stop.signal);
    const { stdin, stdout, spawnfile } = command.child as { stdin: Writable; stdout: Readable; spawnfile: string };
    const feeding = feed(input, stdin).catch((error: unknown) => stop.abort(error));
    onAbort(stop.signal, () => stdout.destroy(new Error('stopped')));
    try {
      yield* stdout as AsyncIterable<Uint8Array>;
      const status = await command.exited;
      if (status !== 0) throw new CommandFailed(spawnfile, status, 'The file is unchanged.');
    } catch (error) {
      throw stop.signal.aborted ? stop.signal.reason : error;
    } finally {
      if (stop.signal.aborted || command.child.exitCode === null) await command.stop();
      stdin.destroy();
      await feeding;
    }
    stop.signal.throwIfAborted();
  } finally {
    stop.unlink();
  }
}

async function feed(input: Bytes, stdin: Writable): Promise<void> {
  const closed = new AbortController();
  stdin.once('close', () => closed.abort());
  for await (const chunk of input) {
    if (stdin.destroyed) return;
    if (!stdin.write(chunk)) await once(stdin, 'drain', closed).catch(ignore);
  }
  stdin.end();
}
