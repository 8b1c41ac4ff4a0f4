import { hash } from 'node:crypto';

/** CI runs a seeded sample of each kind. */
export const IS_SHORT = process.env.FAULTS === 'short';

/** A repeatable stand-in for Math.random. */
export function seeded(seed) {
  let count = 0;
  return () => hash('md5', `${seed}:${count++}`, 'buffer').readUInt32BE() / 2 ** 32;
}
