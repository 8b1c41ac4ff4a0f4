import { hash } from 'node:crypto';

/** A lock's 64 bits, as 16 hexadecimal digits. */
export type Key = string;

/** The key of a share-relative path with its symlinks resolved. This is a format: hosts of all versions must agree. */
export function keyOf(shareId: string, relativePath: string): Key {
  return hashKey(`pathlock:v1:${shareId}:${foldName(relativePath)}`);
}

/** Names that some filesystem takes for the same come out the same. Lower-casing alone would split `ΟΔΟΣ` from `οδος`. */
export function foldName(name: string): string {
  return name.normalize('NFC').toLowerCase().toUpperCase();
}

export function hashKey(text: string): Key {
  return hash('sha256', text).slice(0, 16);
}

/** The key as PostgreSQL's advisory lock functions take it. */
export function keyNumber(key: Key): bigint {
  return BigInt.asIntN(64, BigInt(`0x${key}`));
}
