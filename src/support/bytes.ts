import { invalidArgument } from './errors.js';

export function toBytes(data: string | Uint8Array): Uint8Array {
  if (typeof data === 'string') return Buffer.from(data);
  if (data instanceof Uint8Array) return data;
  throw invalidArgument(
    `cannot write ${data === null ? 'null' : `a value of type ${typeof data}`} to a file`,
    'Give a string or a Uint8Array.',
  );
}

export function asBuffer({ buffer, byteOffset, byteLength }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, byteLength);
}

/** Bytes that can go to a thread without the rest of Node's buffer pool being cloned along. */
export function joined(pieces: readonly Uint8Array[]): Buffer {
  const [first] = pieces;
  if (pieces.length === 1 && first?.byteLength === first?.buffer.byteLength) return asBuffer(first!);
  const bytes = Buffer.allocUnsafeSlow(pieces.reduce((sum, { length }) => sum + length, 0));
  pieces.reduce((offset, piece) => (bytes.set(piece, offset), offset + piece.length), 0);
  return bytes;
}
