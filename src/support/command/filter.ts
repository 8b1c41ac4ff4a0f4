import type { Readable, Writable } from 'node:stream';
import { linkedController, onAbort } from '../async.js';
import { type Command, CommandFailed } from './command.js';

export type Bytes = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/**
 * Pipes `input` into a command, if its stdin is a pipe, and yields what it prints. The output ends normally only if the command exits 0 and
 * its input could be read: a filter that saw half a file must not pass for one that saw all of it.
 */
export async function* outputOf(
  start: (signal: AbortSignal) => Promise<Command>,
  input: Bytes,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array, void> {
  const stop = linkedController(signal);
  try {
    const command = await start(stop.signal);
    const { stdin, stdout } = command as { stdin: Writable | null; stdout: Readable };
    const feeding = stdin && feed(input, stdin).catch((error: unknown) => stop.abort(error));
    onAbort(stop.signal, () => stdout.destroy(new Error('stopped')));
    try {
      yield* stdout as AsyncIterable<Uint8Array>;
      const status = await command.exited;
      if (status !== 0) throw new CommandFailed(command.program, status, 'What it printed was not written.');
    } catch (error) {
      throw stop.signal.aborted ? stop.signal.reason : error;
    } finally {
      if (stop.signal.aborted || !command.hasExited) await command.stop();
      stdout.destroy();
      await command.hangUp();
      await feeding;
    }
    stop.signal.throwIfAborted();
  } finally {
    stop.unlink();
  }
}

/** Each chunk is in the pipe before the next is asked for, so the source may reuse its memory. */
async function feed(input: Bytes, stdin: Writable): Promise<void> {
  for await (const chunk of input) {
    if (await new Promise((resolve) => stdin.write(chunk, resolve))) return;
  }
  stdin.end();
}
