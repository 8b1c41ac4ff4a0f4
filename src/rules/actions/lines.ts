import { isUtf8 } from 'node:buffer';
import type { Content } from '../../files/content.js';
import { PathlockError } from '../../support/errors.js';

// `format: lines`: what an arrival has to become so that each of its records is a line of the target.

export const NEWLINE = 0x0a;
const BOM = Buffer.from('\ufeff');
const SAMPLE_BYTES = 8192;
/** Of a longer line, only the new part is merged. */
const MAX_FRAGMENT_BYTES = 16 << 20;

export interface LineStart {
  /** Where in the source to go on. */
  from: number;
  /** The line that the earlier merge made of a record that was not whole yet, with its newline. */
  fragment?: Buffer;
}

/** Where the records begin that are not wholly within the first `mergedBytes`. */
export async function findLineStart(source: Content, mergedBytes: number): Promise<LineStart> {
  const start = (await source.slice(0, BOM.length)).equals(BOM) ? BOM.length : 0;
  if (mergedBytes <= start) return { from: start };
  const next = (await source.slice(mergedBytes - 1, mergedBytes + 2)).toString('latin1');
  if (next.length === 1 || next[0] === '\n') return { from: mergedBytes };
  // The earlier merge has supplied the line ending that comes now.
  const ending = /^\r?\n/.exec(next.slice(1))?.[0];
  if (ending) return { from: mergedBytes + ending.length };
  const merged = await source.slice(Math.max(mergedBytes - MAX_FRAGMENT_BYTES, start), mergedBytes);
  const partial = merged.subarray(merged.lastIndexOf(NEWLINE) + 1);
  if (partial.length === MAX_FRAGMENT_BYTES) return { from: mergedBytes };
  return { from: mergedBytes - partial.length, fragment: Buffer.concat([partial, Uint8Array.of(NEWLINE)]) };
}

/** The source from a position on, ending in a newline. It fails if the source is not text. */
export async function* asLines(source: Content, from: number): AsyncGenerator<Uint8Array> {
  if (looksBinary(await source.slice(0, SAMPLE_BYTES))) throw notText();
  let lastByte = NEWLINE;
  for await (const chunk of source.chunks(from)) {
    if (chunk.includes(0)) throw notText();
    lastByte = chunk.at(-1) ?? lastByte;
    yield chunk;
  }
  if (lastByte !== NEWLINE) yield Uint8Array.of(NEWLINE);
}

/** Text in a one-byte encoding passes, and so does UTF-8 with control characters. What has neither excuse does not. */
function looksBinary(sample: Buffer): boolean {
  // The sample may end within a character.
  const whole = sample.subarray(
    0,
    sample.length < SAMPLE_BYTES ? undefined : sample.findLastIndex((byte) => byte < 0x80) + 1,
  );
  if (isUtf8(whole)) return false;
  const isUtf16 = ['fffe', 'feff'].includes(sample.toString('hex', 0, 2));
  // A 0x1a at the very end is how DOS programs end a text file.
  return (
    isUtf16 ||
    whole.subarray(0, -1).some((byte) => byte < 0x20 && !'\t\n\v\f\r\x1b'.includes(String.fromCharCode(byte)))
  );
}

function notText(): PathlockError {
  return new PathlockError('INVALID_CONTENT', 'it is binary or UTF-16, so it cannot be merged as lines', {
    hint: 'Save it as UTF-8, or set format: bytes on the rule to append files exactly as they are.',
  });
}
