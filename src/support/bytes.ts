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

/** It does not copy a single piece. */
export function joined(pieces: readonly Uint8Array[]): Buffer {
  return pieces.length === 1 ? asBuffer(pieces[0]!) : Buffer.concat(pieces);
}
