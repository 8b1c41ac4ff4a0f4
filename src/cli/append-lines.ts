import { unlessAborted } from '../support/async.js';
import { asBuffer, joined } from '../support/bytes.js';
import { invalidArgument } from '../support/errors.js';

const NEWLINE = 0x0a;
const MAX_BYTES = 8 << 20;

/**
 * Appends whole lines as they arrive. Those that come during one commit share the next, and the source is not read while
 * too many are waiting. What has been read is appended however the input ends, with a newline after its last line.
 */
export async function appendLines(
  input: AsyncIterator<Uint8Array>,
  append: (bytes: Uint8Array) => Promise<void>,
  stop: AbortSignal | undefined,
): Promise<void> {
  let [lines, lineBytes]: [Uint8Array[], number] = [[], 0];
  let [unended, unendedBytes]: [Uint8Array[], number] = [[], 0];
  let committing: Promise<void> | undefined;
  const failed = new AbortController();
  const commit = async (): Promise<void> => {
    while (lines.length > 0) {
      const bytes = joined(lines);
      [lines, lineBytes] = [[], 0];
      await append(bytes);
    }
    committing = undefined;
  };
  const take = (chunk: Buffer): void => {
    const end = chunk.lastIndexOf(NEWLINE) + 1;
    if (end > 0) {
      lines.push(joined([...unended, chunk.subarray(0, end)]));
      [lineBytes, unended, unendedBytes] = [lineBytes + unendedBytes + end, [], 0];
      committing ??= commit().catch((error: unknown) => failed.abort(error));
    }
    unended.push(chunk.subarray(end));
    unendedBytes += chunk.length - end;
  };

  const ended = AbortSignal.any(stop ? [stop, failed.signal] : [failed.signal]);
  try {
    for (let next; !(next = await unlessAborted(input.next(), ended)).done;) {
      take(asBuffer(next.value));
      if (unendedBytes > MAX_BYTES)
        throw invalidArgument('a line is longer than 8 MiB', 'For input that is not lines, leave out --lines.');
      if (lineBytes > MAX_BYTES) await committing;
    }
  } finally {
    if (unendedBytes > 0) take(Buffer.of(NEWLINE));
    await committing;
    failed.signal.throwIfAborted();
  }
}
