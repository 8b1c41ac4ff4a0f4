import { hash } from 'node:crypto';
import { invalidArgument } from '../support/errors.js';

/** A lock's 64 bits, as 16 hexadecimal digits. */
export type Key = string;

/** The nil UUID, which no share has for its id. */
const NO_SHARE = '00000000-0000-0000-0000-000000000000';

/** The key of a share-relative path with its symlinks resolved. This is a format: hosts of all versions must agree. */
export function keyOf(shareId: string, relativePath: string): Key {
  return hashKey(`pathlock:v1:${shareId}:${foldName(relativePath)}`);
}

/** The key of a lock that belongs to no share. This is a format too. */
export function keyOfName(name: string): Key {
  if (typeof name === 'string' && /^[^\p{Cc}\p{Cs}]{1,200}$/u.test(name.trim())) return keyOf(NO_SHARE, name.trim());
  throw invalidArgument(
    `${JSON.stringify(name)} is not a valid lock name`,
    'Use 1 to 200 characters, with no control characters.',
  );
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
